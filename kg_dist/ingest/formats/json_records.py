"""What JSON lines and JSON documents share: rows that are objects or arrays, and their fields as text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from kg_dist.ingest.formats.reader import Reader

# Numbers stay as they were typed: 1.0 and 1.00 are two labels. NaN is how pandas writes a missing value.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST_FIELD = 4

Key = str | int | None


class JsonReader(Reader):
    def _select_among(self, records: Sequence[Any]) -> None:
        """records: the first rows."""
        self._names = names = field_names(records)
        width = max((len(record) for record in records if isinstance(record, list)), default=0)
        keys: Sequence[Key] = names if names else range(width)
        self._select(names or None, lambda size: cells(records[:size], {str(at): key for at, key in enumerate(keys)}))

    @property
    def _keys(self) -> dict[str, Key]:
        """Where each wanted column is in a record."""
        if not (header := self._names):
            return dict(self._wanted)
        return {name: header[at] if at is not None and at < len(header) else None for name, at in self._wanted.items()}

    @property
    def _other_fields_hint(self) -> str:
        return f" To read other fields, name them with {self.roles.option}; start.id is the id inside start."


def parse(text: str) -> Any:
    """None unless it is JSON."""
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def field_names(records: Sequence[Any]) -> list[str]:
    """A field inside an object is named with dots."""

    def names(record: dict[str, Any], prefix: str, depth: int) -> Iterator[str]:
        for key, value in record.items():
            is_nested = isinstance(value, dict) and depth < _DEEPEST_FIELD
            yield from names(value, f"{prefix}{key}.", depth + 1) if is_nested else [prefix + key]

    found = (name for record in records if isinstance(record, dict) for name in names(record, "", 1))
    return [name for name in dict.fromkeys(found) if not _SURROGATE.search(name)]


def cells(records: Sequence[Any], keys: dict[str, Key]) -> pl.DataFrame:
    """A row for each record. A value that is absent, or is an object or an array, is null."""
    columns = {name: [_text(_field(record, key)) for record in records] for name, key in keys.items()}
    return pl.DataFrame(columns, schema=dict.fromkeys(keys, pl.String))


def _field(record: Any, key: Key) -> Any:
    if isinstance(record, list):
        return record[key] if isinstance(key, int) and key < len(record) else None
    if not isinstance(record, dict) or not isinstance(key, str):
        return None
    if key in record or "." not in key:
        return record.get(key)
    outer = next((name for name in record if key.startswith(f"{name}.")), None)
    return None if outer is None else _field(record[outer], key[len(outer) + 1 :])


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    # JSON can spell half of a surrogate pair, which is no text.
    return value if isinstance(value, str) and (value.isascii() or not _SURROGATE.search(value)) else None
