"""How the CPU kernels are compiled and called."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu import lanes
from kg_dist.ops.cpu.lanes import WIDE_LANES, fma, like, load_first, load_wide, prefetch, splat_wide, store, store_first

_FLOATS_PER_CACHE_LINE = 16
# Smaller powers count as none. Their products would be denormal, which is slow.
_LEAST_EXPONENT = -41.0
_LOG_2 = math.log(2)
_this_thread = threading.local()
_one_at_a_time = threading.Lock()

ROWS_AHEAD = 4
"""How early a row that lies anywhere in memory is asked for."""
SHARDS = 8
"""Where threads would add to the same sums, each of so many shares of the work has its own, which are added up later.

One for each thread would make the rounding depend on the number of threads.
"""

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

shard_kernel = compiled(error_model="numpy")
"""One thread's work. It compiles much faster in a function of its own than inside the parallel loop."""
# Helpers allocate nothing. Without reference counting, threads do not fight over their arguments' counters.
helper = compiled(error_model="numpy", forceinline=True, _nrt=False)
summing_helper = compiled(error_model="numpy", forceinline=True, _nrt=False, fastmath={"reassoc", "contract"})
"""May add in any order, which lets the compiler vectorise a sum. NaN and infinity keep their meaning."""


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles a function with `prange` loops, to be called from Python by any number of threads."""
    parallel = compiled(error_model="numpy", parallel=True)(function)

    @functools.wraps(function)
    def launch(*arguments: Any) -> None:
        if _is_thread_safe():
            return parallel(*arguments)
        with _one_at_a_time:
            return parallel(*arguments)

    return launch


def _is_thread_safe() -> bool:
    """Without OpenMP or TBB, Numba takes its work queue, which aborts the process if two threads use it at once."""
    try:
        return numba.threading_layer() != "workqueue"
    except ValueError:  # It has not chosen yet.
        return False


@register_jitable
def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@compiled()
def scratch(size: int) -> Floats:
    """For use inside a kernel: zeros that start on a cache line."""
    spacious = np.zeros(size + _FLOATS_PER_CACHE_LINE, np.float32)
    start = np.int64(-np.int64(spacious.ctypes.data) // 4 % _FLOATS_PER_CACHE_LINE)
    return spacious[start : start + size]


@helper
def shard_of(count: int, index: int, shards: int) -> tuple[Any, Any]:
    """The range that one of several threads takes."""
    return count * np.int64(index) // shards, count * (np.int64(index) + 1) // shards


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


@helper
def row_product(left: Floats, left_row: int, right: Floats, right_row: int) -> np.float32:
    width, sums = left.shape[1], splat_wide(0.0)
    whole, first, second = width - width % WIDE_LANES, left_row * width, right_row * width
    for j in range(0, whole, WIDE_LANES):
        sums = fma(load_wide(left, first + j), load_wide(right, second + j), sums)
    rest = width - whole
    return lanes.total(fma(load_first(left, first + whole, rest), load_first(right, second + whole, rest), sums))


@helper
def add_row(target: Floats, target_row: int, factor: np.float32, source: Floats, source_row: int) -> None:
    width = target.shape[1]
    add_floats(target, target_row * width, factor, source, source_row * width, width)


@helper
def load_up_to(array: Floats, at: int, count: int) -> Any:
    """As `load_first`. A load cannot take its floats from a masked store that is still under way, so this and
    `store_up_to` use no mask for a whole vector."""
    return load_wide(array, at) if count >= WIDE_LANES else load_first(array, at, count)


@helper
def store_up_to(array: Floats, at: int, count: int, value: Any) -> None:
    if count >= WIDE_LANES:
        store(array, at, value)
    else:
        store_first(array, at, count, value)


@helper
def add_floats(target: Floats, to: int, factor: np.float32, source: Floats, at: int, count: int) -> None:
    """`to` and `at` are flat offsets."""
    whole, factors = count - count % WIDE_LANES, splat_wide(factor)
    for j in range(0, whole, WIDE_LANES):
        store(target, to + j, fma(factors, load_wide(source, at + j), load_wide(target, to + j)))
    rest = count - whole
    if rest:
        sums = fma(factors, load_first(source, at + whole, rest), load_first(target, to + whole, rest))
        store_first(target, to + whole, rest, sums)


@helper
def clear(array: Floats, start: int, stop: int) -> None:
    whole = stop - (stop - start) % WIDE_LANES
    for at in range(start, whole, WIDE_LANES):
        store(array, at, splat_wide(0.0))
    store_first(array, whole, stop - whole, splat_wide(0.0))


@helper
def copy_floats(target: Floats, to: int, source: Floats, at: int, count: int) -> None:
    """Fills the target's last vector with zeros."""
    whole = count - count % WIDE_LANES
    for j in range(0, whole, WIDE_LANES):
        store(target, to + j, load_wide(source, at + j))
    if count > whole:
        store(target, to + whole, load_first(source, at + whole, count - whole))


@helper
def prefetch_floats(array: Floats, start: int, count: int) -> None:
    for offset in range(start, start + count, _FLOATS_PER_CACHE_LINE):
        prefetch(array, offset)


@helper
def prefetch_row(array: Floats, row: int) -> None:
    prefetch_floats(array, row * array.shape[1], array.shape[1] + _FLOATS_PER_CACHE_LINE - 1)


@helper
def exp(x: Any) -> Any:
    """Lane by lane and for x up to 88, as 2^n e^r with a whole n and a small r."""
    whole = lanes.nearest_whole(x * like(x, 1 / _LOG_2))
    rest = fma(whole, like(x, -_LOG_2), x)
    series = like(x, 1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, rest, like(x, coefficient))
    return lanes.if_less(x, like(x, _LEAST_EXPONENT), like(x, 0.0), series * lanes.power_of_two(whole))
