"""Data frames of Polars, pandas and Arrow, seen alike."""

import sys
from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa

CONVERSION_FAULTS = (pa.ArrowException, pl.exceptions.PolarsError, TypeError, OverflowError, UnicodeError)


def is_frame(thing: Any) -> bool:
    return isinstance(thing, pl.DataFrame | pl.LazyFrame | pa.Table | pa.RecordBatch) or _is_pandas(thing)


def frame_columns(frame: Any) -> list[str]:
    if _is_pandas(frame):
        return list(map(str, frame.columns))
    return frame.collect_schema().names() if isinstance(frame, pl.DataFrame | pl.LazyFrame) else frame.schema.names


def frame_batches(frame: Any, positions: list[int], rows: int) -> Iterator[list[pl.Series]]:
    """Only the columns at those positions are converted. A lazy frame streams."""
    names = frame_columns(frame)
    if isinstance(frame, pl.LazyFrame):
        yield from map(pl.DataFrame.get_columns, frame.select(pl.nth(positions)).collect_batches(chunk_size=rows))
        return
    for start in range(0, len(frame), rows):
        yield [as_series(names[at], _cells(frame, at, slice(start, start + rows))) for at in positions]


def as_series(name: str, cells: Any) -> pl.Series:
    """Polars has no time zones that are only an offset, and no decimals of 256 bits."""
    kind = getattr(cells, "type", pa.null())
    if pa.types.is_timestamp(kind) and kind.tz:
        cells = cells.cast(pa.timestamp(kind.unit, "UTC"))
    return pl.Series(name, cells.cast(pa.string()) if pa.types.is_decimal256(kind) else cells)


def index_names(frame: Any) -> list[str]:
    """Of pandas' index, where it has some."""
    return [name for name in frame.index.names if isinstance(name, str)] if _is_pandas(frame) else []


def _cells(frame: Any, position: int, rows: slice) -> Any:
    if isinstance(frame, pl.DataFrame):
        return frame.to_series(position)[rows]
    if not _is_pandas(frame):
        return frame.column(position)[rows]
    column = frame.iloc[rows, position]
    if column.dtype == "category":
        column = column.astype(object)
    # A column of objects may mix integers with text, as one read from a spreadsheet does.
    if column.dtype == object and sys.modules["pandas"].api.types.infer_dtype(column).startswith("mixed"):
        column = column.map(lambda value: None if isinstance(value, list | dict) else str(value), na_action="ignore")
    return pa.array(column, from_pandas=True)


def _is_pandas(thing: Any) -> bool:
    return "pandas" in sys.modules and isinstance(thing, sys.modules["pandas"].DataFrame)
