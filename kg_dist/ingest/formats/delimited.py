"""Reads delimited text. Labels stay text exactly as typed."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns.names import Roles, has_header_words, quoted
from kg_dist.ingest.formats.layout import find_layout
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.sources.files import Source, extension
from kg_dist.ingest.columns.signs import first_row_stands_apart

_FIELDS, _TEXT = pl.col("fields"), pl.col("text")
_IS_FILLED = _FIELDS.list.eval(pl.element().str.strip_chars() != "")
_FIRST_LINES = 5
_OTHER_FORMATS = {
    "ntriples": re.compile(r"(<[^>]*>|_:\S+)\s+<[^>]*>\s+\S.*\.\s*"),
    "turtle": re.compile(r"(@prefix|@base|PREFIX)\s+(\S*:\s*)?<.*"),
    "rdfxml": re.compile(r"<\?xml .*|<rdf:RDF.*"),
    "jsonl": re.compile(r'\{\s*".*":.*\}\s*|\[\s*".*"\s*\]\s*'),
}


class DelimitedReader(Reader):
    has_header_among_rows = False

    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding, options.unwrap)
        self._layout = layout = find_layout(self._file, options, roles)
        if not options.format and not options.delimiter and extension(source.file) not in (".csv", ".tsv"):
            self._refuse_other_formats(layout.first_text)
        self._select(layout.header, self._sample)
        self.selection.doubts[:0] = layout.doubts
        # Labels often hold a comma or a space, and one that is not quoted shifts the rest of its row.
        self._is_strict = layout.dialect.delimiter != "\t" and bool(self.header or not options.columns)

    @property
    def first_row(self) -> list[str]:
        return self._layout.first_row

    def pieces(self) -> list[Piece]:
        # Only a reader that starts at the top knows whether a line break is inside quotes.
        return [WHOLE] if self._layout.dialect.quoting else self._file.pieces(self._layout.lines_above)

    def _sample(self, size: int) -> pl.DataFrame:
        """Without comments. It is as wide as the header, or else as the widest row."""
        with closing(self._file.lines(WHOLE, Tally(), self._layout.lines_above)) as blocks:
            filled = (lines.filter(_TEXT.str.contains(r"\S")) for lines in blocks)
            lines = next((lines for lines in filled if len(lines)), None)
        width = len(self._layout.header or ())
        if lines is None:
            return pl.DataFrame(schema=dict.fromkeys(map(str, range(width)), pl.String))
        uncommented = lines.filter(~_TEXT.str.contains("^ *#"))
        records = pl.concat(self._layout.dialect.records([(uncommented if len(uncommented) else lines).head(size)]))
        if not width:
            widths = records.select(_filled_width(_FIELDS.list.len())).to_series()
            # A title must not turn an edge list into a table of three columns, nor a bad row the other way round.
            width = 2 if (widths == 2).sum() > max(1, len(widths) / 2) else max(3, int(widths.max()))  # type: ignore[arg-type]
        return records.select(_FIELDS.list.get(at, null_on_oob=True).alias(str(at)) for at in range(width))

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        layout = self._layout
        cells = {
            name: pl.lit(None, pl.String) if position is None else _FIELDS.list.get(position, null_on_oob=True)
            for name, position in self._wanted.items()
        }
        for records in layout.dialect.records(self._file.lines(piece, tally, layout.lines_above)):
            rows = self._checked(records.with_columns(**cells, width=_FIELDS.list.len()))
            is_odd = ~pl.col("whole") | pl.col("broken") | (pl.col("width") > layout.width) | self._repeats_header
            odd = rows.filter(is_odd | _TEXT.str.contains("^ *#"))
            if len(odd):
                rows = rows.filter(~pl.col("line").is_in(self._not_rows(odd, piece, tally).implode()))
            if len(wider := rows.filter(pl.col("width") > max(len(self.roles.names), tally.widest_row))):
                tally.widest_row = max(tally.widest_row, wider.select(_filled_width(pl.col("width")).max()).item())
            if self.roles.are_triples and layout.dialect.quoting and self._has_swallowed_rows(rows):
                tally.doubts.add("a quoted label spans what look like several rows. Check it for an unclosed quote.")
            yield rows

    def _not_rows(self, odd: pl.DataFrame, piece: Piece, tally: Tally) -> pl.Series:
        """Of the records that need a second look, the lines of those that are empty, comments, headers or bad."""
        width = self._layout.width
        odd = odd.with_columns(filled=_IS_FILLED.list.sum(), too_wide=_filled_width(pl.col("width")) > width)
        is_faulty = ~pl.col("whole") | pl.col("broken") | (pl.col("too_wide") & self._is_strict)
        is_remark = _TEXT.str.contains(r"^ *#+(\s|$)")
        has_other_shape = (pl.col("width") != width) | (pl.col("filled") < 2) | pl.col("broken")
        is_comment = _TEXT.str.contains("^ *#") & (
            (is_faulty & (has_other_shape | is_remark))
            | (is_remark & (has_other_shape | self._layout.dialect.delimiter.startswith(" ")))
        )
        is_empty = (pl.col("filled") == 0) & ~pl.col("broken")
        odd = odd.with_columns(comment=is_comment & ~self._repeats_header, idle=is_empty | self._repeats_header)
        tally.left_out["comments"] += int(odd["comment"].sum())
        odd = odd.with_columns(idle=pl.col("idle") | pl.col("comment"))
        if len(bad := odd.filter(is_faulty, ~pl.col("idle"))):
            self._report_bad_rows(bad, piece, tally)
        kept = odd.filter(~is_faulty, ~pl.col("idle"))
        if kept["too_wide"].any() and self.header:
            tally.doubts.add("some rows have more fields than the header. If a label holds a tab, theirs are shifted.")
        if kept.select(is_remark.any()).item():
            tally.doubts.add("a line that starts with '# ' has a row's fields, and was read as one.")
        return odd.filter(is_faulty | pl.col("idle"))["line"]

    def _report_bad_rows(self, bad: pl.DataFrame, piece: Piece, tally: Tally) -> None:
        row = bad.row(0, named=True)
        fault, hint = self._fault(row)
        on_top = bad["line"].filter(bad["line"] <= self._layout.lines_above + _FIRST_LINES + 1)
        is_first = row["line"] <= max(self._layout.first_line, self._layout.lines_above + 1)
        if piece.start == 0 and not self.header and is_first and 0 < len(on_top) <= _FIRST_LINES:
            hint += f" If it is a title, use input.skip_rows={on_top[-1]}."
        self._bad_rows(tally, len(bad), lambda: f"{self._file.place(piece, row['line'])}: {fault}", hint)

    def _fault(self, row: dict[str, Any]) -> tuple[str, str]:
        """What is wrong, and an option that may help."""
        text, delimiter = repr(row["text"][:60]), self._layout.dialect.name
        if row["broken"] and row["text"].startswith("("):
            return f"a quote ends before a bracket in {text}", " If rows stand in brackets, use input.unwrap=true."
        if row["broken"]:
            return f"a quote is not closed, or not doubled, in {text}", " If quotes are text, use input.quoting=false."
        if row["whole"]:
            fault = f"{row['width']} fields instead of {self._layout.width} in {text}"
            return fault, f" A label that holds the delimiter ({delimiter}) needs quotes."
        hint = (
            f" If the delimiter is not {delimiter}, set input.delimiter." if row["width"] < self.roles.required else ""
        )
        return f"{self._missing(row)} in {text}", hint

    @property
    def _repeats_header(self) -> pl.Expr:
        """Files that were joined do."""
        if not self.header:
            return pl.lit(False)
        named = [(name, at) for name, at in self._wanted.items() if at is not None and at < len(self.header)]
        return pl.all_horizontal(pl.col(name).eq_missing(self.header[at]) for name, at in named)

    def _has_swallowed_rows(self, rows: pl.DataFrame) -> bool:
        delimiter = self._layout.dialect.delimiter
        labels = pl.col(self.roles.names)
        like_rows = labels.str.contains("\n", literal=True) & (labels.str.count_matches(delimiter, literal=True) >= 2)
        spanning = rows.filter(_TEXT.str.contains("\n", literal=True))
        return bool(len(spanning) and spanning.select(pl.any_horizontal(like_rows).any()).item())

    def _doubts_about(self, first_rows: pl.DataFrame) -> Iterator[str]:
        yield from super()._doubts_about(first_rows)
        first = first_rows.row(0)[:3]
        if self.options.header is None and not self.header:
            is_numbered = self.first_row == list(map(str, range(len(self.first_row))))
            if is_numbered or has_header_words(self.first_row) or first_row_stands_apart(first_rows, self.roles.names):
                yield (
                    f"its first row {quoted(first)} was read as a triple. If it is a header, set input.header=true, "
                    f"and if it is a title, input.skip_rows={self._layout.first_line}."
                )
            is_header = pl.all_horizontal(pl.col(self.roles.names).str.len_bytes() < 20)
            lone = first_rows.tail(-1).filter(pl.col("relation").is_unique(), is_header).head(100)
            for row in (row[:3] for row in lone.iter_rows() if self.roles.recognise(row[:3])):
                yield f"{quoted(row)} was read as a triple. If it is the header, pass the title with input.skip_rows."
        wrapped = pl.col(self.roles.names).str.starts_with('"') & pl.col(self.roles.names).str.ends_with('"')
        keeps_quotes = self.options.quoting is None and not self._layout.dialect.quoting
        if keeps_quotes and first_rows.select(pl.any_horizontal(wrapped).any()).item():
            yield "some labels stand in quotes, which were kept. To take them off, set input.quoting=true."
        opened = pl.col(self.roles.names).str.contains(r'^"[^"]*$')
        if keeps_quotes and first_rows.select(pl.any_horizontal(opened).any()).item():
            yield "a label opens a quote that it does not close. If quotes hold tabs here, set input.quoting=true."

    def _refuse_other_formats(self, text: str) -> None:
        for name, pattern in _OTHER_FORMATS.items():
            if pattern.fullmatch(text):
                raise UserError(
                    f"{self.source.name} does not look like delimited text. Read it with input.format={name}, "
                    "or insist with input.format=delimited."
                )


def _filled_width(width: pl.Expr) -> pl.Expr:
    """A record's fields up to the last filled one."""
    return (width - _IS_FILLED.list.reverse().list.arg_max()).fill_null(0)
