"""How the CPU kernels are compiled and called."""

import numba
import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.kernels.cpu.lanes import prefetch

_FLOATS_PER_CACHE_LINE = 16

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

kernel = njit(cache=True, error_model="numpy", parallel=True)
# Helpers allocate nothing. Without reference counting, threads do not fight over their arguments' counters.
helper = njit(cache=True, error_model="numpy", forceinline=True, _nrt=False)
summing_helper = njit(cache=True, error_model="numpy", forceinline=True, _nrt=False, fastmath={"reassoc", "contract"})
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
    if array.size and not (lowest <= array.min() and array.max() < count):
        raise IndexError(f"a position lies outside the {count} given")
    return array


def match_torch_threads() -> int:
    torch_threads = torch.get_num_threads()
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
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
