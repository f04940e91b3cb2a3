"""Gets the next step's inputs ready while this one runs."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

Item = TypeVar("Item")
_ALIGNMENT, _RUN = 16, 16


def made_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Making an item must take no collective, and must not read what using one changes. None is no item."""
    with ThreadPoolExecutor(1) as maker:

        def make() -> Item | None:
            return next(items, None)

        coming = maker.submit(make)
        while (item := coming.result()) is not None:
            coming = maker.submit(make)
            yield item


def made_in_runs(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Several at a time, while the code that makes them is still in the processor's cache."""
    while run := list(islice(items, _RUN)):
        yield from run


def sent_to(device: torch.device, *tensors: Tensor) -> list[Tensor]:
    return list(tensors) if device.type == "cpu" else in_one_copy(device, *tensors)


def in_one_copy(device: torch.device, *tensors: Tensor) -> list[Tensor]:
    """Sends tensors of one type from pinned memory, so that the host need not wait."""
    # Triton would compile a kernel anew for each alignment of its arguments.
    sizes = [-(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]

    def pieces(packed: Tensor) -> list[Tensor]:
        pairs = zip(packed.split(sizes), tensors, strict=True)
        return [piece[: tensor.numel()].view(tensor.shape) for piece, tensor in pairs]

    pinned = torch.empty(sum(sizes), dtype=tensors[0].dtype, pin_memory=device.type == "cuda")
    for piece, tensor in zip(pieces(pinned), tensors, strict=True):
        piece.copy_(tensor)
    return pieces(pinned.to(device, non_blocking=True))
