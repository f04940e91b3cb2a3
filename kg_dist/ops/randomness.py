"""Draws that follow from a seed alone, whatever other threads of the process draw or seed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_global_generator_lock = threading.RLock()
_this_thread = threading.local()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Our CPU kernels draw from `own_generator`. Other modules use torch's global one, so runs take turns with that."""
    outer, _this_thread.generator = own_generator(), torch.Generator().manual_seed(seed)
    shared = torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
    with _global_generator_lock:
        before = shared.get_state()
        shared.manual_seed(seed)
        try:
            yield
        finally:
            shared.set_state(before)
            _this_thread.generator = outer


def own_generator() -> torch.Generator | None:
    """None, which stands for torch's global one, outside `seeded`."""
    return getattr(_this_thread, "generator", None)


def random_bits(seed: int, positions: Tensor) -> Tensor:
    """The low 63 bits of SplitMix64's output at those positions of its stream. Any device gives the same."""
    mixed = (positions + 1) * _signed(0x9E3779B97F4A7C15) + seed
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = _with_high_bits(mixed, shift) * _signed(factor)
    return _with_high_bits(mixed, 31) & (2**63 - 1)


def _with_high_bits(bits: Tensor, shift: int) -> Tensor:
    """torch has no unsigned shift, so the copies of the sign are masked away."""
    return bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))


def _signed(bits: int) -> int:
    return bits - 2**64
