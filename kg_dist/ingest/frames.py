"""Data frames of Polars, pandas and Arrow, NumPy arrays and lists of tuples, seen alike."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from kg_dist.core.errors import UserError
from kg_dist.core.text import require_decoded


def is_frame(thing: Any) -> bool:
    return isinstance(thing, pl.DataFrame | pl.LazyFrame | pa.Table | pa.RecordBatch) or _is_pandas(thing)


def rows_as_frame(thing: Any) -> Any:
    """A NumPy array or a list of tuples as a frame whose columns are numbered. Anything else stays as it is."""
    if isinstance(thing, np.ndarray):
        if thing.ndim != (1 if thing.dtype.names else 2) and not _are_rows(list(thing.flat[:1]) * (thing.ndim == 1)):
            raise UserError(f"An array of triples has a row for each, but this one has the shape {thing.shape}.")
        if thing.dtype.names:
            return pl.DataFrame({name: _column(thing[name]) for name in thing.dtype.names})
        columns = thing.T if thing.ndim == 2 else itertools.zip_longest(*thing)
    elif _are_rows(thing):
        columns = itertools.zip_longest(*thing)
    else:
        return thing
    return pl.DataFrame({str(position): _column(cells) for position, cells in enumerate(columns)})


def _are_rows(thing: Any) -> bool:
    def is_row(item: Any) -> bool:
        return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim == 1)

    return isinstance(thing, list | tuple) and bool(thing) and all(map(is_row, thing)) and not _are_rows(thing[0])


def _column(cells: Sequence[Any] | np.ndarray) -> pl.Series:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iufb":
        return pl.Series(np.ascontiguousarray(cells), nan_to_null=True)
    values = [None if isinstance(cell, float) and cell != cell else cell for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if all(issubclass(kind, Real) for kind in kinds) and not all(issubclass(kind, Integral) for kind in kinds):
        return pl.Series([None if value is None else float(value) for value in values], dtype=pl.Float64)
    texts = list(map(_text, values))
    require_decoded(*filter(None, texts))
    return pl.Series(texts, dtype=pl.String)


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if value is None or isinstance(value, list | tuple | dict | set | np.ndarray) else str(value)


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
        yield [pl.Series(names[at], _cells(frame, at, slice(start, start + rows))) for at in positions]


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
