"""Reads an OpenKE folder: triples as the numbers of head, tail and relation, and two tables that name the numbers."""

import functools
from collections.abc import Iterator
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.ingest.columns.names import Roles
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.sources.files import Source, openke_tables

_TEXT = pl.col("text")
_IS_COUNT = (pl.col("line") == 1) & _TEXT.str.contains(r"^\s*\d+\s*$")
_ORDER = ("head", "tail", "relation", "fourth")


class OpenKeReader(Reader):
    has_columns = False

    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding)
        entities, relations = openke_tables(source.file)
        self._tables = {"head": entities, "relation": relations, "tail": entities}

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        read_table = functools.cache(functools.partial(_read_table, encoding=self.options.encoding))
        fields = _TEXT.str.extract_all(r"\S+")
        announced, found = None, 0
        for lines in self._file.lines(piece, tally):
            announced = next((int(text) for text in lines.filter(_IS_COUNT)["text"]), announced)
            rows = lines.filter(~_IS_COUNT, _TEXT.str.contains(r"^\s*[^\s#]")).with_columns(fields=fields)
            rows = rows.with_columns(
                pl.col("fields").list.get(place, null_on_oob=True).alias(name) for place, name in enumerate(_ORDER)
            )
            found += len(rows)
            rows = rows.with_columns(**{role: _look_up(rows[role], read_table(f)) for role, f in self._tables.items()})
            yield self._whole_rows(self._checked(rows, tally), piece, tally)
        if found < (announced or 0):
            raise UserError(
                f"{self.source.name} announces {announced:,} rows in its first line, but has {found:,}. "
                "If it is whole, mend that line."
            )

    def _fault(self, row: dict[str, Any], piece: Piece) -> str:
        fault = f"{row['text'][:60]!r} is not three ids"
        if len(row["fields"]) >= 3:
            role = next(role for role in _ORDER if not row[role])
            fault = f"{self._tables[role].name} has no id {row['fields'][_ORDER.index(role)]}"
        return f"{self._file.place(WHOLE, row['line'])}: {fault}"


def _read_table(path: AnyPath, encoding: str) -> pl.DataFrame:
    """`id` and `label`, in order of id."""
    file, parts = (
        TextFile(path, encoding),
        [pl.DataFrame(schema={"line": pl.UInt32, "label": pl.String, "id": pl.Int64})],
    )
    for lines in file.lines(WHOLE, Tally()):
        entry = _TEXT.str.extract_groups(r"^(?P<label>.*\S.*)[ \t](?P<id>\d{1,18})\s*$").struct.unnest()
        entries = lines.filter(~_IS_COUNT, _TEXT.str.contains(r"\S")).select("line", entry).cast({"id": pl.Int64})
        for line in entries.filter(pl.col("id").is_null())["line"]:
            raise UserError(f"{file.place(WHOLE, line)}: expected a label and its id. Mend the row.")
        parts.append(entries)
    table = pl.concat(parts).sort("id", "line")
    repeats = (pl.col("id") == pl.col("id").shift()) & (pl.col("label") != pl.col("label").shift())
    for line, _, number in table.filter(repeats).iter_rows():
        raise UserError(f"{file.place(WHOLE, line)}: the id {number} already has another label. Mend the row.")
    return table.drop("line")


def _look_up(numbers: pl.Series, table: pl.DataFrame) -> pl.Series:
    """The labels; null for a number that the table lacks."""
    ids = numbers.cast(pl.Int64, strict=False).fill_null(-1)
    if table.is_empty():
        return numbers.clear(len(numbers))
    entries = table[table["id"].search_sorted(ids).clip(upper_bound=len(table) - 1)]
    return entries.select(pl.when(pl.col("id") == ids).then("label")).to_series()
