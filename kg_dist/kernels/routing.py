"""The fused CPU routing kernel as a differentiable torch function."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.kernels import routing_cpu
from kg_dist.kernels.lanes import LANES


def fused_route(parts: Tensor, centres: Tensor, neighbours: Tensor, iterations: int, weight: float) -> Tensor:
    """`models.routing.route` for float32 on the CPU: the same arguments, values and gradients."""
    if parts.dtype != torch.float32:
        raise TypeError(f"the fused kernel takes float32, not {parts.dtype}")
    # The kernel reads raw memory, so a wrong position must stop here.
    for positions, lowest in ((centres, 0), (neighbours, -1)):
        if positions.numel() and not (lowest <= positions.min() and positions.max() < len(parts)):
            raise IndexError("a centre or neighbour lies outside the rows given")
    return _FusedRouting.apply(parts, centres, neighbours, iterations, float(weight))


def _whole_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


def _floats(*shape: int) -> routing_cpu.Floats:
    # torch aligns to cache lines; NumPy does not.
    return torch.empty(shape, dtype=torch.float32).numpy()


def _match_torch_threads() -> int:
    torch_threads = torch.get_num_threads()
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # The two may share one OpenMP runtime, whose thread count Numba resets when it starts.
    if torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    return threads


class _FusedRouting(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: Tensor, centres: Tensor, neighbours: Tensor, rounds: int, weight: float) -> Tensor:
        _match_torch_threads()
        rows, tables, components, size = parts.shape
        span, slots = _whole_vectors(size), _whole_vectors(neighbours.shape[1])
        units, row_lengths = _floats(rows + 1, tables, components, span), _floats(rows * tables * components)
        routing_cpu.unit_parts(parts.detach().contiguous().view(-1, size).numpy(), units, row_lengths)

        places = np.full((len(centres), slots), rows, dtype=np.int64)
        places[:, : neighbours.shape[1]] = torch.where(neighbours < 0, rows, neighbours).numpy()
        own, starts = centres.long().numpy() * units[0].size, places.reshape(-1) * units[0].size
        states = _floats(len(centres), tables, rounds + 1, components, span)
        weights = _floats(len(centres), tables, rounds, components, slots)
        lengths = _floats(len(centres), tables, rounds, components)
        routing_cpu.route_forward(units, own, starts, weight, size**-0.5, states, weights, lengths)

        ctx.trace = (units, row_lengths, own, starts, weight, states, weights, lengths)
        return torch.from_numpy(states)[:, :, -1, :, :size].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        threads = _match_torch_threads()
        units, row_lengths, own, starts, weight, states, weights, lengths = ctx.trace
        size = gradient.shape[-1]
        state_gradients, score_gradients = _floats(*states.shape), _floats(*weights.shape)
        state_gradients[:, :, -1, :, :size] = gradient.numpy()
        state_gradients[:, :, -1, :, size:] = 0
        routing_cpu.route_backward(
            units, starts, weight, size**-0.5, states, weights, lengths, state_gradients, score_gradients
        )
        unit_gradients = torch.zeros(units.shape, dtype=torch.float32).numpy()
        routing_cpu.collect_gradients(
            units, own, starts, states, weights, state_gradients, score_gradients, threads, unit_gradients
        )
        part_gradients = _floats(len(row_lengths), size)
        routing_cpu.unit_parts_backward(units, row_lengths, unit_gradients, part_gradients)
        return torch.from_numpy(part_gradients).view(len(units) - 1, *gradient.shape[1:]), None, None, None, None
