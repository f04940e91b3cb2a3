import math

import numpy as np
import pytest
import torch
from formulas import routed_by_loops
from hypothesis import example, given
from hypothesis import strategies as st

from kg_dist.ops.cpu.routing import route as fused_route
from kg_dist.ops.reference.routing import route

BOTH = pytest.mark.parametrize("routing", [route, fused_route])


def values_and_gradients(routing, parts, *arguments):
    parts = parts.clone().requires_grad_()
    routed = routing(parts, *arguments)
    upstream = torch.randn(routed.shape, generator=torch.Generator().manual_seed(1)).to(routed.dtype)
    return routed.detach(), torch.autograd.grad(routed, parts, upstream)[0]


@BOTH
def test_one_round_matches_a_worked_example(routing):
    parts = torch.tensor([[[[2.0, 0], [0, 3]]], [[[5, 0], [4, 0]]]])
    # The scores are 1/sqrt(2) and 0, so the second component gets 1 / (1 + e^0.7071) = 0.33024 of the neighbour.
    second = [0.33024 / math.hypot(0.33024, 1), 1 / math.hypot(0.33024, 1)]
    routed = routing(parts, torch.tensor([0]), torch.tensor([[1]]), 1, 1.0)
    assert routed.flatten().tolist() == pytest.approx([1, 0, *second], abs=1e-5)


@BOTH
@pytest.mark.parametrize("factors", [(1.0, 1.0), (0.25, 1.0), (1.0, 0.0), (1.0, 40.0)])
def test_each_table_follows_the_papers_equations_and_padding_adds_nothing(routing, factors):
    parts = np.random.default_rng(0).normal(size=(6, 2, 3, 5))
    neighbours = [[1, 2, 5, -1], [-1, -1, -1, -1], [0, -1, 3, -1]]
    routed = routing(torch.tensor(parts).float(), torch.tensor([0, 4, 2]), torch.tensor(neighbours), 3, *factors)
    for result, seed_node, row in zip(routed, [0, 4, 2], neighbours, strict=True):
        for table in range(2):
            expected = routed_by_loops(parts[seed_node, table], [parts[i, table] for i in row if i >= 0], 3, *factors)
            np.testing.assert_allclose(result[table], expected, atol=1e-5)


@given(
    shape=st.tuples(st.integers(1, 30), st.sampled_from([1, 2, 4]), st.integers(1, 10), st.integers(2, 40)),
    seed_nodes=st.integers(0, 12),
    places=st.integers(1, 20),
    iterations=st.integers(1, 10),
    weight=st.sampled_from([0.0, 0.25, 1.0]),
)
@example(shape=(300, 1, 4, 25), seed_nodes=100, places=16, iterations=3, weight=1.0)
@example(shape=(9, 1, 4, 1), seed_nodes=5, places=2, iterations=3, weight=0.25)
def test_the_kernel_equals_the_formula_in_values_and_gradients(shape, seed_nodes, places, iterations, weight):
    random = torch.Generator().manual_seed(0)
    parts = torch.randn(shape, generator=random)
    own = torch.randint(shape[0], (seed_nodes,), generator=random)
    neighbours = torch.randint(-shape[0] // 2, shape[0], (seed_nodes, places), generator=random).clamp(min=-1)
    fused = values_and_gradients(fused_route, parts, own, neighbours, iterations, weight)
    exact = values_and_gradients(route, parts.double(), own, neighbours, iterations, weight)
    torch.testing.assert_close(fused, exact, rtol=1e-4, atol=2e-5, check_dtype=False)


def test_a_zero_part_stays_zero_in_both():
    parts = torch.randn(4, 1, 2, 3, generator=torch.Generator().manual_seed(0))
    parts[:2, 0, 0] = 0
    arguments = (parts, torch.tensor([0, 2]), torch.tensor([[1, -1], [1, 3]]), 1, 1.0)
    fused, eager = (values_and_gradients(routing, *arguments) for routing in (fused_route, route))
    assert fused[0][0, 0, 0].tolist() == [0, 0, 0]
    torch.testing.assert_close(fused, eager, rtol=1e-4, atol=1e-5)


def test_the_number_of_threads_changes_no_bit():
    random = torch.Generator().manual_seed(0)
    parts, neighbours = torch.randn(50, 2, 4, 9, generator=random), torch.randint(-1, 50, (50, 16), generator=random)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(values_and_gradients(fused_route, parts, torch.arange(50), neighbours, 3, 1.0))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(("centre", "neighbour"), [(3, 0), (-1, 0), (0, 3), (0, -2)])
def test_the_kernel_refuses_positions_outside_its_rows(centre, neighbour):
    with pytest.raises(IndexError):
        fused_route(torch.ones(3, 1, 2, 2), torch.tensor([centre]), torch.tensor([[neighbour]]), 1, 1.0)
