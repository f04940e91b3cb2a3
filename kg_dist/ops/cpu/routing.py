"""The fused CPU routing kernel as a differentiable torch function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import floats, match_torch_threads, new_floats, positions_within, rounded_up
from kg_dist.ops.cpu.lanes import WIDE_LANES
from kg_dist.ops.cpu.routing_loops import Routing, run_routing

_STAGED_FLOATS_PER_THREAD = 2**16
_NOTHING = np.empty((0, 0), np.float32)


def route(
    embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float = 1.0
) -> Tensor:
    positions = positions_within(seed_nodes, len(embeddings)), positions_within(neighbours, len(embeddings), lowest=-1)
    factors = float(weight), sharpness / embeddings.shape[-1] ** 0.5
    return _FusedRouting.apply(embeddings, Routing(floats(embeddings), *positions, iterations, *factors))


class _FusedRouting(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, embeddings: Tensor, routing: Routing) -> Tensor:
        ctx.routing, routed = routing, new_floats(len(routing.seed_nodes), *embeddings.shape[1:])
        no_places = np.empty((1 + len(routed) * embeddings.shape[1], 0), np.int64)
        run_routing(routed, _NOTHING, no_places, _NOTHING, match_torch_threads(), *routing)
        return torch.from_numpy(routed)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        threads, (rows, parts, components, size) = match_torch_threads(), ctx.routing.embeddings.shape
        places = 1 + rounded_up(ctx.routing.neighbours.shape[1], WIDE_LANES)
        step = rounded_up((components - 1) * size + rounded_up(size, WIDE_LANES), WIDE_LANES)
        jobs = threads * max(1, _STAGED_FLOATS_PER_THREAD // (places * step))
        staged, targets = new_floats(jobs * places, step), np.empty((jobs, places), np.int64)
        sums = torch.zeros(rows * parts, components * size, dtype=torch.float32)
        run_routing(floats(gradient), staged, targets, sums.numpy(), threads, *ctx.routing)
        return sums.view(rows, parts, components, size), None
