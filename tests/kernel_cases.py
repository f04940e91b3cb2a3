"""Sizes for the kernels, and the comparison that each device's must pass.

Triton and Numba read their settings once, on import, so other modes run this file as a process of its own.
"""

import sys

import torch

from kg_dist.config import defaults
from kg_dist.config.parsing import build_config
from kg_dist.ops.catalogue import EAGER, cpu_kernels, gpu_kernels
from kg_dist.ops.checks import difference
from kg_dist.ops.reference.multiplication import HAMILTON
from kg_dist.ops.reference.projection import NonZeros
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates

CASES = {
    "default": {},
    "odd": {"model.dim": 21, "router.components": 3, "router.neighbours": 5, "router.iterations": 2}
    | {"model.scorer": "complex", "router.neighbour_weight": 0.25, "train.negatives": 13, "train.own_negative": False}
    | {"train.corruption": "unif", "router.sharpness": 12, "train.filtered_negatives": True},
    "weights and masks": {"model.dim": 8, "input.weight": 3, "train.typed_negatives": 0.5, "train.negatives": 21},
    "least": {"model.dim": 1, "router.components": 1, "router.neighbours": 1, "router.iterations": 1}
    | {"train.negatives": 1, "train.optimiser": "sgd"},
    "many negatives": {"model.dim": 8, "model.scorer": "quate", "router.neighbours": 40, "train.negatives": 2100},
}


def config_of(options):
    return defaults.for_training(build_config(options), 10_000, 200_000)


def assert_equal_to_eager(kernels, options, device="cpu"):
    errors = {name: difference(kernels, name, config_of(options), torch.device(device)) for name in kernels._fields}
    assert all(error < 2e-5 for error in errors.values()), (options, errors)


def assert_nothing_to_do_is_fine(kernels, device="cpu"):
    """As for a worker whose share of a batch is empty."""
    with torch.device(device):
        none, ids = torch.zeros(0, 4, requires_grad=True), torch.zeros(0, dtype=torch.int64)
        rows = torch.ones(3, 4, requires_grad=True)
        identity = NonZeros(torch.ones(4), torch.arange(0, 16, 5, dtype=torch.int32), torch.tensor([0, 4]))
        results = [
            kernels.route(rows.view(3, 1, 2, 2), ids, ids.view(0, 2), 2, 1.0),
            kernels.sampled_softmax(
                none, rows, SoftmaxCandidates(ids, ids, torch.tensor([2, 0]), torch.zeros(2), True)
            ),
            kernels.project(none.view(0, 1, 4), identity, ids),
            kernels.l1_distances(none, rows),
            kernels.listed_distances(none, rows, ids.view(0, 2), 1),
            kernels.multiply(none, none, HAMILTON),
        ]
        total = sum(result.sum() for result in results)
        total.backward()
        kernels.update_rows(RowOptimiser(rows.detach(), torch.zeros(3), True), ids, none.detach(), 1.0)
    assert (total.item(), rows.grad.abs().sum().item(), rows.sum().item()) == (0, 0, 12)


def assert_softmax_survives_extremes(kernels, device="cpu"):
    with torch.device(device):
        vectors = torch.tensor([[0.0], [-300], [500], [499], [-1e4]], requires_grad=True)
        candidates = SoftmaxCandidates(
            torch.tensor([0]), torch.tensor([1]), torch.tensor([2, 3, 4]), torch.zeros(3), True
        )
        loss = kernels.sampled_softmax(torch.ones(1, 1), vectors, candidates)
        loss.backward()
        # log(1 + 1/e) is 0.31326, and 1 / (1 + 1/e) is 0.73106.
        torch.testing.assert_close(loss, torch.tensor(800.31326))
        torch.testing.assert_close(vectors.grad[:, 0], torch.tensor([0, -1, 0.73106, 0.26894, 0]), atol=1e-4, rtol=0)
        for entity in range(5):
            broken = vectors.detach().index_fill(0, torch.tensor(entity), torch.nan)
            assert kernels.sampled_softmax(torch.ones(1, 1), broken, candidates).isnan()


def assert_bfloat16_only_rounds(kernels, device="cpu"):
    random = torch.Generator().manual_seed(0)
    queries, vectors = (torch.randn(count, 20, generator=random).to(device).requires_grad_() for count in (9, 40))
    ids = torch.randperm(40, generator=random).to(device)
    exact = SoftmaxCandidates(ids[:9], ids[9:18], ids[15:], torch.zeros(25, device=device), True)
    found, expected = (
        torch.cat(torch.autograd.grad(side.sampled_softmax(queries / 4, vectors, candidates), (queries, vectors)))
        for side, candidates in ((kernels, exact._replace(precision=torch.bfloat16)), (EAGER, exact))
    )
    assert 0 < (found - expected).norm() / expected.norm() < 0.02


def assert_all(kernels, device="cpu"):
    assert kernels != EAGER
    for options in CASES.values():
        assert_equal_to_eager(kernels, options, device)
    assert_nothing_to_do_is_fine(kernels, device)
    assert_softmax_survives_extremes(kernels, device)
    assert_bfloat16_only_rounds(kernels, device)


def compile_for(capability):
    """Each launch compiles for that card instead, with the arguments that it was really given."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction, mangle_type

    def run(kernel, *arguments, grid, warmup, num_warps=4, **named):
        given = dict(zip(kernel.arg_names, arguments, strict=False)) | named
        constants = {param.name: given[param.name] for param in kernel.params if param.is_constexpr}
        types = {name: "constexpr" if name in constants else mangle_type(given[name]) for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, types, constants)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": num_warps})
        assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
        print(kernel.__name__)

    JITFunction.run = run
    for name in gpu_kernels()._fields:
        difference(
            gpu_kernels(),
            name,
            config_of(CASES["default"] if capability == 90 else CASES["odd"] | {"input.weight": 3}),
            torch.device("cpu"),
        )


if __name__ == "__main__":
    if sys.argv[1].isdecimal():
        compile_for(int(sys.argv[1]))
    else:
        assert_all(cpu_kernels() if sys.argv[1] == "numba" else gpu_kernels())
