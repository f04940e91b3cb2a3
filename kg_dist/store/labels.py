"""Labels and display names in a mapped file, with their sorted hashes: a lookup takes no longer in a large graph."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.core.errors import writing_to
from kg_dist.store.arrays import mapped_array, mapped_bytes
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.lineage import label_keys

SCHEMA = pa.schema([("label", pa.large_string()), ("name", pa.large_string())])
_FILE = "labels.arrow"
Hashes = NDArray[np.int64]


class LabelTable(NamedTuple):
    batches: list[pa.RecordBatch]
    """In order of id."""
    hashes: dict[str, Hashes]
    """By column, sorted: each text's `text_hashes` plus its id."""

    @classmethod
    def of(cls, labels: pa.Array | pa.ChunkedArray, names: pa.Array | None = None) -> Self:
        table = pa.table([labels, pa.nulls(len(labels)) if names is None else names], SCHEMA.names)
        batches = table.cast(SCHEMA).combine_chunks().to_batches()
        return cls(batches, {column: _sorted_hashes(batches, column) for column in SCHEMA.names})

    @classmethod
    def mapped(cls, files: CheckedFiles) -> Self:
        """files: what `write_labels` wrote."""
        hashes = {column: mapped_array(files, f"{column}_hashes.npy") for column in SCHEMA.names}
        return cls(_batches(pa.py_buffer(mapped_bytes(files, _FILE))), hashes)

    @classmethod
    def built(cls, parts: Iterable[pa.Table]) -> Self:
        """In temporary files, whose space is freed with the mapping."""
        with tempfile.TemporaryDirectory(prefix="kg-dist-labels-", ignore_cleanup_errors=True) as folder:
            with writing_to(folder):
                write_labels(parts, Path(folder))
            return cls.mapped(CheckedFiles(Path(folder), None))


def write_labels(parts: Iterable[pa.Table], folder: Path) -> None:
    """Holds one part, and a number for each entity, in memory."""
    with (folder / _FILE).open("wb") as stream, pa.ipc.new_file(stream, SCHEMA) as writer:
        for part in parts:
            writer.write_table(part.select(SCHEMA.names).cast(SCHEMA).combine_chunks())
    batches = _batches(pa.py_buffer(mapped_bytes(CheckedFiles(folder, None), _FILE)))
    for column in SCHEMA.names:
        np.save(folder / f"{column}_hashes.npy", _sorted_hashes(batches, column))


def text_hashes(texts: pa.Array) -> Hashes:
    """Equal for all spellings of a text, and with the low 32 bits left for an id."""
    return (label_keys(texts) >> np.uint64(33)).astype(np.int64) << 32


def _batches(content: pa.Buffer) -> list[pa.RecordBatch]:
    reader = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
    return [reader.get_batch(number) for number in range(reader.num_record_batches)]


def _sorted_hashes(batches: list[pa.RecordBatch], column: str) -> Hashes:
    found = np.empty(sum(len(batch) - batch[column].null_count for batch in batches), np.int64)
    first = done = 0
    for batch in batches:
        ids = first + np.flatnonzero(batch[column].is_valid().to_numpy(zero_copy_only=False))
        found[done : done + len(ids)] = text_hashes(batch[column].drop_null()) + ids
        first, done = first + len(batch), done + len(ids)
    found.sort()
    return found
