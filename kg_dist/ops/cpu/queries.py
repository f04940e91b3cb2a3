"""From entity vectors to a bilinear scorer's query vectors in one pass, on CPUs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import (
    ROWS_AHEAD,
    Floats,
    Ids,
    add_row,
    clear,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
    prefetch_row,
    rounded_up,
    scratch,
    shard_kernel,
    shard_of,
)
from kg_dist.ops.cpu.dropout import Mask, add_masked
from kg_dist.ops.cpu.lanes import WIDE_LANES
from kg_dist.ops.cpu.multiplication import add_product, as_arrays
from kg_dist.ops.reference.dropout import draw_mask
from kg_dist.ops.reference.queries import QueryRecipe


class _Inputs(NamedTuple):
    vectors: Floats
    relations: Floats
    biases: Floats
    """Without rows, if there are none."""
    anchors: Ids
    relation_ids: Ids
    parts: Ids
    factors: Floats
    scale: np.float32
    key: np.uint32
    threshold: np.uint32
    kept: np.float32
    """The factor on what dropout keeps, times the scale."""


def bilinear_queries(vectors: Tensor, relations: Tensor, biases: Tensor | None, recipe: QueryRecipe) -> Tensor:
    biases = relations.new_empty(0, relations.shape[1]) if biases is None else biases
    inputs = _Inputs(
        floats(vectors), floats(relations), floats(biases), positions_within(recipe.anchors, len(vectors)),
        positions_within(recipe.relation_ids, len(relations)), *as_arrays(recipe.rule), np.float32(recipe.scale),
        *draw_mask(recipe.dropout), np.float32(recipe.scale / (1 - recipe.dropout)),
    )  # fmt: skip
    return _Queries.apply(vectors, relations, biases, inputs)


class _Queries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, relations: Tensor, biases: Tensor, inputs: _Inputs) -> Tensor:
        ctx.inputs, queries = inputs, new_floats(len(inputs.anchors), vectors.shape[1])
        _forward(queries, match_torch_threads(), *inputs)
        return torch.from_numpy(queries)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sums = [new_floats(*table.shape) for table in ctx.inputs[:3]]
        _backward(floats(gradient), *sums, match_torch_threads(), *ctx.inputs)
        return *map(torch.from_numpy, sums), None


@helper
def _mask(inputs: _Inputs, query: int) -> Mask:
    return query * inputs.vectors.shape[1], inputs.key, inputs.threshold, inputs.kept


@shard_kernel
def _forward_shard(inputs: _Inputs, first: int, stop: int, queries: Floats) -> None:
    width = queries.shape[1]
    relation = scratch(rounded_up(width, WIDE_LANES))
    for query in range(first, stop):
        prefetch_row(inputs.vectors, inputs.anchors[min(query + ROWS_AHEAD, stop - 1)])
        asked, anchor = inputs.relation_ids[query], inputs.anchors[query]
        add_masked(relation, 0, inputs.relations, asked * width, width, _mask(inputs, query), False)
        clear(queries, query * width, (query + 1) * width)
        add_product(
            queries,
            query * width,
            inputs.vectors,
            anchor * width,
            relation,
            0,
            width,
            inputs.parts,
            inputs.factors,
            (0, 1, 2),
        )
        if len(inputs.biases):
            add_row(queries, query, inputs.scale, inputs.biases, asked)


@kernel
def _forward(queries: Floats, threads: int, *fields: Any) -> None:
    for thread in prange(threads):
        first, stop = shard_of(len(queries), thread, threads)
        _forward_shard(_Inputs(*fields), first, stop, queries)


@shard_kernel
def _backward_shard(
    inputs: _Inputs,
    thread: int,
    threads: int,
    upstream: Floats,
    on_vectors: Floats,
    on_relations: Floats,
    on_biases: Floats,
) -> None:
    """A thread takes a range of the vectors, and one of the relation ids."""
    width, parts, factors = upstream.shape[1], inputs.parts, inputs.factors
    (low, high), (first, stop) = (
        shard_of(len(on_vectors), thread, threads),
        shard_of(len(on_relations), thread, threads),
    )
    clear(on_vectors, low * width, high * width)
    clear(on_relations, first * width, stop * width)
    if len(on_biases):
        clear(on_biases, first * width, stop * width)
    row = scratch(rounded_up(width, WIDE_LANES))
    for query in range(len(upstream)):
        coming = min(query + ROWS_AHEAD, len(upstream) - 1)
        if low <= inputs.anchors[coming] < high:
            prefetch_row(upstream, coming)
            prefetch_row(on_vectors, inputs.anchors[coming])
        if first <= inputs.relation_ids[coming] < stop:
            prefetch_row(upstream, coming)
            prefetch_row(inputs.vectors, inputs.anchors[coming])
        asked, anchor, at = inputs.relation_ids[query], inputs.anchors[query], query * width
        if low <= anchor < high:
            add_masked(row, 0, inputs.relations, asked * width, width, _mask(inputs, query), False)
            add_product(on_vectors, anchor * width, upstream, at, row, 0, width, parts, factors, (1, 0, 2))
        if first <= asked < stop:
            clear(row, 0, width)
            add_product(row, 0, inputs.vectors, anchor * width, upstream, at, width, parts, factors, (2, 1, 0))
            add_masked(on_relations, asked * width, row, 0, width, _mask(inputs, query), True)
            if len(on_biases):
                add_row(on_biases, asked, inputs.scale, upstream, query)


@kernel
def _backward(
    upstream: Floats, on_vectors: Floats, on_relations: Floats, on_biases: Floats, threads: int, *fields: Any
) -> None:
    for thread in prange(threads):
        _backward_shard(_Inputs(*fields), np.int64(thread), threads, upstream, on_vectors, on_relations, on_biases)
