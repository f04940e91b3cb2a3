"""What the sampled softmax does between its matrix products, on GPUs. One program takes one query."""

from functools import partial

import triton
import triton.language as tl
from torch import Tensor

from kg_dist.ops.fused_softmax import Sums, fused_softmax, sums_by_products
from kg_dist.ops.gpu.tiles import warps_for
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates

_MOST_COLUMNS_AT_ONCE, _COLUMNS_PER_WARP = 2048, 512


def sampled_softmax(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Tensor:
    return fused_softmax(partial(sums_by_products, _weigh), queries, vectors, candidates)


def _weigh(scores: Tensor, queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates, sums: Sums) -> Tensor:
    padded, width = scores.shape[1], queries.shape[1]
    columns = min(triton.next_power_of_2(padded), _MOST_COLUMNS_AT_ONCE)
    weigh_row[(len(queries),)](
        scores, queries, vectors, *(part.contiguous() for part in candidates[:3]), *sums, candidates.logq_corrections,
        *(scores if part is None else part.contiguous() for part in (candidates.weights, candidates.left_out)),
        WEIGHTED=candidates.weights is not None, MASKED=candidates.left_out is not None,
        OWN_NEGATIVE=candidates.own_negative, COUNT=len(candidates.negatives), PADDED=padded, WIDTH=width,
        COLUMNS=columns, SPAN=triton.next_power_of_2(width), num_warps=warps_for(columns, _COLUMNS_PER_WARP),
    )  # fmt: skip
    return scores


@triton.jit
def _competing(
    row: tl.tensor, negatives: tl.tensor, columns: tl.tensor, answer: tl.tensor, own_entity: tl.tensor,
    logq_corrections: tl.tensor, left_out: tl.tensor, COUNT: tl.constexpr, PADDED: tl.constexpr, MASKED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    entities = tl.load(negatives + columns, mask=columns < COUNT, other=-1)
    counts = (columns < COUNT) & (entities != answer) & (entities != own_entity)
    if MASKED:
        counts = counts & (tl.load(left_out + 1 + columns, mask=columns < COUNT, other=1) == 0)
    corrections = tl.load(logq_corrections + columns, mask=columns < COUNT, other=0.0)
    # Masking by column alone lets a thread load several scores at once.
    scores = tl.load(row + columns, mask=columns < PADDED, other=0.0).to(tl.float32)
    return tl.where(counts, scores + corrections, -float("inf"))


@triton.jit
def weigh_row(
    scores: tl.tensor, queries: tl.tensor, vectors: tl.tensor, anchors: tl.tensor, answers: tl.tensor,
    negatives: tl.tensor, losses: tl.tensor, query_gradients: tl.tensor, vector_gradients: tl.tensor,
    logq_corrections: tl.tensor, weights: tl.tensor, left_out: tl.tensor, WEIGHTED: tl.constexpr,
    MASKED: tl.constexpr, OWN_NEGATIVE: tl.constexpr, COUNT: tl.constexpr, PADDED: tl.constexpr,
    WIDTH: tl.constexpr, COLUMNS: tl.constexpr, SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """`weights` is read only if WEIGHTED, and `left_out` only if MASKED."""
    query = tl.program_id(0).to(tl.int64)
    row, cells = scores + query * PADDED, tl.arange(0, SPAN)
    inside = cells < WIDTH
    answer = tl.load(answers + query)
    own_entity = tl.load(anchors + query) if OWN_NEGATIVE else answer
    asking = tl.load(queries + query * WIDTH + cells, mask=inside, other=0.0)
    answer_vector = tl.load(vectors + answer * WIDTH + cells, mask=inside, other=0.0)
    own_vector = tl.load(vectors + own_entity * WIDTH + cells, mask=inside, other=0.0)
    right = tl.sum(asking * answer_vector, axis=0)
    own = tl.where(own_entity == answer, -float("inf"), tl.sum(asking * own_vector, axis=0))
    marks = left_out + query * (COUNT + 1)
    if MASKED:
        own = tl.where(tl.load(marks) == 0, own, -float("inf"))
    weight = tl.load(weights + query) if WEIGHTED else 1.0

    top = tl.maximum(right, own)
    wrong = tl.exp(own - top)
    for first in range(0, PADDED, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        drawn = _competing(row, negatives, columns, answer, own_entity, logq_corrections, marks, COUNT, PADDED, MASKED)
        higher = tl.maximum(top, tl.max(drawn, axis=0))
        wrong = wrong * tl.exp(top - higher) + tl.sum(tl.exp(drawn - higher), axis=0)
        top = higher
    total = wrong + tl.exp(right - top)
    for first in range(0, PADDED, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        drawn = _competing(row, negatives, columns, answer, own_entity, logq_corrections, marks, COUNT, PADDED, MASKED)
        # With fewer columns than threads, several threads read each score, and all must do so before one writes it.
        tl.debug_barrier()
        tl.store(row + columns, weight * tl.exp(drawn - top) / total, mask=columns < PADDED)

    tl.store(losses + query, weight * (top - right + tl.log(total)))
    on_right, on_own = -weight * wrong / total, weight * tl.exp(own - top) / total
    tl.store(query_gradients + query * WIDTH + cells, on_right * answer_vector + on_own * own_vector, mask=inside)
    tl.atomic_add(vector_gradients + answer * WIDTH + cells, on_right * asking, mask=inside, sem="relaxed")
    if OWN_NEGATIVE:
        tl.atomic_add(vector_gradients + own_entity * WIDTH + cells, on_own * asking, mask=inside, sem="relaxed")
