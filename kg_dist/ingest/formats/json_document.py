"""Reads a JSON document whose rows are its top list, or a list one key down."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns.names import EDGES, TRIPLES, Roles, find_name, quoted
from kg_dist.ingest.formats.json_records import DECODER, JsonReader, cells, field_names, parse
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import Piece, Tally
from kg_dist.ingest.columns.selection import SAMPLED_ROWS
from kg_dist.ingest.sources.files import Source

_BATCH = 2**16
_TO_LINES = "Give each row a line of its own, as `jq -c '.[]'` or `jq -c '.KEY[]'` does"


def is_one_document(source: Source, options: InputOptions) -> bool:
    """As against JSON lines, some of which may be broken."""
    lines = TextFile(source.file, options.encoding).start(5, options.skip_rows)
    if not lines or lines[0][0] not in "[{":
        return False
    records = [parse(line) for line in lines]
    if records[0] is None:
        return 2 * sum(isinstance(record, dict | list) for record in records) < len(records)
    names = field_names(records)
    is_row = any(roles.recognise(names) for roles in (TRIPLES, EDGES)) or any(
        map(names.__contains__, options.columns or ())
    )
    return (
        len(records) == 1
        and not is_row
        and (not records[0] or bool(_lists_of_rows(records[0])) or '"@context"' in lines[0])
    )


class JsonDocumentReader(JsonReader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding)
        document = self._document()
        tops = document[:1] if isinstance(document, list) else [document]
        if any(isinstance(top, dict) and top.keys() & {"@context", "@graph", "@id"} for top in tops):
            raise UserError(f"{source.name} is JSON-LD. Read it with input.format=jsonld.")
        lists = _lists_of_rows(document)
        fitting = [key for key, rows in lists.items() if self._fits(rows[:SAMPLED_ROWS])] or list(lists)
        if document and len(fitting) != 1:
            found = (
                f"several lists of rows, {quoted(fitting)}" if lists else "no list of rows at its top or one key down"
            )
            raise UserError(f"{source.name} has {found}. {_TO_LINES}.")
        self._key = fitting[0] if fitting else ""
        self._select_among(lists.get(self._key, [])[:_BATCH])
        if others := [key for key in lists if key != self._key and key != "nodes" and roles.are_triples]:
            self.selection.doubts.append(f"read its list {self._key!r}, and not {quoted(others)}.")

    def _fits(self, rows: list[Any]) -> bool:
        names = field_names(rows)
        if chosen := [column for column in self.options.columns or () if isinstance(column, str) and column]:
            return all(find_name(name, names) is not None for name in chosen)
        return bool(self.roles.recognise(names) or (self.roles.are_triples and EDGES.recognise(names)))

    def _document(self) -> Any:
        # Blank lines in place of those to skip keep the numbers of the others.
        *skipped, text = self._file.document(_TO_LINES).decode().split("\n", self.options.skip_rows)
        try:
            return DECODER.decode("\n" * len(skipped) + text)
        except json.JSONDecodeError as error:
            fault = f"line {error.lineno}: not valid JSON ({error.msg.lower()}, column {error.colno})"
            raise UserError(f"{self.source.name}, {fault}. Check that it is whole, and mend it.") from None
        except RecursionError:
            raise UserError(f"{self.source.name} is nested too deeply. {_TO_LINES}.") from None

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        records = _lists_of_rows(self._document()).get(self._key, [])
        for first in range(0, len(records), _BATCH):
            rows = self._checked(cells(records[first : first + _BATCH], self._keys)).with_row_index("row", first + 1)
            rows = self._below_header(rows)
            if len(bad := rows.filter(~pl.col("whole"))):
                self._report_bad_rows(bad, tally)
            tally.bytes_read = self.source.size * (first + len(rows)) // len(records)
            yield rows.filter("whole")

    def _report_bad_rows(self, bad: pl.DataFrame, tally: Tally) -> None:
        row = bad.row(0, named=True)
        fault = f"{self.source.name}, row {row['row']}: {self._missing(row)}"
        self._bad_rows(tally, len(bad), lambda: fault, self._other_fields_hint)


def _lists_of_rows(document: Any) -> dict[str, list[Any]]:
    """By key. The top list has the empty one."""
    values = document if isinstance(document, dict) else {"": document}
    # pandas' orient="split" keeps the names apart from the rows.
    names, rows = values.get("columns"), values.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return {"data": [dict(zip(map(str, names), row, strict=False)) for row in rows]}
    return {
        key: rows
        for key, rows in values.items()
        if isinstance(rows, list) and any(isinstance(row, dict | list) for row in rows[: 1 if key else 2])
    }
