"""The sampled softmax and its gradient on CPUs.

In float32, a few queries at a time go through all three matrix products, so that their scores never leave the cache.
In bfloat16 the products are torch's, and only what lies between them is done here.
"""

from functools import partial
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
    ROWS_AHEAD,
    SHARDS,
    Floats,
    Ids,
    add_floats,
    add_row,
    clear,
    copy_floats,
    exp,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
    prefetch_row,
    rounded_up,
    row_product,
    scratch,
    shard_kernel,
    shard_of,
)
from kg_dist.ops.cpu.lanes import WIDE_LANES, item, load_wide, splat_wide, store
from kg_dist.ops.fused_softmax import Sums, fused_softmax, sums_by_products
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
    is_exact = candidates.precision == torch.float32
    return fused_softmax(
        _sums_in_one_kernel if is_exact else partial(sums_by_products, _weigh_scores), queries, vectors, candidates
    )


def _sums_in_one_kernel(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Sums:
    sums = Sums(queries.new_empty(len(queries)), torch.empty_like(queries), torch.empty_like(vectors))
    problem, width = _problem(queries, vectors, candidates, sums), queries.shape[1]
    padded, span = len(problem.corrections), rounded_up(width, WIDE_LANES)
    negatives = new_floats(padded * span), new_floats(width * (padded + WIDE_LANES))
    on_negatives = new_floats(SHARDS, rounded_up(width, ROWS) * (padded + WIDE_LANES))
    _multiply_and_weigh(*negatives, on_negatives, match_torch_threads(), *problem)
    return sums


def _weigh_scores(
    scores: Tensor, queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates, sums: Sums
) -> Tensor:
    exact = scores.float()
    _weigh_all(floats(exact), match_torch_threads(), *_problem(queries, vectors, candidates, sums))
    return exact.to(scores.dtype)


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
def _weigh(scores: Floats, start: int, query: int, problem: _Problem) -> np.float32:
    """Takes one query's scores, from `start` on in a flat array. Times the result, they are then their gradients."""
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
            cell = np.uint64(start + column)
            scores[cell] = -np.inf if left_out[query, 1 + column] else scores[cell]

    top = max(right, own, _correct(scores, start, problem.corrections))
    right_power, own_power = np.exp(right - top), np.exp(own - top)
    wrong = _powers(scores, start, stop, top) + own_power
    inverse_total = _ONE / (wrong + right_power)
    factor = inverse_total * problem.weights[query]
    problem.losses[query] = (top - right - np.log(inverse_total)) * problem.weights[query]
    problem.upstream[query, 0], problem.upstream[query, 1] = -wrong * factor, own_power * factor
    clear(problem.query_gradients, query * queries.shape[1], (query + 1) * queries.shape[1])
    add_row(problem.query_gradients, query, -wrong * factor, vectors, answer)
    add_row(problem.query_gradients, query, own_power * factor, vectors, anchor)
    return factor


@shard_kernel
def _add_certain_gradients(low: int, high: int, problem: _Problem) -> None:
    """Starts a range of the vectors' gradients, with what the answers and the anchors get."""
    clear(problem.vector_gradients, low * problem.vectors.shape[1], high * problem.vectors.shape[1])
    for query in range(len(problem.queries)):
        prefetch_row(problem.queries, query + ROWS_AHEAD)
        for kind, target in enumerate((problem.answers[query], problem.anchors[query])):
            if low <= target < high:
                add_row(problem.vector_gradients, target, problem.upstream[query, kind], problem.queries, query)


@kernel
def _weigh_all(scores: Floats, threads: int, *fields: Any) -> None:
    for query in prange(len(scores)):
        factor = _weigh(scores[query], 0, np.int64(query), _Problem(*fields))
        for column in range(scores.shape[1]):
            scores[query, column] *= factor
    for thread in prange(threads):
        low, high = shard_of(len(fields[1]), thread, threads)
        _add_certain_gradients(low, high, _Problem(*fields))


@shard_kernel
def _lay_out_negatives(by_row: Floats, by_column: Floats, problem: _Problem) -> None:
    """by_row: [padded negatives, span]; by_column: [width, step]. Both are flat, and padded with zeros."""
    width, padded = problem.vectors.shape[1], len(problem.corrections)
    span, step = rounded_up(width, WIDE_LANES), _step(problem)
    clear(by_row, len(problem.negatives) * span, len(by_row))
    for at, negative in enumerate(problem.negatives):
        copy_floats(by_row, at * span, problem.vectors, negative * width, width)
    for first in range(0, padded, WIDE_LANES):
        for j in range(width):
            for lane in range(WIDE_LANES):
                by_column[np.uint64(j * step + first + lane)] = item(by_row, (first + lane) * span + j)


@helper
def _step(problem: _Problem) -> int:
    """From one row of negatives to the next. At a power of two, the rows would push each other out of the cache."""
    return len(problem.corrections) + WIDE_LANES


@shard_kernel
def _work_through(
    first: int, stop: int, by_row: Floats, by_column: Floats, on_negatives: Floats, problem: _Problem
) -> None:
    """Takes a range of the queries. Fills on_negatives, which is laid out like `by_column`."""
    width, padded, step = problem.vectors.shape[1], len(problem.corrections), _step(problem)
    span, factors = rounded_up(width, WIDE_LANES), scratch(_QUERIES_AT_ONCE)
    scores, on_queries = scratch(_QUERIES_AT_ONCE * step), scratch(_QUERIES_AT_ONCE * span)
    asking = scratch(_QUERIES_AT_ONCE * span + ROWS)  # Its transpose is read in whole blocks of rows.
    all_scores = (scores, 0, step, 1)
    if first == stop:
        clear(on_negatives, 0, len(on_negatives))
    for start in range(first, stop, _QUERIES_AT_ONCE):
        count = min(_QUERIES_AT_ONCE, stop - start)
        for row in range(count):
            copy_floats(asking, row * span, problem.queries, (start + row) * width, width)
        multiply_matrices(all_scores, (asking, 0, span, 1), (by_column, 0, step, 1), count, width, padded, False)
        for row in range(count):
            coming = min(start + row + 1, stop - 1)
            prefetch_row(problem.vectors, problem.answers[coming])
            prefetch_row(problem.vectors, problem.anchors[coming])
            prefetch_row(problem.query_gradients, coming)
            factors[row] = _weigh(scores, row * step, start + row, problem)
            for at in range(row * span, (row + 1) * span, WIDE_LANES):
                store(asking, at, load_wide(asking, at) * splat_wide(factors[row]))
        multiply_matrices((on_queries, 0, span, 1), all_scores, (by_row, 0, span, 1), count, padded, span, False)
        multiply_matrices(
            (on_negatives, 0, step, 1), (asking, 0, 1, span), all_scores, width, count, padded, start > first
        )
        for row in range(count):
            add_floats(problem.query_gradients, (start + row) * width, factors[row], on_queries, row * span, width)


@shard_kernel
def _add_up_shards(low: int, high: int, on_negatives: Floats, by_row: Floats, problem: _Problem) -> None:
    """For a range of the negatives, counted in vectors. The sums take the place of the negatives themselves."""
    width, step = problem.vectors.shape[1], _step(problem)
    span, sums = rounded_up(width, WIDE_LANES), scratch(len(problem.corrections))
    first, stop = low * WIDE_LANES, high * WIDE_LANES
    for j in range(width):
        for at in range(first, stop, WIDE_LANES):
            total = splat_wide(0.0)
            for shard in range(SHARDS):
                total = total + load_wide(on_negatives, shard * on_negatives.shape[1] + j * step + at)
            store(sums, at, total)
        for at in range(first, stop):
            by_row[np.uint64(at * span + j)] = item(sums, at)


@shard_kernel
def _add_gradients(low: int, high: int, on_negatives: Floats, problem: _Problem) -> None:
    """For a range of the vectors."""
    _add_certain_gradients(low, high, problem)
    width = problem.vectors.shape[1]
    for at, negative in enumerate(problem.negatives):
        if low <= negative < high:
            add_floats(
                problem.vector_gradients,
                negative * width,
                _ONE,
                on_negatives,
                at * rounded_up(width, WIDE_LANES),
                width,
            )


@kernel
def _multiply_and_weigh(by_row: Floats, by_column: Floats, on_negatives: Floats, threads: int, *fields: Any) -> None:
    problem = _Problem(*fields)
    queries, vectors, columns = len(problem.queries), len(problem.vectors), len(problem.corrections) // WIDE_LANES
    _lay_out_negatives(by_row, by_column, problem)
    for shard in prange(SHARDS):
        first, stop = shard_of(queries, shard, SHARDS)
        _work_through(first, stop, by_row, by_column, on_negatives[shard], _Problem(*fields))
    for thread in prange(threads):
        low, high = shard_of(columns, thread, threads)
        _add_up_shards(low, high, on_negatives, by_row, _Problem(*fields))
    for thread in prange(threads):
        low, high = shard_of(vectors, thread, threads)
        _add_gradients(low, high, by_row, _Problem(*fields))
