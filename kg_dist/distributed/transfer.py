"""Moves a batch's tensors to a GPU, in one copy that the host need not wait for."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

Record = TypeVar("Record", bound=tuple[Any, ...])
# Triton would compile a kernel anew for each alignment of its arguments.
_ALIGNMENT_BYTES = 128


def to_device(record: Record, device: torch.device) -> Record:
    """record: a tuple, named or not, of tensors of any types, other such tuples, and values that stay as they are."""
    return record if device.type == "cpu" else in_one_copy(record, device)


def in_one_copy(record: Record, device: torch.device) -> Record:
    tensors = list(_tensors(record))
    sizes = [-(-tensor.nbytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES for tensor in tensors]

    def unpacked(packed: Tensor) -> Iterator[Tensor]:
        for piece, tensor in zip(packed.split(sizes), tensors, strict=True):
            yield piece.view(tensor.dtype)[: tensor.numel()].view(tensor.shape)

    pinned = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")
    for piece, tensor in zip(unpacked(pinned), tensors, strict=True):
        piece.copy_(tensor)
    return _with_tensors(record, unpacked(pinned.to(device, non_blocking=True)))


def copy_into(target: Record, source: Record) -> None:
    """Their tensors have the same shapes."""
    for kept, given in zip(_tensors(target), _tensors(source), strict=True):
        kept.copy_(given)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple):
        for field in value:
            yield from _tensors(field)


def _with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_with_tensors(field, tensors) for field in value])
    return next(tensors) if isinstance(value, Tensor) else value
