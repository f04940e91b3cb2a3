"""Gets the next step's inputs ready while this one runs."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

Item = TypeVar("Item")


def made_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Making an item must take no collective, and must not read what using one changes. None is no item."""
    with ThreadPoolExecutor(1) as maker:

        def make() -> Item | None:
            return next(items, None)

        coming = maker.submit(make)
        while (item := coming.result()) is not None:
            coming = maker.submit(make)
            yield item


def sent_to(device: torch.device, *tensors: Tensor) -> list[Tensor]:
    """Tensors of one type, in one copy from pinned memory, which the host does not wait for."""
    if device.type == "cpu":
        return list(tensors)
    packed = torch.empty(sum(map(Tensor.numel, tensors)), dtype=tensors[0].dtype, pin_memory=device.type == "cuda")
    torch.cat([tensor.flatten() for tensor in tensors], out=packed)
    pieces = packed.to(device, non_blocking=True).split([tensor.numel() for tensor in tensors])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]
