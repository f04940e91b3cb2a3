"""What JSON lines and JSON documents share: rows that are objects or arrays, and their fields as text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

# Numbers stay as they were typed: 1.0 and 1.00 are two labels. NaN is how pandas writes a missing value.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None, strict=False)
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST_FIELD, _MOST_FIELDS = 4, 200

Key = str | int | None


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


def as_frame(records: Sequence[Any]) -> pl.DataFrame:
    """With all their fields. The columns of arrays are numbered."""
    width = max((len(record) for record in records if isinstance(record, list)), default=0)
    keys: Sequence[Key] = field_names(records) or range(width)
    return cells(records, {str(key): key for key in keys[:_MOST_FIELDS]})


def _field(record: Any, key: Key) -> Any:
    if isinstance(record, list):
        return record[key] if isinstance(key, int) and key < len(record) else None
    if not isinstance(record, dict) or not isinstance(key, str):
        return None
    if key in record or "." not in key:
        # Neo4j gives each node a list of types.
        return next(iter(value), None) if isinstance(value := record.get(key), list) and key == "labels" else value
    outer = next((name for name in record if key.startswith(f"{name}.")), None)
    return None if outer is None else _field(record[outer], key[len(outer) + 1 :])


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    # JSON can spell half of a surrogate pair, which is no text.
    return value if isinstance(value, str) and (value.isascii() or not _SURROGATE.search(value)) else None
