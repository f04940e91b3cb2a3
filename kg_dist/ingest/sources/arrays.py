"""Makes frames of the other ways in which Python holds rows: NumPy arrays, and lists of tuples or dictionaries."""

import itertools
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.core.text import require_decoded
from kg_dist.ingest.columns.names import EDGES, TRIPLES
from kg_dist.ingest.sources.frames import frame_columns, index_names

_WIDEST_FOR_FEW_ROWS = 12


def rows_as_frame(thing: Any) -> Any:
    """Columns without names are numbered. What holds no rows stays as it is."""
    if isinstance(thing, np.ndarray):
        return _from_array(thing)
    if _are_rows(thing):
        names = getattr(thing[0], "_fields", ()) if len(set(map(type, thing))) == 1 else ()
        return _frame(list(itertools.zip_longest(*thing)), names)
    if isinstance(thing, list | tuple) and thing and all(isinstance(row, dict) for row in thing):
        keys = list(dict.fromkeys(itertools.chain.from_iterable(thing)))
        return _frame([[row.get(key) for row in thing] for key in keys], list(map(str, keys)))
    if indexed := index_names(thing):
        # They follow the columns, which so keep their positions.
        columns = frame_columns(thing)
        if any(roles.recognise(columns) != roles.recognise(columns + indexed) for roles in (TRIPLES, EDGES)):
            return thing.assign(**{name: thing.index.get_level_values(name) for name in indexed})
    return thing


def _from_array(array: np.ndarray) -> pl.DataFrame:
    if array.dtype.names and array.ndim == 1:
        return _frame([array[name] for name in array.dtype.names], array.dtype.names)
    if array.ndim == 1 and _are_rows(list(array[:1])):
        return rows_as_frame(list(array))
    is_transposed = array.ndim == 2 and 2 <= len(array) <= 4 and array.shape[1] > _WIDEST_FOR_FEW_ROWS
    if array.ndim != 2 or is_transposed:
        fix = "Give its transpose" if is_transposed else "Give it two dimensions"
        raise UserError(f"An array needs a row for each triple, but this one has the shape {array.shape}. {fix}.")
    return _frame(list(array.T), ())


def _are_rows(thing: Any) -> bool:
    def is_row(item: Any) -> bool:
        return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim == 1)

    return isinstance(thing, list | tuple) and bool(thing) and all(map(is_row, thing)) and not _are_rows(thing[0])


def _frame(columns: Sequence[Any], names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(names or map(str, itertools.count()), map(_column, columns), strict=False)))


def _column(cells: Sequence[Any] | np.ndarray) -> pl.Series:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iufb":
        # One column of weights makes floats of a whole array's ids.
        is_exact = cells.dtype.kind == "f" and np.abs(cells).max(initial=0) < 2 ** np.finfo(cells.dtype).nmant
        whole = cells.astype(np.int64) if is_exact and (cells == cells.round()).all() else cells
        return pl.Series(np.ascontiguousarray(whole), nan_to_null=True)
    values = [cell if type(cell) is str else _plain(cell) for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if all(issubclass(kind, Real) for kind in kinds) and not all(issubclass(kind, Integral) for kind in kinds):
        return pl.Series([None if value is None else float(value) for value in values], dtype=pl.Float64)
    texts = [None if value is None else str(value) for value in values]
    require_decoded(*filter(None, texts))
    return pl.Series(texts, dtype=pl.String)


def _plain(cell: Any) -> Any:
    """None for each library's missing value, and for what is no single value."""
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, list | tuple | dict | set) or getattr(cell, "shape", None) or type(cell).__name__ == "NAType":
        return None
    if hasattr(cell, "item") and not isinstance(cell, np.generic):
        cell = cell.item()
    return None if cell != cell else cell
