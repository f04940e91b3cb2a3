"""What `train.init_from` may name: a run, or Parquet files with the columns `label` and `vector`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, locate, open_native
from kg_dist.store.files import MANIFEST
from kg_dist.store.model import StoredModel
from kg_dist.store.results import kind_of_results

Origin = StoredModel | list[AnyPath]

_FORM = "Give a run, or a Parquet file with a text column `label` and a column `vector` of lists of numbers."
_ROWS_AT_ONCE = 2**16


def open_origin(location: str) -> Origin:
    path = locate(location)
    if kind_of_results(path) or (path / MANIFEST).is_file():
        return StoredModel(path)
    folder = path / "entities" if (path / "entities").is_dir() else path
    files: list[AnyPath] = [path] if path.is_file() else list(folder.glob("*.parquet"))
    if files:
        files.sort(key=str)
        return files
    raise UserError(f"There is nothing to start from at train.init_from={location}. {_FORM}")


def labelled_rows(origin: Origin, width: int) -> Iterator[tuple[pa.Array, Tensor]]:
    """Labels [n] and their rows [n, width], a piece at a time."""
    if isinstance(origin, StoredModel):
        for part, lists in zip(origin.graph.entity_parts(), origin.graph.neighbour_parts(["neighbours"]), strict=True):
            # An entity that was only ever held out has learnt nothing, and does better as a new one.
            is_trained, start = (
                pc.list_value_length(lists["neighbours"]).to_numpy() > 0,
                pc.min(part["id"]).as_py() or 0,
            )
            for first, stored in origin.row_files.blocks(start, start + len(part)) if len(part) else ():
                (rows,) = stored.values()
                kept = is_trained[first - start :][: len(rows)]
                yield part["label"].slice(first - start, len(rows)).filter(kept), rows[torch.from_numpy(kept)]
        return
    for file in origin:
        try:
            with open_native(file, "r") as stream:
                for batch in pq.ParquetFile(stream).iter_batches(_ROWS_AT_ONCE):
                    yield _checked(file, batch, width)
        except (pa.ArrowException, KeyError):
            raise UserError(f"{file} is not a table of vectors. {_FORM}") from None


def _checked(file: AnyPath, batch: pa.RecordBatch, width: int) -> tuple[pa.Array, Tensor]:
    labels, vectors = batch["label"], batch["vector"]
    if labels.null_count or pa.types.is_floating(labels.type):
        raise UserError(f"{file} has labels that are missing, or are not text. {_FORM}")
    if odd := set(pc.list_value_length(vectors).fill_null(0).unique().to_pylist()) - {width}:
        raise UserError(f"{file} has vectors of {min(odd)} numbers, but this model's have {width}. Change model.dim.")
    values = pc.list_flatten(vectors).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    if not np.isfinite(values).all():
        raise UserError(f"{file} has a vector with a number that is missing or not finite. Leave that row out.")
    return labels.cast(pa.large_string()), torch.tensor(values).view(-1, width)
