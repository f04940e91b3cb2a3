"""How a file of delimited text is laid out, found from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.ingest.columns.names import EDGES, TRIPLES, Roles, find_name, quoted
from kg_dist.ingest.formats.dialects import SPACES, WIDE_SPACES, Dialect
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Tally
from kg_dist.ingest.sources.files import extension

_SAMPLED_ROWS = 200
_MOST_COMMENTS = 10_000
_MOST_TITLES = 30
_MOST_TITLES_LIKE_ROWS = 5
_HASH_LINE = r"^ *#"
# Database shells underline their header, and Excel takes a first line `sep=;`.
_RULE = re.compile(r"[-=+|:,;\s]*---[-=+|:,;\s]*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\s]*')


class Row(NamedTuple):
    line: int
    text: str
    fields: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)

    @property
    def is_hash_line(self) -> bool:
        return bool(re.match(_HASH_LINE, self.text))


class Layout(NamedTuple):
    dialect: Dialect
    header: list[str] | None
    width: int
    """The header's fields, or those of most rows."""
    lines_above: int
    """The lines before the first that may be a row."""
    first_row: list[str]
    first_line: int
    """Where that row stands."""
    first_text: str
    """The first line that is no comment."""
    doubts: list[str]


def find_layout(file: TextFile, options: InputOptions, roles: Roles) -> Layout:
    return _Survey(file, options, roles).layout()


class _Survey:
    def __init__(self, file: TextFile, options: InputOptions, roles: Roles) -> None:
        self._file, self._options, self._roles = file, options, roles
        self._sample = _first_lines(file, options.skip_rows)
        self._lines_above, self._delimiter = options.skip_rows, options.delimiter
        if len(self._sample) and (hint := _EXCEL_HINT.fullmatch(self._sample["text"][0])):
            self._lines_above, self._sample = self._sample["line"][0], self._sample.slice(1)
            self._delimiter = self._delimiter or hint[1]
        self._split: dict[str, list[Row]] = {}
        self._doubts: list[str] = []
        # KONECT's and Matrix Market's files start so.
        if remarks := (~self._sample["text"].str.contains(r"^%( |%|$)")).arg_max():
            self._lines_above, self._sample = self._sample["line"][remarks - 1], self._sample.slice(remarks)
            self._doubts += ["passed over the lines at its top that start with %."] * (not options.skip_rows)

    def layout(self) -> Layout:
        options, roles = self._options, self._roles
        delimiter = self._delimiter or self._find_delimiter()
        rows, header = self._rows(delimiter), self._find_header(delimiter)
        lines_above, width = self._lines_above, max(roles.fewest_fields, self._usual_width(delimiter))
        first = header or next((row for row in rows if row.filled >= roles.fewest_fields), None)
        if header:
            lines_above, width = header.line + header.text.count("\n"), len(header.fields)
            below = next((row for row in rows if row.line > header.line), None)
            lines_above = below.line if below and _RULE.fullmatch(below.text) else lines_above
            if titles := self._rows_above(header, rows):
                self._doubts.append(
                    f"took {quoted([row.text for row in titles], 2)} for a title above the header in line "
                    f"{header.line}. If these are all triples, set input.header=false."
                )
        dialect, names = Dialect.of(delimiter, options.quoting), header.fields if header else None
        if names and self._has_row_names(names, [row for row in self._content(delimiter) if row.line > lines_above]):
            names, width = ["", *names], width + 1
        first_text = next((row.text for row in self._content(delimiter)), "")
        first_row, first_line = (first.fields, first.line) if first else ([], 0)
        return Layout(dialect, names, width, lines_above, first_row, first_line, first_text, self._doubts)

    def _has_row_names(self, names: list[str], rows: list[Row]) -> bool:
        """R writes them in front of each row, and nothing above them. A last column without a name looks alike."""
        if not rows or any(len(row.fields) != len(names) + 1 for row in rows):
            return False
        columns = [[row.fields[at].strip() for row in rows] for at in range(len(names) + 1)]
        if len(set(columns[0])) < len(rows) or not any(columns[-1]):
            return False
        are_numbers = all(first.isdecimal() for first in columns[0])
        if are_numbers and rows[0].text.startswith('"'):
            return True
        if self._roles == TRIPLES and (positions := self._roles.recognise(names)):
            # The relation is the column with the fewer values.
            unshifted, shifted = (len(set(columns[(positions[1] or 0) + shift])) for shift in (0, 1))
            if shifted > unshifted:
                return False
        if not are_numbers and all(re.match(r"[-+.]?\d", last) for last in columns[-1]):
            return False
        self._doubts.append(
            "its header is one name short, so its first column was taken for row names. If it is the last column "
            "that has no name, give it one."
        )
        return True

    def _rows(self, delimiter: str) -> list[Row]:
        if delimiter not in self._split:
            blocks = Dialect.of(delimiter, self._options.quoting).records([self._sample])
            rows = (Row(*row) for block in blocks for row in block.select(Row._fields).iter_rows())
            self._split[delimiter] = [row for row in rows if row.filled]
        return self._split[delimiter]

    def _find_delimiter(self) -> str:
        present = [mark for mark in "\t,;|" if self._sample["text"].str.contains(mark, literal=True).any()]
        if with_header := next(filter(self._named_header, present), None):
            return with_header
        if "\t" in present and self._evenness("\t") >= 0.5:
            return "\t"
        # Two columns are a fault to report, and not a reason to cut labels at their spaces.
        common = [mark for mark in present if self._fraction(mark, filled=2) >= 0.5]
        if "\t" in common and not any(self._evenness(mark) >= 0.5 for mark in common):
            return "\t"
        candidates = [mark for mark in present if self._evenness(mark) or mark in common]
        if "," in candidates and not self._sample["text"].str.contains(r"\D,\S|,[^\s\d]").any():
            candidates.sort(key=",".__eq__)  # Its commas are those of prose and of decimals.
        if not common or not (extension(self._file.path) == ".csv" or self._is_padded(common)):
            candidates.append(max((SPACES, WIDE_SPACES), key=self._evenness))
        best = max(candidates, key=self._evenness)
        rivals = [mark for mark in candidates if mark != best and (self._evenness(mark) > 0.8 or mark in common)]
        rivals = [mark for mark in rivals if best.isspace() or self._evenness(mark) >= self._evenness(best)]
        if rivals and self._evenness(best) and not self._named_header(best):
            chosen, other = (Dialect.of(mark, None).name for mark in (best, rivals[0]))
            self._doubts.append(f"was read with input.delimiter={chosen}, but input.delimiter={other} may fit too.")
        return best

    def _is_padded(self, marks: Sequence[str]) -> bool:
        return any(self._sample["text"].str.contains(f"{mark} ", literal=True).all() for mark in marks)

    def _content(self, delimiter: str) -> list[Row]:
        rows = self._rows(delimiter)
        return [row for row in rows if not row.is_hash_line] or rows

    def _fraction(self, delimiter: str, filled: int) -> float:
        rows = self._content(delimiter)
        return sum(row.filled >= filled for row in rows) / max(1, len(rows))

    def _widths(self, delimiter: str) -> Counter[int]:
        return Counter(len(row.fields) for row in self._content(delimiter) if row.filled >= self._roles.fewest_fields)

    def _usual_width(self, delimiter: str) -> int:
        widths = self._widths(delimiter)
        return max(sorted(widths), key=widths.__getitem__, default=0)

    def _evenness(self, delimiter: str) -> float:
        """The share of rows that are whole and of the usual width. Tabs are rare in labels, so any width will do."""
        widths = self._widths(delimiter)
        even = widths.total() if delimiter == "\t" else widths[self._usual_width(delimiter)]
        return even / max(1, len(self._content(delimiter)))

    def _find_header(self, delimiter: str) -> Row | None:
        if header := self._named_header(delimiter):
            return header
        by_name = any(isinstance(column, str) and column for column in self._options.columns or ())
        if self._options.header or (by_name and self._options.header is None):
            return next((row for row in self._content(delimiter) if row.filled >= self._roles.fewest_fields), None)
        return None

    def _named_header(self, delimiter: str) -> Row | None:
        """The row that holds the user's column names, or names in common use."""
        if self._options.header is False:
            return None
        names = [column for column in self._options.columns or () if isinstance(column, str) and column]
        extra_columns = [column for column in self._options.extra_columns.values() if isinstance(column, str)]
        rows, titles = self._rows(delimiter), 0
        for place, row in enumerate(rows):
            has_names = all(find_name(name, row.fields) is not None for name in names)
            # `# subject predicate object` may head a file, but `# from a list, by type, to date` is a remark.
            is_remark = row.is_hash_line and len(row.fields) != self._usual_width(delimiter)
            has_extra_column = any(find_name(name, row.fields) is not None for name in extra_columns)
            if (has_names if names else has_extra_column or self._roles.recognise(row.fields)) and not is_remark:
                above = self._rows_above(row, rows)
                labels_below = {field for later in rows[place + 1 :] for field in later.fields[:3]}
                are_triples = any(title.fields[1] in labels_below for title in above)
                return None if are_triples or len(above) > _MOST_TITLES_LIKE_ROWS else row
            if (titles := titles + (not row.is_hash_line)) > _MOST_TITLES:
                break
        return None

    def _rows_above(self, header: Row, rows: list[Row]) -> list[Row]:
        """Those that could be triples."""
        above = (row for row in rows if row.line < header.line and not row.is_hash_line)
        fewest = max(2 if self._roles == EDGES else 3, header.filled)
        return [row for row in above if len(row.fields) == len(header.fields) and row.filled >= fewest]


def _first_lines(file: TextFile, skip: int) -> pl.DataFrame:
    sample = pl.DataFrame(schema={"line": pl.UInt32, "text": pl.String})
    is_row = pl.col("text").str.contains(r"\S") & ~pl.col("text").str.contains(_HASH_LINE)
    with closing(file.lines(WHOLE, Tally(), skip)) as blocks:
        for lines in blocks:
            sample = pl.concat([sample, lines.filter(pl.col("text").str.contains(r"\S")).head(_MOST_COMMENTS)])
            enough = len(sample) >= _MOST_COMMENTS or sample.select(is_row.sum()).item() >= _SAMPLED_ROWS
            if enough or sample.estimated_size() > 2**22:
                break
    hash_lines = pl.col("text").str.contains(_HASH_LINE)
    return sample.filter(is_row.cum_sum() <= _SAMPLED_ROWS, ~hash_lines | (hash_lines.cum_sum() <= _SAMPLED_ROWS))
