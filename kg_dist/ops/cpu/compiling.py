"""How the CPU kernels are compiled and called."""

import math
import threading
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu import lanes
from kg_dist.ops.cpu.lanes import fma, like, prefetch

_FLOATS_PER_CACHE_LINE = 16
# Smaller powers count as none. Their products would be denormal, which is slow.
_LEAST_EXPONENT = -41.0
_LOG_2 = math.log(2)
_this_thread = threading.local()

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

kernel = compiled(error_model="numpy", parallel=True)
# Helpers allocate nothing. Without reference counting, threads do not fight over their arguments' counters.
helper = compiled(error_model="numpy", forceinline=True, _nrt=False)
summing_helper = compiled(error_model="numpy", forceinline=True, _nrt=False, fastmath={"reassoc", "contract"})
"""May add in any order, which lets the compiler vectorise a sum. NaN and infinity keep their meaning."""


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def new_floats(*shape: int) -> Floats:
    # torch aligns to cache lines; NumPy does not.
    return torch.empty(shape, dtype=torch.float32).numpy()


def floats(tensor: Tensor) -> Floats:
    """Shares the tensor's memory if it is contiguous."""
    if tensor.dtype != torch.float32:
        raise TypeError(f"the fused kernels take float32, not {tensor.dtype}")
    return tensor.detach().contiguous().numpy()


def positions_within(positions: Tensor, count: int, lowest: int = 0) -> Ids:
    """The kernels read raw memory, so a wrong position must stop here."""
    array = positions.long().contiguous().numpy()
    if not _all_within(array.reshape(-1), lowest, count):
        raise IndexError(f"a position lies outside the {count} given")
    return array


@compiled()
def _all_within(positions: Ids, lowest: int, count: int) -> bool:
    outside = 0
    for position in positions:
        outside += (position < lowest) | (position >= count)
    return not outside


def match_torch_threads() -> int:
    torch_threads = torch.get_num_threads()
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    if getattr(_this_thread, "matched", None) == torch_threads:
        return threads
    numba.set_num_threads(threads)
    _this_thread.matched = torch_threads
    # The two may share one OpenMP runtime, whose thread count Numba resets when it starts.
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    return threads


@summing_helper
def row_product(left: Floats, left_row: int, right: Floats, right_row: int) -> np.float32:
    total = np.float32(0.0)
    for j in range(left.shape[1]):
        total += left[left_row, j] * right[right_row, j]
    return total


@helper
def add_row(target: Floats, target_row: int, factor: np.float32, source: Floats, source_row: int) -> None:
    for j in range(target.shape[1]):
        target[target_row, j] += factor * source[source_row, j]


@helper
def prefetch_floats(array: Floats, start: int, count: int) -> None:
    for offset in range(start, start + count, _FLOATS_PER_CACHE_LINE):
        prefetch(array, offset)


@helper
def exp(x: Any) -> Any:
    """Lane by lane and for x up to 88, as 2^n e^r with a whole n and a small r."""
    whole = lanes.nearest_whole(x * like(x, 1 / _LOG_2))
    rest = fma(whole, like(x, -_LOG_2), x)
    series = like(x, 1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, rest, like(x, coefficient))
    return lanes.if_less(x, like(x, _LEAST_EXPONENT), like(x, 0.0), series * lanes.power_of_two(whole))
