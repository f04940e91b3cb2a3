"""Counts the candidates that rank higher than each query's target, in one block of scores."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.core.hashing import splitmix64
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import matches
from kg_dist.ops.catalogue import Kernels


class Candidates:
    """The vectors [n, width] of the entities from the id `first` on."""

    def __init__(self, first: int, vectors: Tensor) -> None:
        self.first, self.stop, self.vectors = first, first + len(vectors), vectors

    def with_hashes(self, hashes: Ids) -> tuple[Ids, Ids]:
        """Every pair of a hash and a vector that has it: the positions of both."""
        sorted_hashes, order = self._sorted_hashes
        given, found = matches(sorted_hashes, hashes, hashes)
        return given, order[found]

    @cached_property
    def _sorted_hashes(self) -> tuple[Ids, Ids]:
        order = np.argsort(hashes := vector_hashes(self.vectors))
        return hashes[order], order


def vector_hashes(vectors: Tensor) -> Ids:
    """[n, width] to [n]: a 64-bit hash of each vector's bits."""
    weights = splitmix64(np.arange(vectors.shape[1], dtype=np.uint64)).view(np.int64) | 1
    factors = torch.from_numpy(weights).to(vectors.device)
    return (vectors.view(torch.int32) * factors).sum(dim=1).cpu().numpy()


def count_higher_ranked(
    kernels: Kernels,
    scores: Tensor,
    candidates: Candidates,
    targets: tuple[Ids, Ids],
    filters: Sequence[KnownAnswers],
    allowed: NDArray[np.bool_] | None,
) -> Tensor:
    """scores: [queries, their targets and then the candidates], which are used up. targets: their ids and hashes.

    Returns [1 + filters, queries]: the candidates that beat the target, a tie counting half. First all of them, then
    those that each filter leaves.
    """
    (count, row_length), (target_ids, target_hashes) = scores.shape, targets
    first, size, lowest = candidates.first, len(candidates.vectors), torch.finfo(scores.dtype).min
    target_scores, flat = scores.diagonal().clone(), scores.view(-1)

    def cells(queries: Ids, columns: Ids) -> tuple[Tensor, Tensor]:
        """The queries, and where their scores for those candidates lie in `flat`."""
        positions = queries * row_length + count + columns
        return to_device((torch.from_numpy(queries), torch.from_numpy(positions)), scores.device)

    # Equal vectors must tie, but a matrix product may round the columns at its edge differently.
    queries, equal = cells(*candidates.with_hashes(target_hashes))
    flat.index_copy_(0, equal, target_scores.index_select(0, queries))
    here = np.flatnonzero((first <= target_ids) & (target_ids < candidates.stop))
    flat.index_fill_(0, cells(here, target_ids[here] - first)[1], lowest)
    if allowed is not None:
        (is_barred,) = to_device((torch.from_numpy(~allowed[first : candidates.stop]),), scores.device)
        scores[:, count:].masked_fill_(is_barred, lowest)
    raw = (kernels.higher_minus_lower(scores, count, target_scores).double() + size) / 2

    counts = [raw]
    for known in filters:
        rows, answers = known.pairs((first, candidates.stop))
        queries, known_cells = cells(rows, answers - first)
        outcomes = (flat.index_select(0, known_cells) - target_scores.index_select(0, queries)).sign()
        counts.append(raw.index_add(0, queries, (outcomes.double() + 1) / -2))
    return torch.stack(counts)
