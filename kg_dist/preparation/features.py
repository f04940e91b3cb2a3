"""The entities' features: from the user's table by label to the graph's by id."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kg_dist.core.errors import UserError, writing_to
from kg_dist.core.paths import AnyPath, open_native
from kg_dist.graph.search import find
from kg_dist.preparation.ids import Naming
from kg_dist.store.arrays import reserved_array
from kg_dist.store.checksums import checksum_of_file
from kg_dist.store.files import copy_file
from kg_dist.store.graph import FEATURES

log = logging.getLogger(__name__)

_FORM = "Give input.features a Parquet file with a text column `label`, and a column `vector` of equally long lists."
_ROWS_AT_ONCE = 2**14


def write_features(file: AnyPath, entities: Iterable[pa.Table], naming: Naming, folder: AnyPath) -> str:
    """entities: the graph's, in order of id. One that the file lacks gets zeros. Returns a checksum."""
    hashes = np.concatenate([naming.hashes(part["label"]).view(np.int64) for part in entities])
    order, is_given, table = np.argsort(hashes), np.zeros(len(hashes), bool), None
    hashes = hashes[order]
    with tempfile.TemporaryDirectory(prefix="kg-dist-features-") as scratch:
        for labels, vectors in vector_batches(file, "input.features"):
            if table is None:
                with writing_to(scratch):
                    table = reserved_array(Path(scratch, FEATURES), len(hashes) * vectors.shape[1], np.float32)
                table = table.reshape(len(hashes), -1)
            places, is_known = find(hashes, naming.hashes(labels).view(np.int64))
            ids = order[places[is_known]]
            if vectors.shape[1] != table.shape[1]:
                raise UserError(f"{file} has vectors of several lengths. {_FORM}")
            if is_given[ids].any() or len(np.unique(ids)) < len(ids):
                raise UserError(f"{file} has several rows for one label. Keep one of them.")
            table[ids], is_given[ids] = vectors[is_known], True
        if table is None or not is_given.any():
            raise UserError(f"{file} lists none of the graph's labels. {_FORM}")
        if not is_given.all():
            log.warning("%s lacks %s entities, whose features are zeros.", file, f"{(~is_given).sum():,}")
        copy_file(Path(scratch, FEATURES), folder / FEATURES)
        return checksum_of_file(Path(scratch, FEATURES))


def vector_batches(file: AnyPath, option: str) -> Iterator[tuple[pa.Array, NDArray[np.float32]]]:
    """Labels [n] and their vectors [n, width]."""
    form = _FORM.replace("input.features", option)
    try:
        with open_native(file, "r") as stream:
            for batch in pq.ParquetFile(stream).iter_batches(_ROWS_AT_ONCE):
                labels, lengths = batch["label"], pc.list_value_length(batch["vector"]).fill_null(0).to_numpy()
                if labels.null_count or pa.types.is_floating(labels.type) or not lengths.min() == lengths.max() > 0:
                    raise UserError(f"{file} has a missing label, or vectors of several lengths. {form}")
                values = pc.list_flatten(batch["vector"]).cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
                if not np.isfinite(values).all():
                    raise UserError(f"{file} has a number that is missing or not finite. Fill it in, or drop that row.")
                yield labels.cast(pa.large_string()), values.reshape(len(labels), -1)
    except (pa.ArrowException, KeyError):
        raise UserError(f"{file} is not a table of vectors. {form}") from None
