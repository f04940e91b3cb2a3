"""The best k candidates of each query, kept while the candidates pass by in blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids

Allowed = NDArray[np.bool_] | None
"""[entities]: those that may be answers. None for all."""
OnProgress = Callable[[float], None]
"""Takes the fraction of some work that is done."""

NOT_FINITE = "The model gives scores that are NaN or infinite. Train again with a lower train.lr or model.scale."


class Top(NamedTuple):
    """A row for each answer, by query and then best first. A query with few candidates has fewer than k."""

    queries: Ids
    ids: Ids
    scores: NDArray[np.float32]
    ranks: Ids


class TopCandidates(NamedTuple):
    """What a pass over all candidates finds among those that are neither known answers nor the anchor."""

    ids: Ids
    """[queries, k], best first, with -1 for none. The best of the preferred candidates follow, if there are such."""
    normalisers: NDArray[np.float64]
    """[queries]: the logarithm of their scores' summed exponentials."""
    lowest: NDArray[np.float64]
    """[queries]: the lowest score of all candidates."""


def best_of_each(queries: Ids, ids: Ids, scores: NDArray[np.floating], order: Ids, k: int) -> Top:
    """order: of the rows, by query and then best first."""
    ranks = 1 + np.arange(len(order)) - queries[order].searchsorted(queries[order])
    kept = order[ranks <= k]
    return Top(queries[kept], ids[kept], scores[kept].astype(np.float32), ranks[ranks <= k])


def strike_out(scores: Tensor, known: KnownAnswers, first: int) -> None:
    """scores: [queries, n], of the candidates from the id `first` on. Those of known answers become -inf."""
    rows, answers = known.pairs((first, first + scores.shape[1]))
    (cells,) = to_device((torch.from_numpy(rows * scores.shape[1] + answers - first),), scores.device)
    scores.view(-1).index_fill_(0, cells, -np.inf)


def ignore_progress(fraction: float) -> None:
    """The `OnProgress` for work that nobody watches."""


class TopK:
    def __init__(self, count: int, k: int, excluded: KnownAnswers | None, allowed: NDArray[np.bool_] | None) -> None:
        """count: of the queries. allowed: [candidates], or None for all."""
        self._k, self._excluded, self._allowed = k, excluded, allowed
        self._scores, self._ids = np.full((count, k), -np.inf, np.float32), np.zeros((count, k), np.int64)

    def add(self, queries: Ids, first: int, block: Tensor) -> None:
        """block: the scores [queries, n] of the candidates from the id `first` on, which are used up."""
        if self._allowed is not None:
            (is_barred,) = to_device((torch.from_numpy(~self._allowed[first : first + block.shape[1]]),), block.device)
            block.masked_fill_(is_barred, -np.inf)
        if self._excluded is not None:
            strike_out(block, self._excluded.take(queries), first)
        scores, ids = (part.cpu().numpy() for part in block.topk(min(self._k, block.shape[1]), dim=1))
        if np.isnan(scores).any():  # They sort first, and would take the places of answers.
            raise UserError(NOT_FINITE)
        if first:
            scores, ids = np.hstack([self._scores[queries], scores]), np.hstack([self._ids[queries], ids + first])
            best = np.argsort(-scores, axis=1, kind="stable")[:, : self._k]
            scores, ids = np.take_along_axis(scores, best, axis=1), np.take_along_axis(ids, best, axis=1)
        self._scores[queries, : scores.shape[1]], self._ids[queries, : scores.shape[1]] = scores, ids

    def ids(self) -> Ids:
        """[queries, k], with -1 for none."""
        return np.where(self._scores > -np.inf, self._ids, -1)

    def result(self) -> Top:
        rows, columns = np.nonzero(self._scores > -np.inf)
        return Top(rows, self._ids[rows, columns], self._scores[rows, columns], columns + 1)
