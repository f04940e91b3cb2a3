"""TranSparse's projections on GPUs, from the non-zeros alone. One program takes one query, with all its vectors."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.reference.projection import NonZeros

_ENTRIES_AT_ONCE, _MOST_VECTORS_AT_ONCE = 256, 8


def project(vectors: Tensor, non_zeros: NonZeros, matrices: Tensor) -> Tensor:
    return _Projection.apply(vectors.contiguous(), *non_zeros, matrices.contiguous())


def _launch(saved: tuple[Tensor, ...], given: Tensor, value_gradients: Tensor | None) -> Tensor:
    queries, per_query, dim = given.shape
    products, at_once = torch.zeros_like(given), min(triton.next_power_of_2(max(1, per_query)), _MOST_VECTORS_AT_ONCE)
    multiply[queries, triton.cdiv(per_query, at_once)](
        *saved, given, products, products if value_gradients is None else value_gradients,
        BACKWARD=value_gradients is not None, PER_QUERY=per_query, DIM=dim, VECTORS=at_once, ENTRIES=_ENTRIES_AT_ONCE,
    )  # fmt: skip
    return products


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return _launch(tensors, tensors[0], None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        saved = ctx.saved_tensors
        value_gradients = torch.zeros_like(saved[1])
        return _launch(saved, gradient.contiguous(), value_gradients), value_gradients, None, None, None


@triton.jit
def multiply(
    inputs: tl.tensor, values: tl.tensor, positions: tl.tensor, offsets: tl.tensor, matrices: tl.tensor,
    given: tl.tensor, products: tl.tensor, value_gradients: tl.tensor, BACKWARD: tl.constexpr, PER_QUERY: tl.constexpr,
    DIM: tl.constexpr, VECTORS: tl.constexpr, ENTRIES: tl.constexpr,
) -> None:  # fmt: skip
    """Adds the query's matrix times `given` to `products`.

    Backward, the matrix is transposed, and the products of `given` and the forward `inputs` go to `value_gradients`.
    """
    query = tl.program_id(0).to(tl.int64)
    vector = tl.program_id(1) * VECTORS + tl.arange(0, VECTORS)[:, None]
    starts, matrix = (query * PER_QUERY + vector) * DIM, tl.load(matrices + query)
    first, stop = tl.load(offsets + matrix), tl.load(offsets + matrix + 1)
    while first < stop:
        entries = first + tl.arange(0, ENTRIES)[None, :]
        stored = entries < stop
        real, cells = stored & (vector < PER_QUERY), tl.load(positions + entries, mask=stored, other=0)
        rows, columns = starts + cells // DIM, starts + cells % DIM
        pieces = tl.load(given + (rows if BACKWARD else columns), mask=real, other=0.0)
        terms = pieces * tl.load(values + entries, mask=stored, other=0.0)
        tl.atomic_add(products + (columns if BACKWARD else rows), terms, mask=real, sem="relaxed")
        if BACKWARD:
            on_values = tl.sum(pieces * tl.load(inputs + columns, mask=real, other=0.0), axis=0, keep_dims=True)
            tl.atomic_add(value_gradients + entries, on_values, mask=stored, sem="relaxed")
        first += ENTRIES
