"""Times the fused CPU routing kernel against the eager formula, forward plus backward, in alternating turns.

The sizes are those of a default step on FB15k-237. Usage: python benchmarks/routing.py
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from kg_dist.kernels.routing import fused_route
from kg_dist.models.routing import route

ROWS, CENTRES, NEIGHBOURS, COMPONENTS, DIM, ITERATIONS = 10_000, 2_000, 16, 4, 100, 3
TURNS = 15


def main() -> None:
    torch.manual_seed(0)
    parts = torch.randn(ROWS, 1, COMPONENTS, DIM // COMPONENTS, requires_grad=True)
    centres, neighbours = torch.randperm(ROWS)[:CENTRES], torch.randint(ROWS, (CENTRES, NEIGHBOURS))
    gradient = torch.randn(CENTRES, *parts.shape[1:])

    def seconds(routing: Callable[..., Tensor]) -> float:
        started = time.perf_counter()
        torch.autograd.grad(routing(parts, centres, neighbours, ITERATIONS, 1.0), parts, gradient)
        return time.perf_counter() - started

    seconds(fused_route)  # The first call compiles.
    ratios = [seconds(route) / seconds(fused_route) for _ in range(TURNS)]
    print(
        f"The kernel runs at {statistics.median(ratios):.1f} times the eager formula's speed "
        f"({min(ratios):.1f} to {max(ratios):.1f} over {TURNS} turns, {torch.get_num_threads()} threads)."
    )


if __name__ == "__main__":
    main()
