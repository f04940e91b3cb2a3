"""Counts the scores that beat an answer's, on CPUs."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from kg_dist.kernels.cpu.compiling import Floats, floats, kernel, match_torch_threads, new_floats, summing_helper


def net_rivals(scores: Tensor, first: int, bars: Tensor) -> Tensor:
    match_torch_threads()
    counts = new_floats(len(scores))
    _count(floats(scores), first, floats(bars), counts)
    return torch.from_numpy(counts)


@summing_helper
def _net(scores: Floats, query: int, first: int, bar: np.float32) -> np.float32:
    one, zero = np.float32(1.0), np.float32(0.0)
    net = bar * zero
    for column in range(np.uint64(first), np.uint64(scores.shape[1])):
        score = scores[query, column]
        net += (one if score > bar else zero) - (one if score < bar else zero) + score * zero
    return net


@kernel
def _count(scores: Floats, first: int, bars: Floats, counts: Floats) -> None:
    for query in prange(len(scores)):
        counts[query] = _net(scores, np.int64(query), first, bars[query])
