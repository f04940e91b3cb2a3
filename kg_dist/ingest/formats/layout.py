"""How a file of delimited text is laid out, found from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns.names import EDGES, ENTITIES, TRIPLES, Roles, find_name, quoted
from kg_dist.ingest.columns.signs import starts_with_header
from kg_dist.ingest.formats.dialects import SPACES, WIDE_SPACES, Dialect
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Tally
from kg_dist.ingest.sources.files import extension

_SAMPLED_ROWS = 200
_MOST_COMMENTS = 10_000
_MOST_TITLES_LIKE_ROWS = 5
_HASH_LINE = r"^ *#"
# Database shells underline their header, and Excel takes a first line `sep=;`.
_RULE = re.compile(r"[-=+|:,;\s]*---[-=+|:,;\s]*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\s]*')
_SECTION_OF_NODES, _SECTION_OF_LINKS = r"(?i)\*(vertices|network)\b|nodedef>", r"(?i)^\*(arcs|edges)\b"
_MAY_NAME_ENDS = r"(?i)^[^\d]{0,99}\b(head|sub|node1|source|src|from|start|entity1)"


class Row(NamedTuple):
    line: int
    last_line: int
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
    first_line: int
    """Where the first whole row stands."""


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
        # KONECT's and Matrix Market's files start so.
        if remarks := (~self._sample["text"].str.contains(r"^%( |%|-|$)")).arg_max():
            self._lines_above, self._sample = self._sample["line"][remarks - 1], self._sample.slice(remarks)

    def layout(self) -> Layout:
        delimiter = self._delimiter or self._find_delimiter()
        rows, header = self._rows(delimiter), self._named_header(delimiter)
        if not header and self._roles != ENTITIES:
            self._refuse_nodes_on_top(delimiter)
        header = header or self._other_header(delimiter)
        lines_above, width = self._lines_above, max(self._roles.fewest_fields, self._usual_width(delimiter))
        first = next((row.line for row in rows if row.filled >= min(width, self._roles.fewest_fields)), 0)
        if not header:
            return Layout(self._dialect(delimiter), None, width, lines_above, first)
        # A header that stands among rows, as after sorting, is left out like any repeat of it.
        if not self._are_rows_above(header, rows):
            below = next((row for row in rows if row.line > header.line), None)
            lines_above = below.line if below and _RULE.fullmatch(below.text) else header.last_line
        below_header = [row for row in self._content(delimiter) if row.line > lines_above]
        names = [""] * self._has_row_names(header.fields, below_header) + header.fields
        width = max(len(names), width if delimiter == "\t" else 0)
        return Layout(self._dialect(delimiter), names, width, lines_above, first)

    def _refuse_nodes_on_top(self, delimiter: str) -> None:
        top = next(iter(self._content(delimiter)), None)
        if not top or not (re.match(_SECTION_OF_NODES, top.text) or ENTITIES.recognise(top.fields)):
            return
        with closing(self._file.lines(WHOLE, Tally(), top.line)) as blocks:
            for lines in blocks:
                found = lines.filter(pl.col("text").str.contains(f"{_SECTION_OF_LINKS}|{_MAY_NAME_ENDS}"))
                for line, text in found.head(1000).iter_rows():
                    if (is_marker := re.match(_SECTION_OF_LINKS, text)) or EDGES.recognise(text.split(delimiter)):
                        cause = f"{self._file.path}: a table of nodes stands above its links"
                        raise Misreading(cause, {"skip_rows": line if is_marker else line - 1})

    def _has_row_names(self, names: list[str], rows: list[Row]) -> bool:
        """R writes them in front of each row, and nothing above them. A last column without a name looks alike."""
        if not rows or any(len(row.fields) != len(names) + 1 for row in rows):
            return False
        columns = [[row.fields[at].strip() for row in rows] for at in range(len(names) + 1)]
        if len(set(columns[0])) < len(rows) or not any(columns[-1]):
            return False
        are_numbers = all(first.isdecimal() for first in columns[0])
        if (are_numbers and rows[0].text.startswith('"')) or set(columns[0]) <= set(names):
            return True
        if self._roles == TRIPLES and (positions := self._roles.recognise(names)):
            # The relation is the column with the fewer values.
            unshifted, shifted = (len(set(columns[(positions[1] or 0) + shift])) for shift in (0, 1))
            if shifted > unshifted:
                return False
        return are_numbers or not all(re.match(r"[-+.]?\d", last) for last in columns[-1])

    def _dialect(self, delimiter: str) -> Dialect:
        return Dialect.of(delimiter, self._options.quoting, self._options.trim)

    def _rows(self, delimiter: str) -> list[Row]:
        if delimiter not in self._split:
            blocks = self._dialect(delimiter).records([self._sample])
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
        if are_prose := "," in candidates and not self._sample["text"].str.contains(r"\D,\S|,[^\s\d]").any():
            candidates.sort(key=",".__eq__)  # Its commas are those of prose and of decimals.
        if not common or not (extension(self._file.path) == ".csv" or self._is_padded(common)):
            candidates.append(max((SPACES, WIDE_SPACES), key=self._evenness))
        best = max(candidates, key=self._evenness)
        rivals = [
            mark for mark in candidates if mark != best and not mark.isspace() and not (mark == "," and are_prose)
        ]
        rivals = [
            mark
            for mark in rivals
            if self._evenness(mark) >= self._evenness(best) or (best.isspace() and self._fraction(mark, 2) == 1)
        ]
        if rivals and self._evenness(best) and not self._named_header(best) and self._roles != ENTITIES:
            one, other = (self._dialect(mark).name for mark in sorted((best, rivals[0]), key=str.isspace))
            cause = f"{self._file.path}: its delimiter may be {one} or {other}"
            raise Misreading(cause, {"delimiter": one}, f"If that is wrong, give input.delimiter={other} instead")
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

    def _other_header(self, delimiter: str) -> Row | None:
        """The first full row, if the options say so or it cannot be data. Shorter ones above it are titles."""
        content, options = self._content(delimiter), self._options
        # One full line of comment on top, none of whose words recur, is no row of hashtags.
        full = [row for row in self._rows(delimiter) if content and len(row.fields) == len(content[0].fields) > 1]
        remarks, others = ([row for row in full if row.is_hash_line == kind] for kind in (True, False))
        if len(remarks) == 1 and others and remarks[0].line < others[0].line and options.header is not False:
            is_new = {field for row in others for field in row.fields}.isdisjoint(remarks[0].fields)
            if is_new and len(others) > 2 and (not delimiter.isspace() or delimiter == "\t"):
                return remarks[0]
        usual = Counter(row.filled for row in content).most_common(1)
        fewest = max(2, min(usual[0][0] - 1, 4), min(usual[0][0], self._roles.fewest_fields)) if usual else 0
        rows = next(
            (
                content[at:]
                for at, row in enumerate(content)
                if row.filled >= fewest or (row.filled > 1 and not row.fields[0])
            ),
            None,
        )
        if not rows or options.header is False:
            return None
        if options.header or any(isinstance(column, str) and column for column in options.columns or ()):
            return rows[0]
        width = len(rows[0].fields)
        # R's header is one name short.
        shift = int(
            all(len(row.fields) == width + 1 for row in rows[1:])
            and rows[1:] != []
            and rows[1].fields[0] in rows[0].fields
        )
        fields = [(row.fields[shift * bool(at) :] + [""] * width)[:width] for at, row in enumerate(rows)]
        cells = pl.DataFrame(
            [[field.strip() or None for field in row] for row in fields],
            dict.fromkeys(map(str, range(width)), pl.String),
            orient="row",
        )
        return rows[0] if starts_with_header(cells) else None

    def _named_header(self, delimiter: str) -> Row | None:
        """The row that holds the user's column names, or names in common use."""
        if self._options.header is False:
            return None
        names = [column for column in self._options.columns or () if isinstance(column, str) and column]
        extra_columns = [column for column in self._options.extra_columns.values() if isinstance(column, str)]
        rows, usual = self._rows(delimiter), self._usual_width(delimiter)
        for row in rows:
            has_names = all(find_name(name, row.fields) is not None for name in names)
            # `# subject predicate object` may head a file, but `# from a list, by type, to date` is a remark.
            is_remark = row.is_hash_line and len(row.fields) != usual
            has_extra_column = any(find_name(name, row.fields) is not None for name in extra_columns)
            if (has_names if names else has_extra_column or self._roles.recognise(row.fields)) and not is_remark:
                if not self._are_rows_above(row, rows):
                    return row
                # Below rows, only a header that leaves no doubt is one.
                others = [field for each in rows if each.fields != row.fields for field in each.fields]
                is_sure = (
                    min(map(len, row.fields)) > 2 and set(row.fields).isdisjoint(others) and self._roles.are_triples
                )
                if is_sure and (top := self._content(delimiter)[0]) and ENTITIES.recognise(top.fields):
                    cause = f"{self._file.path}: a table of nodes, with {quoted(top.fields)}, stands above its links"
                    raise Misreading(cause, {"skip_rows": row.line - 1})
                return row if is_sure else None
        return None

    def _are_rows_above(self, header: Row, rows: list[Row]) -> bool:
        """Whether what stands above it is more than titles."""
        above = (row for row in rows if row.line < header.line and not row.is_hash_line)
        fewest = max(2 if self._roles == EDGES else 3, header.filled)
        like_rows = [row for row in above if len(row.fields) == len(header.fields) and row.filled >= fewest]
        labels_below = {field for row in rows if row.line > header.line for field in row.fields[:3]}
        return len(like_rows) > _MOST_TITLES_LIKE_ROWS or any(row.fields[1] in labels_below for row in like_rows)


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
