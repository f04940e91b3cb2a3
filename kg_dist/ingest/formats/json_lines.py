"""Reads JSON lines: an object or an array on each."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import polars as pl
import pyarrow as pa
import pyarrow.json

from kg_dist.config.schema import InputOptions
from kg_dist.ingest.columns.names import Roles, find_name
from kg_dist.ingest.formats.json_records import JsonReader, cells, field_names, parse
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.columns.selection import SAMPLED_ROWS
from kg_dist.ingest.sources.files import Source


class JsonLinesReader(JsonReader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding)
        records = self._first_records("")
        # An export may have its nodes first, so a field that the user names is looked for further down.
        for name in (*(options.columns or ()), *options.extra_columns.values()):
            if isinstance(name, str) and find_name(name, field_names(records)) is None:
                records = self._first_records(f'"{name.partition(".")[0]}"') + records
        self._select_among(records)

    def pieces(self) -> list[Piece]:
        return self._file.pieces(self.options.skip_rows)

    def _first_records(self, holding: str) -> list[object]:
        with closing(self._lines(WHOLE, Tally())) as blocks:
            found = (lines["text"].filter(lines["text"].str.contains(holding, literal=True)) for lines in blocks)
            return next((list(map(parse, texts.head(SAMPLED_ROWS))) for texts in found if len(texts)), [])

    def _lines(self, piece: Piece, tally: Tally) -> Generator[pl.DataFrame, None, None]:
        for lines in self._file.lines(piece, tally, self.options.skip_rows):
            if len(lines := lines.filter(pl.col("text").str.contains(r"^\s*[^\s#]"))):
                yield lines

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        for lines in self._lines(piece, tally):
            rows = self._below_header(self._checked(self._cells(lines["text"]).hstack(lines)))
            # KGX writes this field only where it is true, so the first lines may not show it.
            if "negated" not in self._names and lines["text"].str.contains(r'"negated":\s*"?[tT]rue').any():
                tally.doubts.add("some rows are negated, but all were read as true. Set input.truth=negated.")
            if len(bad := rows.filter(~pl.col("whole"))):
                self._report_bad_rows(bad, piece, tally)
            yield rows.filter("whole")

    def _cells(self, texts: pl.Series) -> pl.DataFrame:
        keys = self._keys
        if self._names and not any("." in str(key) for key in keys.values()):
            # Arrow is the quicker, but takes a block only if each line is an object whose wanted values are strings.
            schema = pa.schema([(key, pa.string()) for key in keys.values() if key is not None])
            content = texts.str.join("\n").cast(pl.Binary).item()
            with suppress(pa.ArrowInvalid):
                table = pyarrow.json.read_json(
                    pa.BufferReader(content),
                    pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
                    pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
                )
                if len(table) == len(texts):
                    table.validate(full=True)
                    absent = pa.nulls(len(table), pa.string())
                    return pl.DataFrame({name: absent if key is None else table[key] for name, key in keys.items()})
        return cells(list(map(parse, texts)), keys)

    def _report_bad_rows(self, bad: pl.DataFrame, piece: Piece, tally: Tally) -> None:
        row = bad.row(0, named=True)
        fault, hint = f"{self._missing(row).replace('missing', 'missing or is not text')} in", self._other_fields_hint
        if parse(row["text"]) is None:
            is_first = piece.start == 0 and row["line"] == self.options.skip_rows + 1
            fault, hint = "not valid JSON:", f" If it is a title, use input.skip_rows={row['line']}." * is_first
        self._bad_rows(
            tally, len(bad), lambda: f"{self._file.place(piece, row['line'])}: {fault} {row['text'][:80]!r}", hint
        )
