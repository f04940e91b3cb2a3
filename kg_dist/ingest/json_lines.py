"""Reads JSON lines: an object or an array on each."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.json

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns import Roles
from kg_dist.ingest.lines import TextFile
from kg_dist.ingest.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.reader import Reader
from kg_dist.ingest.sources import Source

_SAMPLED_LINES = 200
_SURROGATE = re.compile("[\ud800-\udfff]")
# Numbers stay as they were typed: 1.0 and 1.00 are two labels. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)


class JsonLinesReader(Reader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding)
        with closing(self._lines(WHOLE, Tally())) as blocks:
            texts = next((lines["text"].head(_SAMPLED_LINES).to_list() for lines in blocks), [])
        records = [_parse(text) for text in texts]
        if texts and _is_one_document(texts[0], records[0]):
            raise UserError(
                f"{source.name} is one JSON document. Give each triple a line of its own, as `jq -c '.[]'` does."
            )
        if keys := list(dict.fromkeys(key for record in records if isinstance(record, dict) for key in record)):
            self._choose_among(keys)
        elif arrays := [record for record in records if isinstance(record, list)]:
            self.columns_are_guessed = not options.columns
            if options.columns:
                self.positions = roles.choose(source.name, options.columns, list(map(str, range(len(arrays[0])))))

    def pieces(self) -> list[Piece]:
        return self._file.pieces(self.options.skip_rows)

    def _lines(self, piece: Piece, tally: Tally) -> Generator[pl.DataFrame, None, None]:
        for lines in self._file.lines(piece, tally, self.options.skip_rows):
            if len(lines := lines.filter(pl.col("text").str.contains(r"^\s*[^\s#]"))):
                yield lines

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        for lines in self._lines(piece, tally):
            rows = self._cells(lines["text"]).hstack(lines).with_columns(whole=self._is_whole)
            if len(bad := rows.filter(~pl.col("whole"))):
                self._report_bad_rows(bad, piece, tally)
            yield rows.filter("whole").drop("line", "text", "whole")

    def _cells(self, texts: pl.Series) -> pl.DataFrame:
        """A row for each line. A value that is absent or nested is null."""
        keys: dict[str, Any] = self._wanted
        if self.header:
            keys = {
                name: self.header[at] if at is not None and at < len(self.header) else None for name, at in keys.items()
            }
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
        records = list(map(_parse, texts))
        cells = {name: [_label(record, key) for record in records] for name, key in keys.items()}
        return pl.DataFrame(cells, schema=dict.fromkeys(keys, pl.String))

    def _report_bad_rows(self, bad: pl.DataFrame, piece: Piece, tally: Tally) -> None:
        row = bad.row(0, named=True)
        fault = "not valid JSON:" if _parse(row["text"]) is None else f"{self._missing(row)} or is not text in"
        self._bad_rows(tally, len(bad), lambda: f"{self._file.place(piece, row['line'])}: {fault} {row['text'][:80]!r}")


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _is_one_document(first_line: str, record: Any) -> bool:
    if record is None:
        return first_line.strip() == "{" or first_line.lstrip().startswith("[")
    values = record.values() if isinstance(record, dict) else record if isinstance(record, list) else ()
    return bool(values) and all(isinstance(value, dict | list) for value in values)


def _label(record: Any, key: str | int | None) -> str | None:
    if isinstance(record, list):
        record = dict(enumerate(record))
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, bool):
        return str(value).lower()
    # JSON can spell half of a surrogate pair, which is no text.
    return value if isinstance(value, str) and (value.isascii() or not _SURROGATE.search(value)) else None
