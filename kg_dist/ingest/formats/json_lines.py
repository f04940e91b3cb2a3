"""Reads JSON lines: an object or an array on each."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.json

from kg_dist.config.schema import InputOptions
from kg_dist.ingest.columns.names import ENTITIES, Roles, find_name
from kg_dist.ingest.formats.json_records import Key, cells, field_names, parse
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.formats.reader import Reader, options_for_entities
from kg_dist.ingest.sources.files import Source

NODE_LINE = r'^\s*\{[^{]*"type":\s*"node"'
"""Neo4j exports its nodes and its links into one file."""
_SAMPLED_ROWS = 2000


class JsonLinesReader(Reader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding)
        self._has_nodes = (
            pl.Series(self._file.start(1, options.skip_rows), dtype=pl.String).str.contains(NODE_LINE).any()
        )
        self._records = self._first_records("")
        # A field that the user names may be absent from the first rows.
        for name in (*(options.columns or ()), *options.extra_columns.values()):
            if isinstance(name, str) and find_name(name, field_names(self._records)) is None:
                self._records = self._first_records(f'"{name.partition(".")[0]}"') + self._records
        self._names = field_names(self._records)
        # KGX writes this field only where it is true, so the first lines may not show it.
        if (
            roles.are_triples
            and {"subject", "predicate", "object"} <= set(self._names)
            and "negated" not in self._names
        ):
            self._names.append("negated")
        self._select(self._names or None)
        self._records = []
        if self._has_nodes and roles.are_triples:
            self.nodes = JsonLinesReader(source, options_for_entities(options), ENTITIES)

    def pieces(self) -> list[Piece]:
        return self._file.pieces(self.options.skip_rows)

    def sample(self, size: int) -> pl.DataFrame:
        records = self._records or self._first_records("")
        width = max((len(record) for record in records if isinstance(record, list)), default=0)
        keys: Sequence[Key] = self._names or range(width)
        return cells(records[:size], {str(at): key for at, key in enumerate(keys)})

    def _first_records(self, holding: str) -> list[object]:
        with closing(self._lines(WHOLE, Tally())) as blocks:
            found = (lines["text"].filter(lines["text"].str.contains(holding, literal=True)) for lines in blocks)
            return next((list(map(parse, texts.head(_SAMPLED_ROWS))) for texts in found if len(texts)), [])

    def _lines(self, piece: Piece, tally: Tally) -> Generator[pl.DataFrame, None, None]:
        is_own = pl.col("text").str.contains(NODE_LINE) == (self.roles == ENTITIES) if self._has_nodes else True
        for lines in self._file.lines(piece, tally, self.options.skip_rows):
            if len(lines := lines.filter(pl.col("text").str.contains(r"^\s*[^\s#]"), is_own)):
                yield lines

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        for lines in self._lines(piece, tally):
            yield self._whole_rows(self._checked(self._cells(lines["text"]).hstack(lines), tally), piece, tally)

    def _cells(self, texts: pl.Series) -> pl.DataFrame:
        keys: dict[str, Key] = dict(self._wanted)
        if names := self._names:
            keys = {
                name: names[at] if at is not None and at < len(names) else None for name, at in self._wanted.items()
            }
        if names and not any("." in str(key) for key in keys.values()):
            # Arrow is the quicker, but takes a block only if each line is an object whose wanted values are strings.
            schema = pa.schema([(key, pa.string()) for key in dict.fromkeys(keys.values()) if key is not None])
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

    def _fault(self, row: dict[str, Any], piece: Piece) -> str:
        fault = f"{self._missing(row).replace('missing', 'missing or is not text')} in {row['text'][:80]!r}"
        if parse(row["text"]) is None:
            is_first = piece.start == 0 and row["line"] == self.options.skip_rows + 1
            fault = (
                f"not valid JSON: {row['text'][:80]!r}"
                + f". If it is a title, use input.skip_rows={row['line']}" * is_first
            )
        return f"{self._file.place(piece, row['line'])}: {fault}"
