"""The sampled softmax and its gradient on CPUs.

In float32, a few queries at a time go through all three matrix products, so that their scores never leave the cache.
In bfloat16 the products are torch's, and only what lies between them is done here.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu import lanes
from kg_dist.ops.cpu.blocks import ROWS, multiply_matrices
from kg_dist.ops.cpu.compiling import (
    SHARES,
    Floats,
    Ids,
    add_floats,
    add_row,
    copy_floats,
    exp,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
    rounded_up,
    row_product,
    scratch,
    share_of,
    share_of_kernel,
)
from kg_dist.ops.cpu.lanes import WIDE_LANES, load_wide, splat_wide, store
from kg_dist.ops.fused_softmax import Sums, add_between_products, fused_softmax
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates

_NONE_LEFT_OUT = np.empty((0, 0), bool)
_QUERIES_AT_ONCE = 8 * ROWS
_ONE = np.float32(1.0)


class _Problem(NamedTuple):
    queries: Floats
    vectors: Floats
    anchors: Ids
    answers: Ids
    negatives: Ids
    columns: Ids
    """[vectors]: where each stands among the negatives, or -1."""
    corrections: Floats
    """[negatives, in whole vectors]"""
    weights: Floats
    left_out: NDArray[np.bool_]
    own_negative: bool
    upstream: Floats
    """[queries, 2]: receives the gradients of the answer's score and of the anchor's."""
    losses: Floats
    query_gradients: Floats
    vector_gradients: Floats


def sampled_softmax(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Tensor:
    return fused_softmax(_add_sums, queries, vectors, candidates)


def _add_sums(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates, sums: Sums) -> None:
    threads, problem = match_torch_threads(), _problem(queries, vectors, candidates, sums)
    if candidates.precision != torch.float32:
        add_between_products(
            lambda scores, *_: _weigh_all(floats(scores), threads, *problem), queries, vectors, candidates, sums
        )
        return
    padded, span = len(problem.corrections), rounded_up(queries.shape[1], WIDE_LANES)
    negatives = new_floats(padded * span), new_floats(padded * span)
    on_negatives = new_floats(SHARES, rounded_up(padded, ROWS) * span)
    _multiply_and_weigh(*negatives, on_negatives, threads, *problem)


def _problem(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates, sums: Sums) -> _Problem:
    anchors, answers, negatives = (positions_within(part, len(vectors)) for part in candidates[:3])
    columns = np.full(len(vectors), -1)
    columns[negatives] = np.arange(len(negatives))
    corrections = np.zeros(rounded_up(len(negatives), WIDE_LANES), dtype=np.float32)
    corrections[: len(negatives)] = floats(candidates.logq_corrections)
    weights = np.ones(len(queries), np.float32) if candidates.weights is None else floats(candidates.weights)
    left_out = _NONE_LEFT_OUT if candidates.left_out is None else candidates.left_out.contiguous().numpy()
    if len(weights) != len(queries) or (left_out.size and left_out.shape != (len(queries), 1 + len(negatives))):
        raise IndexError("The weights and the mask must have a row for each query.")
    return _Problem(
        floats(queries), floats(vectors), anchors, answers, negatives, columns, corrections, weights, left_out,
        candidates.own_negative, new_floats(len(queries), 2), *map(floats, sums),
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


@compiled(error_model="numpy", _nrt=False)
def _weigh(scores: Floats, start: int, query: int, problem: _Problem) -> None:
    """Turns one query's scores, from `start` on in a flat array, into their gradients."""
    queries, vectors, columns, left_out = problem.queries, problem.vectors, problem.columns, problem.left_out
    anchor, answer, count, stop = (
        problem.anchors[query],
        problem.answers[query],
        len(problem.negatives),
        start + len(problem.corrections),
    )
    for at in range(start + count, stop):
        scores[at] = -np.inf
    if columns[answer] >= 0:
        scores[start + columns[answer]] = -np.inf
    if problem.own_negative and columns[anchor] >= 0:
        scores[start + columns[anchor]] = -np.inf
    right, own = row_product(queries, query, vectors, answer), np.float32(-np.inf)
    if problem.own_negative and anchor != answer:
        own = row_product(queries, query, vectors, anchor)
    if len(left_out):
        own = np.float32(-np.inf) if left_out[query, 0] else own
        for column in range(count):
            at = np.uint64(start + column)
            scores[at] = -np.inf if left_out[query, 1 + column] else scores[at]

    top = max(right, own, _correct(scores, start, problem.corrections))
    right_power, own_power = np.exp(right - top), np.exp(own - top)
    wrong = _powers(scores, start, stop, top) + own_power
    share = _ONE / (wrong + right_power)
    factor = share * problem.weights[query]
    for at in range(start, stop, WIDE_LANES):
        store(scores, at, load_wide(scores, at) * splat_wide(factor))
    problem.losses[query] = (top - right - np.log(share)) * problem.weights[query]
    problem.upstream[query, 0], problem.upstream[query, 1] = -wrong * factor, own_power * factor
    add_row(problem.query_gradients, query, -wrong * factor, vectors, answer)
    add_row(problem.query_gradients, query, own_power * factor, vectors, anchor)


@share_of_kernel
def _add_certain_gradients(low: int, high: int, problem: _Problem) -> None:
    """What the answers and the anchors get, for a range of the vectors."""
    for query in range(len(problem.queries)):
        for kind, target in enumerate((problem.answers[query], problem.anchors[query])):
            if low <= target < high:
                add_row(problem.vector_gradients, target, problem.upstream[query, kind], problem.queries, query)


@kernel
def _weigh_all(scores: Floats, threads: int, *fields: Any) -> None:
    for query in prange(len(scores)):
        _weigh(scores.reshape(-1), np.int64(query) * scores.shape[1], np.int64(query), _Problem(*fields))
    for thread in prange(threads):
        low, high = share_of(len(fields[1]), thread, threads)
        _add_certain_gradients(low, high, _Problem(*fields))


@share_of_kernel
def _lay_out_negatives(by_row: Floats, by_column: Floats, problem: _Problem) -> None:
    """by_row: [padded negatives, span]; by_column: [width, padded negatives]. Both are flat, and padded with zeros."""
    width, padded = problem.vectors.shape[1], len(problem.corrections)
    span = len(by_row) // padded
    by_row[len(problem.negatives) * span :] = 0
    for at, negative in enumerate(problem.negatives):
        copy_floats(by_row, at * span, problem.vectors, negative * width, width)
    for first in range(0, padded, WIDE_LANES):
        for j in range(width):
            for lane in range(first, first + WIDE_LANES):
                by_column[np.uint64(j * padded + lane)] = lanes.item(by_row, lane * span + j)


@share_of_kernel
def _work_through(
    first: int, stop: int, by_row: Floats, by_column: Floats, on_negatives: Floats, problem: _Problem
) -> None:
    """Takes a range of the queries. Fills on_negatives, which is laid out like `by_row`."""
    width, padded = problem.vectors.shape[1], len(problem.corrections)
    # The spare vector serves the last block of rows in the transposed product.
    span, step = len(by_row) // padded, padded + WIDE_LANES
    scores, asking, on_queries = (
        scratch(_QUERIES_AT_ONCE * step),
        scratch(_QUERIES_AT_ONCE * span),
        scratch(_QUERIES_AT_ONCE * span),
    )
    if first == stop:
        on_negatives[:] = 0
    for start in range(first, stop, _QUERIES_AT_ONCE):
        count = min(_QUERIES_AT_ONCE, stop - start)
        for row in range(count):
            copy_floats(asking, row * span, problem.queries, (start + row) * width, width)
        multiply_matrices(
            (scores, 0, step, 1), (asking, 0, span, 1), (by_column, 0, padded, 1), count, width, padded, False
        )
        for row in range(count):
            _weigh(scores, row * step, start + row, problem)
        multiply_matrices(
            (on_queries, 0, span, 1), (scores, 0, step, 1), (by_row, 0, span, 1), count, padded, span, False
        )
        multiply_matrices(
            (on_negatives, 0, span, 1), (scores, 0, 1, step), (asking, 0, span, 1), padded, count, span, start > first
        )
        for row in range(count):
            add_floats(problem.query_gradients, (start + row) * width, _ONE, on_queries, row * span, width)


@share_of_kernel
def _add_gradients(low: int, high: int, on_negatives: Floats, problem: _Problem) -> None:
    """For a range of the vectors."""
    _add_certain_gradients(low, high, problem)
    width = problem.vectors.shape[1]
    for at, negative in enumerate(problem.negatives):
        if low <= negative < high:
            for share in range(SHARES):
                start = share * on_negatives.shape[1] + at * rounded_up(width, WIDE_LANES)
                add_floats(problem.vector_gradients, negative * width, _ONE, on_negatives, start, width)


@kernel
def _multiply_and_weigh(by_row: Floats, by_column: Floats, on_negatives: Floats, threads: int, *fields: Any) -> None:
    _lay_out_negatives(by_row, by_column, _Problem(*fields))
    for share in prange(SHARES):
        first, stop = share_of(len(fields[0]), share, SHARES)
        _work_through(first, stop, by_row, by_column, on_negatives[share], _Problem(*fields))
    for thread in prange(threads):
        low, high = share_of(len(fields[1]), thread, threads)
        _add_gradients(low, high, on_negatives, _Problem(*fields))
