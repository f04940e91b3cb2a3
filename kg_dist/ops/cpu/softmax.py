"""What the sampled softmax does between its matrix products, on CPUs."""

import numpy as np
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.ops.cpu import lanes
from kg_dist.ops.cpu.compiling import (
    Floats,
    Ids,
    add_row,
    exp,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
    row_product,
)
from kg_dist.ops.cpu.lanes import WIDE_LANES, load_wide, splat_wide, store
from kg_dist.ops.fused_softmax import Sums, fused_softmax
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates

_NONE_LEFT_OUT = np.empty((0, 0), bool)


def sampled_softmax(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Tensor:
    return fused_softmax(_weigh, queries, vectors, candidates)


def _weigh(scores: Tensor, queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates, sums: Sums) -> None:
    threads = match_torch_threads()
    anchors, answers, negatives = (positions_within(part, len(vectors)) for part in candidates[:3])
    columns = np.full(len(vectors), -1)
    columns[negatives] = np.arange(len(negatives))
    corrections = np.zeros(scores.shape[1], dtype=np.float32)
    corrections[: len(negatives)] = floats(candidates.logq_corrections)
    weights = np.ones(len(queries), np.float32) if candidates.weights is None else floats(candidates.weights)
    left_out = _NONE_LEFT_OUT if candidates.left_out is None else candidates.left_out.contiguous().numpy()
    if len(weights) != len(queries) or (left_out.size and left_out.shape != (len(queries), 1 + len(negatives))):
        raise IndexError("The weights and the mask must have a row for each query.")
    _weigh_rows(
        floats(scores), len(negatives), floats(queries), floats(vectors), anchors, answers, columns,
        corrections, weights, left_out, candidates.own_negative, threads, new_floats(len(queries), 2),
        *map(floats, sums),
    )  # fmt: skip


@helper
def _correct(scores: Floats, start: int, corrections: Floats) -> np.float32:
    """Adds them to one row, and returns its highest score."""
    tops = splat_wide(-np.inf)
    for column in range(0, len(corrections), WIDE_LANES):
        corrected = load_wide(scores, start + column) + load_wide(corrections, column)
        store(scores, start + column, corrected)
        tops = lanes.if_less(tops, corrected, corrected, tops)
    return lanes.largest(tops)


@helper
def _powers(scores: Floats, start: int, stop: int, top: np.float32) -> np.float32:
    sums = splat_wide(0.0)
    for at in range(start, stop, WIDE_LANES):
        powers = exp(load_wide(scores, at) - splat_wide(top))
        store(scores, at, powers)
        sums = sums + powers
    return lanes.total(sums)


@kernel
def _weigh_rows(
    scores: Floats, count: int, queries: Floats, vectors: Floats, anchors: Ids, answers: Ids, columns: Ids,
    corrections: Floats, weights: Floats, left_out: NDArray[np.bool_], own_negative: bool, threads: int,
    upstream: Floats, losses: Floats, query_gradients: Floats, vector_gradients: Floats,
) -> None:  # fmt: skip
    """columns: [vectors], where each stands among the `count` negatives, or -1. upstream: [queries, 2], scratch."""
    padded = scores.shape[1]
    for job in prange(len(queries)):
        query = np.int64(job)
        anchor, answer, start = anchors[query], answers[query], query * padded
        for column in range(count, padded):
            scores[query, column] = -np.inf
        if columns[answer] >= 0:
            scores[query, columns[answer]] = -np.inf
        if own_negative and columns[anchor] >= 0:
            scores[query, columns[anchor]] = -np.inf
        right, own = row_product(queries, query, vectors, answer), np.float32(-np.inf)
        if own_negative and anchor != answer:
            own = row_product(queries, query, vectors, anchor)
        if len(left_out):
            own = np.float32(-np.inf) if left_out[query, 0] else own
            for column in range(count):
                scores[query, column] = -np.inf if left_out[query, 1 + column] else scores[query, column]

        top = max(right, own, _correct(scores, start, corrections))
        right_power, own_power = np.exp(right - top), np.exp(own - top)
        wrong = _powers(scores, start, start + padded, top) + own_power
        share = np.float32(1.0) / (wrong + right_power)
        factor = share * weights[query]
        for at in range(start, start + padded, WIDE_LANES):
            store(scores, at, load_wide(scores, at) * splat_wide(factor))
        losses[query] = (top - right - np.log(share)) * weights[query]
        upstream[query, 0], upstream[query, 1] = -wrong * factor, own_power * factor
        add_row(query_gradients, query, upstream[query, 0], vectors, answer)
        add_row(query_gradients, query, upstream[query, 1], vectors, anchor)
    for thread in prange(threads):
        low, high = np.int64(thread) * len(vectors) // threads, (np.int64(thread) + 1) * len(vectors) // threads
        for asked in range(len(queries)):
            if low <= answers[asked] < high:
                add_row(vector_gradients, answers[asked], upstream[asked, 0], queries, asked)
            if low <= anchors[asked] < high:
                add_row(vector_gradients, anchors[asked], upstream[asked, 1], queries, asked)
