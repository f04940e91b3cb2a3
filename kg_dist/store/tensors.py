"""Tensors on disk: whole ones, and tables of entity rows in files small enough to read one at a time."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load, save
from torch import Tensor

from kg_dist.core.paths import AnyPath
from kg_dist.core.process import allow_many_open_files
from kg_dist.store.arrays import mapped_bytes
from kg_dist.store.checksums import CheckedFiles, Checksums, checksum
from kg_dist.store.files import durable

Tensors = dict[str, Tensor]
_FEW_FILES = 64
_KINDS = {"F32": "<f4", "I64": "<i8", "U8": "u1"}


def serialised(tensors: Mapping[str, Tensor]) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def write_tensors(folder: AnyPath, name: str, tensors: Mapping[str, Tensor]) -> Checksums:
    with durable(folder / name) as stream:
        stream.write(content := serialised(tensors))
    return {name: checksum(content)}


def read_tensors(files: CheckedFiles, name: str) -> Tensors:
    return load(files.read(name))


def mapped_arrays(files: CheckedFiles, name: str) -> dict[str, np.ndarray]:
    """As `read_tensors`. The library can neither map a file at every path, nor view one that is in memory."""
    content = mapped_bytes(files, name)
    data = 8 + int(content[:8].view("<u8")[0])
    entries = json.loads(content[8:data].tobytes())
    return {
        key: content[data:][slice(*entry["data_offsets"])].view(_KINDS[entry["dtype"]]).reshape(entry["shape"])
        for key, entry in entries.items()
    }


def write_rows(folder: AnyPath, table: str, blocks: Iterable[tuple[int, Tensors]]) -> tuple[list[int], Checksums]:
    """blocks: a first id, and named tensors [rows, ...] from that id on. Also returns the first id of each file."""
    starts, checksums = [], Checksums()
    for start, tensors in blocks:
        if all(map(len, tensors.values())):
            checksums |= write_tensors(folder, f"{table}/{_row_file(start)}", tensors)
            starts.append(start)
    return starts, checksums


class RowFiles:
    """What `write_rows` wrote, on any number of workers."""

    def __init__(self, files: CheckedFiles, table: str, starts: Sequence[int]) -> None:
        self._files, self._starts = files.under(table), sorted(starts)

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, Tensors]]:
        """That range of ids, a file at a time."""
        for first in self._starts[bisect_right(self._starts, start) - 1 : bisect_right(self._starts, stop - 1)]:
            wanted, file = slice(max(start - first, 0), stop - first), _row_file(first)
            tensors = read_tensors(self._files, file)
            yield first + wanted.start, {name: tensor[wanted] for name, tensor in tensors.items()}

    def mapped(self, name: str) -> list[tuple[int, NDArray[np.float32]]]:
        """Each file's first id and its [rows, width]. They outlive the files."""
        if len(self._starts) > _FEW_FILES:  # A mapping keeps its file open.
            allow_many_open_files()
        return [(first, mapped_arrays(self._files, _row_file(first))[name]) for first in self._starts]


def _row_file(start: int) -> str:
    return f"from-{start:010d}.safetensors"
