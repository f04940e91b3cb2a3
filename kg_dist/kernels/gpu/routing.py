"""Neighbourhood routing on GPUs. One program holds one table of an entity's neighbours in registers for all rounds.

Tiles are padded with zeros to powers of two: [SLOTS, PARTS, SPAN] for [places, K, size].
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.models import routing

_SHORTEST = tl.constexpr(routing.SHORTEST)
_FLOATS_PER_WARP, _MOST_WARPS = 512, 16
_LARGEST_TILE = 4 * _FLOATS_PER_WARP * _MOST_WARPS


def route(
    parts: Tensor, centres: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float = 1.0
) -> Tensor:
    _, tables, components, size = parts.shape
    slots, padded, span = map(triton.next_power_of_2, (max(1, neighbours.shape[1]), components, size))
    if slots * padded * span > _LARGEST_TILE:  # It would not stay in registers.
        return routing.route(parts, centres, neighbours, iterations, weight, sharpness)
    sizes = {"TABLES": tables, "K": components, "SIZE": size, "PLACES": neighbours.shape[1], "ROUNDS": iterations}
    tile = {"SLOTS": slots, "PARTS": padded, "SPAN": span}
    warps = min(max(1, slots * padded * span // _FLOATS_PER_WARP), _MOST_WARPS)
    inputs = (tensor.contiguous() for tensor in (parts, centres, neighbours))
    return _Routing.apply(*inputs, (float(weight), sharpness / size**0.5), sizes | tile | {"num_warps": warps})


class _Routing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Tensor, centres: Tensor, neighbours: Tensor, factors: Any, sizes: Any) -> Tensor:
        routed = parts.new_empty(len(centres), *parts.shape[1:])
        states = parts.new_empty(len(centres), sizes["TABLES"], sizes["ROUNDS"], *parts.shape[2:])
        ctx.save_for_backward(parts, centres, neighbours, states)
        ctx.grid, ctx.factors, ctx.sizes = (len(centres) * sizes["TABLES"],), factors, sizes
        route_forward[ctx.grid](parts, centres, neighbours, states, routed, *ctx.factors, **sizes)
        return routed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        saved = ctx.saved_tensors
        part_gradients = torch.zeros_like(saved[0])
        route_backward[ctx.grid](*saved, gradient.contiguous(), part_gradients, *ctx.factors, **ctx.sizes)
        return part_gradients, None, None, None, None


@triton.jit
def _cells(K: tl.constexpr, SIZE: tl.constexpr, PARTS: tl.constexpr, SPAN: tl.constexpr) -> tuple:
    """[PARTS, SPAN]: the offsets within one table of a row, and which of them are real."""
    part, place = tl.arange(0, PARTS)[:, None], tl.arange(0, SPAN)[None, :]
    return part * SIZE + place, (part < K) & (place < SIZE)


@triton.jit
def _starts(
    centres: tl.tensor, neighbours: tl.tensor, job: tl.tensor, TABLES: tl.constexpr, WIDTH: tl.constexpr,
    PLACES: tl.constexpr, SLOTS: tl.constexpr,
) -> tuple:  # fmt: skip
    """Where this job's table starts in its own row and in its neighbours' [SLOTS, 1, 1], and which those are."""
    centre, table, slot = job // TABLES, job % TABLES, tl.arange(0, SLOTS)
    rows = tl.load(neighbours + centre * PLACES + slot, mask=slot < PLACES, other=-1)[:, None, None]
    return (tl.load(centres + centre) * TABLES + table) * WIDTH, (rows * TABLES + table) * WIDTH, rows >= 0


@triton.jit
def _unit(parts: tl.tensor) -> tuple:
    length = tl.maximum(tl.sqrt(tl.sum(parts * parts, axis=-1, keep_dims=True)), _SHORTEST)
    return parts * (1.0 / length), length


@triton.jit
def _undo_unit(gradient: tl.tensor, unit: tl.tensor, length: tl.tensor) -> tl.tensor:
    along = tl.where(length > _SHORTEST, tl.sum(gradient * unit, axis=-1, keep_dims=True), 0.0)
    return (gradient - along * unit) * (1.0 / length)


@triton.jit
def _shares(
    state: tl.tensor, messages: tl.tensor, sharpness: tl.tensor, K: tl.constexpr, PARTS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """[SLOTS, PARTS, 1]. Scores are at most `router.sharpness`, so their powers cannot overflow."""
    powers = tl.exp(tl.sum(state[None, :, :] * messages, axis=2, keep_dims=True) * sharpness)
    powers = tl.where(tl.arange(0, PARTS)[None, :, None] < K, powers, 0.0)
    return powers / tl.sum(powers, axis=1, keep_dims=True)


@triton.jit
def route_forward(
    parts: tl.tensor, centres: tl.tensor, neighbours: tl.tensor, states: tl.tensor, routed: tl.tensor,
    weight: tl.tensor, sharpness: tl.tensor, TABLES: tl.constexpr, K: tl.constexpr, SIZE: tl.constexpr,
    PLACES: tl.constexpr, ROUNDS: tl.constexpr, SLOTS: tl.constexpr, PARTS: tl.constexpr, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """Fills `routed`, and `states` [centres, tables, T, K, size] with p before each round."""
    job = tl.program_id(0).to(tl.int64)
    cells, inside = _cells(K, SIZE, PARTS, SPAN)
    own_start, starts, real = _starts(centres, neighbours, job, TABLES, K * SIZE, PLACES, SLOTS)
    own = _unit(tl.load(parts + own_start + cells, mask=inside, other=0.0))[0]
    messages = _unit(tl.load(parts + starts + cells[None, :, :], mask=real & inside[None, :, :], other=0.0))[0]
    state = own
    for step in range(ROUNDS):
        tl.store(states + (job * ROUNDS + step) * K * SIZE + cells, state, mask=inside)
        state = _unit(own + weight * tl.sum(_shares(state, messages, sharpness, K, PARTS) * messages, axis=0))[0]
    tl.store(routed + job * K * SIZE + cells, state, mask=inside)


@triton.jit
def route_backward(
    parts: tl.tensor, centres: tl.tensor, neighbours: tl.tensor, states: tl.tensor, gradient: tl.tensor,
    part_gradients: tl.tensor, weight: tl.tensor, sharpness: tl.tensor, TABLES: tl.constexpr, K: tl.constexpr,
    SIZE: tl.constexpr, PLACES: tl.constexpr, ROUNDS: tl.constexpr, SLOTS: tl.constexpr, PARTS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """Repeats each round from its stored state, last first, and adds to the zeroed `part_gradients`."""
    job = tl.program_id(0).to(tl.int64)
    cells, inside = _cells(K, SIZE, PARTS, SPAN)
    own_start, starts, real = _starts(centres, neighbours, job, TABLES, K * SIZE, PLACES, SLOTS)
    heard_cells, heard = starts + cells[None, :, :], real & inside[None, :, :]
    own, own_length = _unit(tl.load(parts + own_start + cells, mask=inside, other=0.0))
    messages, lengths = _unit(tl.load(parts + heard_cells, mask=heard, other=0.0))

    on_state = tl.load(gradient + job * K * SIZE + cells, mask=inside, other=0.0)
    on_own, on_messages = tl.zeros_like(own), tl.zeros_like(messages)
    for back in range(ROUNDS):
        before = tl.load(states + (job * ROUNDS + ROUNDS - 1 - back) * K * SIZE + cells, mask=inside, other=0.0)
        shares = _shares(before, messages, sharpness, K, PARTS)
        after, length = _unit(own + weight * tl.sum(shares * messages, axis=0))
        on_sum = _undo_unit(on_state, after, length)
        on_own += on_sum
        on_shares = weight * tl.sum(on_sum[None, :, :] * messages, axis=2, keep_dims=True)
        on_scores = shares * (on_shares - tl.sum(shares * on_shares, axis=1, keep_dims=True)) * sharpness
        on_messages += weight * shares * on_sum[None, :, :] + on_scores * before[None, :, :]
        on_state = tl.sum(on_scores * messages, axis=0)

    on_row = _undo_unit(on_own + on_state, own, own_length)
    tl.atomic_add(part_gradients + own_start + cells, on_row, mask=inside, sem="relaxed")
    tl.atomic_add(part_gradients + heard_cells, _undo_unit(on_messages, messages, lengths), mask=heard, sem="relaxed")
