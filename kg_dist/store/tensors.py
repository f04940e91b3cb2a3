"""Tensors on disk: whole ones, and tables of entity rows in files small enough to read one at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load, save
from torch import Tensor

from kg_dist.core.paths import AnyPath
from kg_dist.store.checksums import CheckedFiles, Checksums, checksum
from kg_dist.store.files import durable

Tensors = dict[str, Tensor]


def serialised(tensors: Mapping[str, Tensor]) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def write_tensors(folder: AnyPath, name: str, tensors: Mapping[str, Tensor]) -> Checksums:
    with durable(folder / name) as stream:
        stream.write(content := serialised(tensors))
    return {name: checksum(content)}


def read_tensors(files: CheckedFiles, name: str) -> Tensors:
    return load(files.read(name))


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

    def take(self, name: str, ids: Tensor) -> Tensor:
        """ids: [n], rising and not empty; returns [n, ...]. Reads only the files that hold some of them."""
        runs = ids.tensor_split(torch.searchsorted(ids, torch.tensor(self._starts[1:], dtype=ids.dtype)))
        wanted = ((_row_file(first), run - first) for first, run in zip(self._starts, runs, strict=True) if len(run))
        return torch.cat([self._rows(file, name, rows) for file, rows in wanted])

    def _rows(self, file: str, name: str, rows: Tensor) -> Tensor:
        """On a disk the file is mapped, so once it has been checked, only the pages of those rows are read."""
        # `safe_open` takes neither an object store's address nor a name that is not valid UTF-8.
        if not isinstance(self._files.folder, Path) or not str(self._files.folder).isprintable():
            return read_tensors(self._files, file)[name][rows]
        with self._files.by_path(file) as path, safe_open(path, "pt") as tensors:
            return tensors.get_tensor(name)[rows]


def _row_file(start: int) -> str:
    return f"from-{start:010d}.safetensors"
