"""Reads delimited text. Labels stay text exactly as typed."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns.names import Roles, find_name
from kg_dist.ingest.columns.selection import SAMPLED_ROWS
from kg_dist.ingest.formats.layout import find_layout
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.sources.files import Source

_FIELDS, _TEXT = pl.col("fields"), pl.col("text")
_IS_FILLED = _FIELDS.list.eval(pl.element().str.strip_chars() != "")
_MOST_TITLES = 5


class DelimitedReader(Reader):
    has_header_among_rows = False

    def __init__(self, source: Source, options: InputOptions, roles: Roles, content: bytes | None = None) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding if content is None else "utf-8", options.unwrap, content)
        self._layout = layout = find_layout(self._file, options, roles)
        self.delimiter = layout.dialect.delimiter
        self._select(layout.header)
        # A label that holds the delimiter, and is not quoted, shifts the rest of its row.
        rarely_in_labels = self.delimiter == "\t"
        self._is_strict = not options.columns if bool(self.header) == rarely_in_labels else bool(self.header)
        if rarely_in_labels and options.quoting is None and find_name("node1", self.header or ()) is None:
            self._refuse_quoted_labels()

    def pieces(self) -> list[Piece]:
        # Only a reader that starts at the top knows whether a line break is inside quotes.
        return [WHOLE] if self._layout.dialect.quoting else self._file.pieces(self._layout.lines_above)

    def sample(self, size: int) -> pl.DataFrame:
        """Without comments. It is as wide as the header, or else as the widest row."""
        width = len(self._layout.header or ())
        with closing(self._file.lines(WHOLE, Tally(), self._layout.lines_above)) as blocks:
            filled = filter(len, (lines.filter(_TEXT.str.contains(r"\S")) for lines in blocks))
            parts = list(itertools.islice(filled, 1 if size <= SAMPLED_ROWS else None))
        if not parts:
            return pl.DataFrame(schema=dict.fromkeys(map(str, range(width)), pl.String))
        uncommented = (lines := pl.concat(parts)).filter(~_TEXT.str.contains("^ *#"))
        records = pl.concat(self._layout.dialect.records([(uncommented if len(uncommented) else lines).head(size)]))
        if not width:
            widths = records.head(1000).select(_filled_width(_FIELDS.list.len())).to_series()
            # A title must not turn an edge list into a table of three columns, nor a bad row the other way round.
            widest = max(len(self.roles.names), *widths)
            width = 2 if (widths == 2).sum() > max(1, len(widths) / 2) else widest
            records = records.filter(pl.col("line") >= self._layout.first_line)
        return records.select(_FIELDS.list.get(at, null_on_oob=True).alias(str(at)) for at in range(width))

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        layout = self._layout
        cells = {
            name: pl.lit(None, pl.String) if position is None else _FIELDS.list.get(position, null_on_oob=True)
            for name, position in self._wanted.items()
        }
        for records in layout.dialect.records(self._file.lines(piece, tally, layout.lines_above)):
            rows = self._checked(records.with_columns(**cells, width=_FIELDS.list.len()), tally)
            is_odd = ~pl.col("whole") | pl.col("broken") | (pl.col("width") > layout.width) | self._repeats_header
            odd = rows.filter(is_odd | _TEXT.str.contains("^ *#") | (pl.col("last_line") > pl.col("line")))
            if len(odd):
                rows = rows.filter(~pl.col("line").is_in(self._not_rows(odd, len(rows), piece, tally).implode()))
            if len(wider := rows.filter(pl.col("width") > max(len(self.roles.names), tally.widest_row))):
                tally.widest_row = max(tally.widest_row, wider.select(_filled_width(pl.col("width")).max()).item())
            yield rows

    def _not_rows(self, odd: pl.DataFrame, among: int, piece: Piece, tally: Tally) -> pl.Series:
        """Of the records that need a second look, the lines of those that are empty, comments, headers or bad."""
        width = self._layout.width
        odd = odd.with_columns(filled=_IS_FILLED.list.sum(), too_wide=_filled_width(pl.col("width")) > width)
        odd = odd.with_columns(pl.col("broken") | self._has_swallowed_rows)
        is_faulty = ~pl.col("whole") | pl.col("broken") | (pl.col("too_wide") & self._is_strict)
        is_remark = _TEXT.str.contains(r"^ *#+(\s|$)")
        has_other_shape = (pl.col("width") != width) | (pl.col("filled") < 2) | pl.col("broken")
        is_comment = _TEXT.str.contains("^ *#") & (
            (is_faulty & (has_other_shape | is_remark))
            | (is_remark & (has_other_shape | self.delimiter.startswith(" ")))
        )
        # A database shell counts its rows below them.
        is_empty = ((pl.col("filled") == 0) & ~pl.col("broken")) | _TEXT.str.contains(r"^\(\d+ rows?( affected)?\)$")
        odd = odd.with_columns(comment=is_comment & ~self._repeats_header, idle=is_empty | self._repeats_header)
        tally.left_out["comments"] += int(odd["comment"].sum())
        odd = odd.with_columns(idle=pl.col("idle") | pl.col("comment"))
        bad = odd.filter(is_faulty, ~pl.col("idle"))
        titles = bad.filter(pl.col("line") < self._layout.first_line, ~pl.col("broken"))
        if (
            piece.start == 0
            and not self.header
            and self.options.bad_rows == "refuse"
            and 0 < len(titles) <= _MOST_TITLES
            and 3 * (len(bad) - len(titles)) <= among
        ):
            cause = f"{self._file.place(piece, titles['line'][0])}: {titles['text'][0][:60]!r} is a title, or a bad row"
            raise Misreading(cause, {"skip_rows": titles["line"][-1]}, "input.bad_rows=skip would leave it out too")
        self._leave_out(bad, among - int(odd["idle"].sum()), piece, tally)
        return odd.filter(is_faulty | pl.col("idle"))["line"]

    def _fault(self, row: dict[str, Any], piece: Piece) -> str:
        text, delimiter = repr(row["text"][:60]), self._layout.dialect.name
        if row["broken"]:
            fault = f"a quote is not closed, or not doubled, in {text}. If quotes are text, use input.quoting=false"
        elif row["whole"]:
            fix = "needs quotes" + " and input.quoting=true" * (not self._layout.dialect.quoting)
            fault = f"{row['width']} fields instead of {self._layout.width} in {text}"
            fault += f". A label that holds the delimiter ({delimiter}) {fix}"
        else:
            is_short = row["width"] < self.roles.required and not self.header
            fault = (
                f"{self._missing(row)} in {text}"
                + f". If the delimiter is not {delimiter}, set input.delimiter" * is_short
            )
        return f"{self._file.place(piece, row['line'])}: {fault}"

    @property
    def _has_swallowed_rows(self) -> pl.Expr:
        """Between two stray quotes stand the fields of at least one row."""
        labels, gap = pl.col(self.roles.names), rf"\S{pl.escape_regex(self.delimiter)}\S"
        is_like_rows = labels.str.contains("\n") & (labels.str.count_matches(gap) >= max(2, self._layout.width - 1))
        return pl.any_horizontal(is_like_rows).fill_null(False) & (
            self.options.quoting is None and self.delimiter != " "
        )

    def _refuse_quoted_labels(self) -> None:
        """Between tabs a quote is text. But R quotes every label, and a spreadsheet those with a comma or a quote."""
        assert self.table
        for at in (at for at in self.selection.positions if at is not None and at < self.table.rows.width):
            column = self.table[at]
            found = column.filter(column.str.contains(r'^".*"$'))
            needs_quotes = column.str.contains(r'^.+(,|"").+$')
            if 2 * len(found) <= len(column) and not column.filter(needs_quotes).equals(found):
                found = found.clear()
            # A label with a tab or a line break is cut there.
            rest = self.table[at + 1] if at + 1 < self.table.rows.width else column.clear(len(column))
            goes_on = pl.coalesce(rest, self.table[0].shift(-1)).str.contains(r'^[^"]*"$')
            for label in found.append(
                column.filter(column.str.contains(r'^"[^"]+$') & pl.select(goes_on).to_series())
            ).head(1):
                cause = f"{self.source.name}: labels such as {label[:40]!r} stand in quotes"
                raise Misreading(cause, {"quoting": True}, "If the quotes are part of them, give input.quoting=false")


def _filled_width(width: pl.Expr) -> pl.Expr:
    """A record's fields up to the last filled one."""
    return (width - _IS_FILLED.list.reverse().list.arg_max()).fill_null(0)
