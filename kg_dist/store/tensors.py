"""Tensors on disk: whole ones, and tables of entity rows in files small enough to read one at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.store.files import durable, replacing

Tensors = dict[str, Tensor]


def write_tensors(file: AnyPath, tensors: Mapping[str, Tensor], has_manifest: bool = True) -> None:
    """has_manifest: another file will say that this one is whole. If not, it appears only once it is."""
    content = save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
    with (durable if has_manifest else replacing)(file) as stream:
        stream.write(content)


def read_tensors(file: AnyPath) -> Tensors:
    with _readable(file):
        return load(file.read_bytes())


def read_rows(file: AnyPath, name: str, rows: Tensor) -> Tensor:
    """Some rows of one tensor. On a disk the file is mapped, so only their pages are read."""
    # `safe_open` takes neither an object store's address nor a name that is not valid UTF-8.
    if not isinstance(file, Path) or not str(file).isprintable():
        return read_tensors(file)[name][rows]
    with _readable(file), safe_open(file, framework="pt") as tensors:
        return tensors.get_tensor(name)[rows]


@contextmanager
def _readable(file: AnyPath) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, SafetensorError):
        raise UserError(f"{file} is missing or damaged. Restore it from a copy, or train again.") from None


def write_rows(folder: AnyPath, blocks: Iterable[tuple[int, Tensors]]) -> list[int]:
    """blocks: a first id, and named tensors [rows, ...] from that id on. Returns the first id of each file."""
    starts = []
    for start, tensors in blocks:
        if all(map(len, tensors.values())):
            write_tensors(_row_file(folder, start), tensors)
            starts.append(start)
    return starts


class RowFiles:
    """What `write_rows` wrote, on any number of workers."""

    def __init__(self, folder: AnyPath, starts: Sequence[int]) -> None:
        self._folder, self._starts = folder, sorted(starts)

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, Tensors]]:
        """That range of ids, a file at a time."""
        for first in self._starts[bisect_right(self._starts, start) - 1 : bisect_right(self._starts, stop - 1)]:
            wanted = slice(max(start - first, 0), stop - first)
            tensors = read_tensors(_row_file(self._folder, first))
            yield first + wanted.start, {name: tensor[wanted] for name, tensor in tensors.items()}

    def take(self, name: str, ids: Tensor) -> Tensor:
        """ids: [n], rising and not empty; returns [n, ...]. Reads only the files that hold some of them."""
        runs = ids.tensor_split(torch.searchsorted(ids, torch.tensor(self._starts[1:], dtype=ids.dtype)))
        wanted = ((first, run) for first, run in zip(self._starts, runs, strict=True) if len(run))
        return torch.cat([read_rows(_row_file(self._folder, first), name, run - first) for first, run in wanted])


def _row_file(folder: AnyPath, start: int) -> AnyPath:
    return folder / f"from-{start:010d}.safetensors"
