"""L1 distances for ranking on GPUs. One program takes a tile of queries and candidates."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kg_dist.ops.reference import comparisons

_QUERIES, _CANDIDATES = 32, 128


def l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    if torch.is_grad_enabled() and (queries.requires_grad or candidates.requires_grad):
        return comparisons.l1_distances(queries, candidates)
    distances = queries.new_empty(len(queries), len(candidates))
    grid = (triton.cdiv(len(candidates), _CANDIDATES), triton.cdiv(len(queries), _QUERIES))
    measure[grid](
        queries.T.contiguous(), candidates.T.contiguous(), distances, *distances.shape, WIDTH=queries.shape[1],
        QUERIES=_QUERIES, CANDIDATES=_CANDIDATES,
    )  # fmt: skip
    return distances


@triton.jit(do_not_specialize=["query_count", "candidate_count"])
def measure(
    queries: tl.tensor, candidates: tl.tensor, distances: tl.tensor, query_count: tl.tensor, candidate_count: tl.tensor,
    WIDTH: tl.constexpr, QUERIES: tl.constexpr, CANDIDATES: tl.constexpr,
) -> None:  # fmt: skip
    """queries: [width, query_count]; candidates: [width, candidate_count]."""
    rows = tl.program_id(1).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)[:, None]
    columns = tl.program_id(0).to(tl.int64) * CANDIDATES + tl.arange(0, CANDIDATES)[None, :]
    sums = tl.zeros([QUERIES, CANDIDATES], dtype=tl.float32)
    for j in range(WIDTH):
        asking = tl.load(queries + j * query_count + rows, mask=rows < query_count, other=0.0)
        offered = tl.load(candidates + j * candidate_count + columns, mask=columns < candidate_count, other=0.0)
        sums += tl.abs(asking - offered)
    tl.store(
        distances + rows * candidate_count + columns, sums, mask=(rows < query_count) & (columns < candidate_count)
    )
