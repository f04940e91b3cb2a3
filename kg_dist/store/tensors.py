"""Tensors on disk: whole ones, and tables of entity rows stored as one file per range of ids."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.store.files import part_name


def write_tensors(file: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    try:
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, file, metadata)
    except SafetensorError as error:
        raise UserError(f"Cannot write {file}: {error}. Check the free space, then repeat the command.") from None
    # safetensors makes its files private; a colleague who may read the folder needs them too.
    file.chmod(file.parent.stat().st_mode & 0o666)


def read_tensors(file: Path) -> dict[str, Tensor]:
    with _opened(file) as stored:
        return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 (not a mapping)


class RowShards:
    """Named tensors [entities, ...], cut into ranges of ids. Any range can be read, however they were cut."""

    def __init__(self, folder: Path, shards: int) -> None:
        self._files = [folder / part_name(shard, "safetensors") for shard in range(shards)]

    def write(self, shard: int, start: int, tensors: Mapping[str, Tensor]) -> None:
        self._files[shard].parent.mkdir(parents=True, exist_ok=True)
        write_tensors(self._files[shard], tensors, {"start": str(start)})

    def read(self, name: str, start: int, stop: int) -> Tensor:
        """[stop - start, ...]"""
        pieces = []
        for file in self._files:
            with _opened(file) as stored:
                rows, first = stored.get_slice(name), int(stored.metadata()["start"])
                count, *row_shape = rows.get_shape()
                low, high = max(start - first, 0), min(stop - first, count)
                pieces.append(rows[low:high] if low < high else torch.empty(0, *row_shape))
        return torch.cat(pieces)


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with safe_open(file, framework="pt") as stored:
            yield stored
    except (FileNotFoundError, SafetensorError):
        raise UserError(f"{file} is missing or damaged. Restore it from a copy, or train again.") from None
