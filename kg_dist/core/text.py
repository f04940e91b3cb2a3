"""Values and users' labels as text that is safe in a terminal, a page or a spreadsheet."""

import json
import re
from typing import Any

from kg_dist.core.errors import UserError

Records = list[dict[str, Any]]

# Control characters, those that reorder or break the line around them, and a path's bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNDECODED = re.compile("[\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNSAFE.sub(lambda match: repr(match[0])[1:-1], text)


def for_spreadsheet(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run these as formulas.
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + inert(value)


def for_people(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else inert(value)


def spelt_time(time: float, kind: str | None) -> str:
    """kind: `numbers`, or `dates`, which count microseconds since 1970."""
    if kind == "dates":
        import numpy as np

        date = str(np.datetime_as_string(np.datetime64(int(time), "us")))
        return date.removesuffix(".000000").removesuffix("T00:00:00")
    return f"{time:.16g}"


def spelt_duration(length: float, kind: str | None) -> str:
    unit, size = "time unit", 1.0
    if kind == "dates":
        units = {"day": 86_400e6, "hour": 3600e6, "minute": 60e6, "second": 1e6}
        unit, size = next((each for each in units.items() if each[1] <= length), ("second", 1e6))
    count = f"{length / size:,.1f}".removesuffix(".0") if length >= size else f"{length / size:.2g}"
    return f"{count} {unit}{'s' * (count != '1')}"


def in_bytes(size: int) -> str:
    if size < 1e5:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


def require_decoded(*labels: str) -> None:
    """Python keeps the bytes of an argument that it cannot decode as lone surrogates, which no label has."""
    for label in filter(_UNDECODED.search, labels):
        raise UserError(f"{label!a} has bytes that are not UTF-8 text. Check the encoding that it came in.")
