"""Neighbourhood routing on GPUs. One program holds one part of an entity's neighbours in registers for all rounds.

Tiles are padded with zeros to powers of two: [SLOTS, PADDED_K, SPAN] for [fanout, K, size].
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.gpu.tiles import BACKWARD_FLOATS_PER_WARP, FORWARD_FLOATS_PER_WARP, routing_tile, warps_for
from kg_dist.ops.reference import routing

_SHORTEST = tl.constexpr(routing.SHORTEST)


def route(
    embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float = 1.0
) -> Tensor:
    _, parts, components, size = embeddings.shape
    if not (lengths := routing_tile(neighbours.shape[1], components, size)):
        return routing.route(embeddings, seed_nodes, neighbours, iterations, weight, sharpness)
    slots, padded, span = lengths
    sizes = {"PARTS": parts, "K": components, "SIZE": size, "FANOUT": neighbours.shape[1], "ROUNDS": iterations}
    tile = {"SLOTS": slots, "PADDED_K": padded, "SPAN": span}
    inputs = (tensor.contiguous() for tensor in (embeddings, seed_nodes, neighbours))
    return _Routing.apply(*inputs, (float(weight), sharpness / size**0.5), sizes | tile)


class _Routing(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, factors: Any, sizes: Any
    ) -> Tensor:
        routed = embeddings.new_empty(len(seed_nodes), *embeddings.shape[1:])
        states = embeddings.new_empty(len(seed_nodes), sizes["PARTS"], sizes["ROUNDS"], *embeddings.shape[2:])
        ctx.save_for_backward(embeddings, seed_nodes, neighbours, states)
        ctx.grid, ctx.factors, ctx.sizes = (len(seed_nodes) * sizes["PARTS"],), factors, sizes
        ctx.floats = sizes["SLOTS"] * sizes["PADDED_K"] * sizes["SPAN"]
        warps = warps_for(ctx.floats, FORWARD_FLOATS_PER_WARP)
        route_forward[ctx.grid](embeddings, seed_nodes, neighbours, states, routed, *factors, **sizes, num_warps=warps)
        return routed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        saved = ctx.saved_tensors
        embedding_gradients = torch.zeros_like(saved[0])
        sizes = ctx.sizes | {"num_warps": warps_for(ctx.floats, BACKWARD_FLOATS_PER_WARP)}
        route_backward[ctx.grid](*saved, gradient.contiguous(), embedding_gradients, *ctx.factors, **sizes)
        return embedding_gradients, None, None, None, None


@triton.jit
def _cells(K: tl.constexpr, SIZE: tl.constexpr, PADDED_K: tl.constexpr, SPAN: tl.constexpr) -> tuple:
    """[PADDED_K, SPAN]: the offsets within one part of a row, and which of them are real."""
    component, column = tl.arange(0, PADDED_K)[:, None], tl.arange(0, SPAN)[None, :]
    return component * SIZE + column, (component < K) & (column < SIZE)


@triton.jit
def _starts(
    seed_nodes: tl.tensor, neighbours: tl.tensor, job: tl.tensor, PARTS: tl.constexpr, WIDTH: tl.constexpr,
    FANOUT: tl.constexpr, SLOTS: tl.constexpr,
) -> tuple:  # fmt: skip
    """Where this job's part starts in its own row and in its neighbours' [SLOTS, 1, 1], and which those are."""
    seed_node, part, slot = job // PARTS, job % PARTS, tl.arange(0, SLOTS)
    rows = tl.load(neighbours + seed_node * FANOUT + slot, mask=slot < FANOUT, other=-1)[:, None, None]
    return (tl.load(seed_nodes + seed_node) * PARTS + part) * WIDTH, (rows * PARTS + part) * WIDTH, rows >= 0


@triton.jit
def _unit(embeddings: tl.tensor) -> tuple:
    length = tl.maximum(tl.sqrt(tl.sum(embeddings * embeddings, axis=-1, keep_dims=True)), _SHORTEST)
    return embeddings * (1.0 / length), length


@triton.jit
def _undo_unit(gradient: tl.tensor, unit: tl.tensor, length: tl.tensor) -> tl.tensor:
    along = tl.where(length > _SHORTEST, tl.sum(gradient * unit, axis=-1, keep_dims=True), 0.0)
    return (gradient - along * unit) * (1.0 / length)


@triton.jit
def _routing_weights(
    state: tl.tensor, messages: tl.tensor, sharpness: tl.tensor, K: tl.constexpr, PADDED_K: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """[SLOTS, PADDED_K, 1]. Scores are at most `router.sharpness`, so their powers cannot overflow."""
    powers = tl.exp(tl.sum(state[None, :, :] * messages, axis=2, keep_dims=True) * sharpness)
    powers = tl.where(tl.arange(0, PADDED_K)[None, :, None] < K, powers, 0.0)
    return powers / tl.sum(powers, axis=1, keep_dims=True)


@triton.jit
def route_forward(
    embeddings: tl.tensor, seed_nodes: tl.tensor, neighbours: tl.tensor, states: tl.tensor, routed: tl.tensor,
    weight: tl.tensor, sharpness: tl.tensor, PARTS: tl.constexpr, K: tl.constexpr, SIZE: tl.constexpr,
    FANOUT: tl.constexpr, ROUNDS: tl.constexpr, SLOTS: tl.constexpr, PADDED_K: tl.constexpr, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """Fills `routed`, and `states` [seed_nodes, parts, T, K, size] with p before each round."""
    job = tl.program_id(0).to(tl.int64)
    cells, inside = _cells(K, SIZE, PADDED_K, SPAN)
    own_start, starts, real = _starts(seed_nodes, neighbours, job, PARTS, K * SIZE, FANOUT, SLOTS)
    own = _unit(tl.load(embeddings + own_start + cells, mask=inside, other=0.0))[0]
    messages = _unit(tl.load(embeddings + starts + cells[None, :, :], mask=real & inside[None, :, :], other=0.0))[0]
    state = own
    for step in range(ROUNDS):
        tl.store(states + (job * ROUNDS + step) * K * SIZE + cells, state, mask=inside)
        state = _unit(
            own + weight * tl.sum(_routing_weights(state, messages, sharpness, K, PADDED_K) * messages, axis=0)
        )[0]
    tl.store(routed + job * K * SIZE + cells, state, mask=inside)


@triton.jit
def route_backward(
    embeddings: tl.tensor, seed_nodes: tl.tensor, neighbours: tl.tensor, states: tl.tensor, gradient: tl.tensor,
    embedding_gradients: tl.tensor, weight: tl.tensor, sharpness: tl.tensor, PARTS: tl.constexpr, K: tl.constexpr,
    SIZE: tl.constexpr, FANOUT: tl.constexpr, ROUNDS: tl.constexpr, SLOTS: tl.constexpr, PADDED_K: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """Repeats each round from its stored state, last first, and adds to the zeroed `embedding_gradients`."""
    job = tl.program_id(0).to(tl.int64)
    cells, inside = _cells(K, SIZE, PADDED_K, SPAN)
    own_start, starts, real = _starts(seed_nodes, neighbours, job, PARTS, K * SIZE, FANOUT, SLOTS)
    sampled_cells, sampled = starts + cells[None, :, :], real & inside[None, :, :]
    own, own_length = _unit(tl.load(embeddings + own_start + cells, mask=inside, other=0.0))
    messages, lengths = _unit(tl.load(embeddings + sampled_cells, mask=sampled, other=0.0))

    on_state = tl.load(gradient + job * K * SIZE + cells, mask=inside, other=0.0)
    on_own, on_messages = tl.zeros_like(own), tl.zeros_like(messages)
    for back in range(ROUNDS):
        before = tl.load(states + (job * ROUNDS + ROUNDS - 1 - back) * K * SIZE + cells, mask=inside, other=0.0)
        routing_weights = _routing_weights(before, messages, sharpness, K, PADDED_K)
        after, length = _unit(own + weight * tl.sum(routing_weights * messages, axis=0))
        on_sum = _undo_unit(on_state, after, length)
        on_own += on_sum
        on_routing_weights = weight * tl.sum(on_sum[None, :, :] * messages, axis=2, keep_dims=True)
        on_scores = (
            routing_weights
            * (on_routing_weights - tl.sum(routing_weights * on_routing_weights, axis=1, keep_dims=True))
            * sharpness
        )
        on_messages += weight * routing_weights * on_sum[None, :, :] + on_scores * before[None, :, :]
        on_state = tl.sum(on_scores * messages, axis=0)

    on_row = _undo_unit(on_own + on_state, own, own_length)
    tl.atomic_add(embedding_gradients + own_start + cells, on_row, mask=inside, sem="relaxed")
    tl.atomic_add(
        embedding_gradients + sampled_cells, _undo_unit(on_messages, messages, lengths), mask=sampled, sem="relaxed"
    )
