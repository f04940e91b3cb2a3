"""The fused CPU routing kernel as a differentiable torch function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu import routing_loops
from kg_dist.ops.cpu.compiling import floats, match_torch_threads, new_floats, positions_within, rounded_up
from kg_dist.ops.cpu.lanes import LANES


def route(
    embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float = 1.0
) -> Tensor:
    return _FusedRouting.apply(
        embeddings, seed_nodes, neighbours, iterations, (float(weight), sharpness / embeddings.shape[-1] ** 0.5)
    )


class _FusedRouting(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, rounds: int, factors: Any
    ) -> Tensor:
        match_torch_threads()
        rows, parts, components, size = embeddings.shape
        span, slots = rounded_up(size, LANES), rounded_up(neighbours.shape[1], LANES)
        units, row_lengths = new_floats(rows + 1, parts, components, span), new_floats(rows * parts * components)
        routing_loops.unit_components(floats(embeddings).reshape(-1, size), units, row_lengths)

        padded = np.full((len(seed_nodes), slots), rows, dtype=np.int64)
        sampled = positions_within(neighbours, rows, lowest=-1)
        np.copyto(padded[:, : sampled.shape[1]], sampled, where=sampled >= 0)
        own, starts = positions_within(seed_nodes, rows) * units[0].size, padded.reshape(-1) * units[0].size
        states = new_floats(len(seed_nodes), parts, rounds + 1, components, span)
        weights = new_floats(len(seed_nodes), parts, rounds, components, slots)
        lengths = new_floats(len(seed_nodes), parts, rounds, components)
        routing_loops.route_forward(units, own, starts, *factors, states, weights, lengths)

        ctx.trace = (units, row_lengths, own, starts, factors, states, weights, lengths)
        return torch.from_numpy(states)[:, :, -1, :, :size].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        threads = match_torch_threads()
        units, row_lengths, own, starts, factors, states, weights, lengths = ctx.trace
        size = gradient.shape[-1]
        state_gradients, score_gradients = new_floats(*states.shape), new_floats(*weights.shape)
        state_gradients[:, :, -1, :, :size] = gradient.numpy()
        state_gradients[:, :, -1, :, size:] = 0
        routing_loops.route_backward(
            units, starts, *factors, states, weights, lengths, state_gradients, score_gradients
        )
        unit_gradients = torch.zeros(units.shape, dtype=torch.float32).numpy()
        routing_loops.collect_gradients(
            units, own, starts, states, weights, state_gradients, score_gradients, threads, unit_gradients
        )
        embedding_gradients = new_floats(len(row_lengths), size)
        routing_loops.unit_components_backward(units, row_lengths, unit_gradients, embedding_gradients)
        return torch.from_numpy(embedding_gradients).view(len(units) - 1, *gradient.shape[1:]), None, None, None, None
