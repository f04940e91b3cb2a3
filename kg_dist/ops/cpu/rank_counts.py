"""Counts the candidates that score higher and lower than the target, on CPUs."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from kg_dist.ops.cpu.compiling import Floats, floats, kernel, match_torch_threads, new_floats, summing_helper


def higher_minus_lower(scores: Tensor, first: int, target_scores: Tensor) -> Tensor:
    match_torch_threads()
    counts = new_floats(len(scores))
    _count(floats(scores), first, floats(target_scores), counts)
    return torch.from_numpy(counts)


@summing_helper
def _net(scores: Floats, query: int, first: int, target_score: np.float32) -> np.float32:
    one, zero = np.float32(1.0), np.float32(0.0)
    net = target_score * zero
    for column in range(np.uint64(first), np.uint64(scores.shape[1])):
        score = scores[query, column]
        net += (one if score > target_score else zero) - (one if score < target_score else zero) + score * zero
    return net


@kernel
def _count(scores: Floats, first: int, target_scores: Floats, counts: Floats) -> None:
    for query in prange(len(scores)):
        counts[query] = _net(scores, np.int64(query), first, target_scores[query])
