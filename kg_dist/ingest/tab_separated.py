"""Reads tab-separated text. Labels stay text exactly as typed, quotes included."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from kg_dist.config import InputOptions
from kg_dist.errors import UserError
from kg_dist.ingest.columns import Layout, find_layout
from kg_dist.ingest.lines import numbered_lines
from kg_dist.store.graph import COLUMNS

_FIELDS = pl.col("fields")
_FILLED_FIELDS = pl.col("text").str.count_matches(r"[^\t]*\S[^\t]*")
_IS_HASH_LINE = pl.col("text").str.contains(r"^ *#")


class TabSeparatedReader:
    """Yields batches of `head`, `relation`, `tail` and `fourth` (the first other column, or null).

    The counts are complete once the batches have run out.
    """

    def __init__(self, file: Path, options: InputOptions) -> None:
        self._file, self._options = file, options
        self._header: str | None = None
        self.layout: Layout | None = None
        self.skipped_rows = 0
        self.widest_row = 0
        """Its fields up to the last filled one."""
        self.header_width = 0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for lines in numbered_lines(self._file, self._options.encoding):
            rows = lines.filter(pl.col("line") > self._options.skip_rows, pl.col("text").str.contains(r"\S"))
            rows = rows.with_columns(fields=pl.col("text").str.split("\t"))
            if self.layout is None:
                rows = self._find_layout(rows)
            yield from self._triples(rows).to_arrow().to_batches()

    def _find_layout(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows below the header, if there is one."""
        for line, text, fields in rows.filter(_FILLED_FIELDS >= 3).head(1).iter_rows():
            self.layout = find_layout(self._file, fields, self._options)
            if self.layout.has_header:
                self._header, self.header_width = text, len(fields)
                return rows.filter(pl.col("line") > line)
        content = rows.filter(~_IS_HASH_LINE)
        if len(content) and not (content["fields"].list.len() > 1).any():
            raise UserError(
                f"{self._file}, line {content['line'][0]}: no tab in {content['text'][0][:60]!r}. "
                "Save the file as tab-separated text with head, relation and tail on each line."
            )
        return rows

    def _triples(self, rows: pl.DataFrame) -> pl.DataFrame:
        positions = self.layout.positions if self.layout else (0, 1, 2)
        other = min(set(range(4)) - set(positions))
        if self._header is not None:
            rows = rows.filter(pl.col("text") != self._header)  # Files that were joined repeat their header.
        rows = rows.with_columns(
            _FIELDS.list.get(position, null_on_oob=True).alias(name)
            for name, position in zip((*COLUMNS, "fourth"), (*positions, other), strict=True)
        ).with_columns(whole=pl.all_horizontal(pl.col(COLUMNS).str.contains(r"\S").fill_null(False)))
        self._handle_bad_rows(rows.filter(~pl.col("whole"), ~_IS_HASH_LINE))

        rows = rows.filter("whole")
        tabs = rows["text"].str.strip_chars_end().str.count_matches("\t", literal=True)
        self.widest_row = max(self.widest_row, int((tabs + 1).to_numpy().max(initial=0)))
        labels = pl.col(COLUMNS).str.strip_chars() if self._options.trim else pl.col(COLUMNS)
        return rows.select(labels, pl.col("fourth").str.strip_chars())

    def _handle_bad_rows(self, bad: pl.DataFrame) -> None:
        if len(bad) and self._options.bad_rows == "refuse":
            row = bad.row(0, named=True)
            missing = next(name for name in COLUMNS if not (row[name] or "").strip())
            title = " If it is a title, pass over it with input.skip_rows." if row["line"] <= 5 else ""
            raise UserError(
                f"{self._file}, line {row['line']}: the {missing} is missing in {row['text'][:60]!r}. "
                f"Mend the row, or leave such rows out with input.bad_rows=skip.{title}"
            )
        self.skipped_rows += len(bad)
