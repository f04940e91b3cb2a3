"""Exact ranks of heads and tails among all entities. Each worker counts the rivals in its own shard."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.evaluation.known import KnownAnswers
from kg_dist.evaluation.vectors import Vectors
from kg_dist.hashing import splitmix64
from kg_dist.models.scorer import Scorer
from kg_dist.sampling.queries import Queries
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples, even_share
from kg_dist.training.group import Group

QUERIES_AT_ONCE = 256
CANDIDATES_AT_ONCE = 4096
NOT_FINITE = "The model gives scores that are NaN or infinite. Train again with a lower train.lr or model.scale."


class Ranks(NamedTuple):
    """Each [triples, 2]: the tail's rank, then the head's. Ties share their mean rank."""

    raw: NDArray[np.float64]
    filtered: NDArray[np.float64]


class _Candidates(NamedTuple):
    first: int
    """The id of the first."""
    vectors: Tensor
    keys: Tensor


class Ranker:
    """Ranks the same triples as often as asked; what to filter out is found once."""

    def __init__(self, graph: PreparedGraph, triples: Triples, group: Group, also_true: Triples | None = None) -> None:
        """Filters the graph's true triples of every split, and `also_true`."""
        queries = Queries.both_sides(triples, graph.relation_count)
        # In order of relation, TranSparse projects the candidates for few relations at a time.
        self._order = np.argsort(queries.directed, kind="stable")
        self._queries = queries.take(self._order)
        self._group = group
        true_parts = chain(graph.fact_parts(*SPLITS), [] if also_true is None else [also_true])
        shard = even_share(graph.entity_count, group.rank, group.size)
        self._known = KnownAnswers(graph, self._queries, true_parts, shard)

    @torch.no_grad()
    def rank(self, scorer: Scorer, vectors: Vectors) -> Ranks:
        """Collective. Passes over the candidates once."""
        ends, places = vectors.lookup(torch.from_numpy(np.stack([self._queries.anchors, self._queries.answers])))
        end_keys = _vector_keys(ends)
        rivals = torch.zeros(2, len(self._order), dtype=torch.float64, device=self._group.device)
        for candidates in _candidates(vectors):
            for start in range(0, len(self._order), QUERIES_AT_ONCE):
                run = slice(start, start + QUERIES_AT_ONCE)
                asked = (ends[places[0, run]], ends[places[1, run]], end_keys[places[1, run]])
                rivals[:, run] += self._count_rivals(scorer, candidates, run, *asked)
        if self._group.sum(rivals).isnan().any():
            raise UserError(NOT_FINITE)
        raw, filtered = 1 + rivals.cpu().numpy()[:, np.argsort(self._order)]
        return Ranks(raw.reshape(-1, 2), filtered.reshape(-1, 2))

    def _count_rivals(
        self, scorer: Scorer, candidates: _Candidates, run: slice, anchors: Tensor, answers: Tensor, answer_keys: Tensor
    ) -> Tensor:
        """anchors, answers: [queries, width].

        Returns [2, queries]: the candidates that beat the answer, a tie counting half; all, then the unknown.
        """
        first, size, device = candidates.first, len(candidates.vectors), self._group.device
        _, directed, answer_ids = (torch.from_numpy(column).to(device) for column in self._queries.take(run))
        # The answers ride along with every block, so that they get the same arithmetic as their rivals.
        scores = scorer.against_all(anchors, directed, torch.cat([answers, candidates.vectors]))
        gaps = scores[:, len(answers) :] - scores.diagonal()[:, None]
        taint = gaps.sum() * 0  # Carries a NaN or an infinity, which the signs would lose, to every worker.
        outcomes = gaps.sign_()
        # Equal vectors must tie, but a matrix product may round the columns at its edge differently.
        twins = torch.isin(candidates.keys, answer_keys).nonzero()[:, 0]
        outcomes[:, twins] *= candidates.keys[twins] != answer_keys[:, None]
        here = ((first <= answer_ids) & (answer_ids < first + size)).nonzero()[:, 0]
        outcomes[here, answer_ids[here] - first] = -1
        raw = (outcomes.sum(dim=1).double() + size) / 2 + taint
        places, known = (
            torch.from_numpy(column).to(device) for column in self._known.pairs(run, (first, first + size))
        )
        return torch.stack([raw, raw.index_add(0, places, (outcomes[places, known - first].double() + 1) / -2)])


def _candidates(vectors: Vectors) -> Iterator[_Candidates]:
    for first, block in vectors.blocks():
        for offset in range(0, len(block), CANDIDATES_AT_ONCE):
            part = block[offset : offset + CANDIDATES_AT_ONCE]
            yield _Candidates(first + offset, part, _vector_keys(part))


def _vector_keys(vectors: Tensor) -> Tensor:
    """[n, width] to [n]: a 64-bit hash of each vector's bits."""
    weights = splitmix64(np.arange(vectors.shape[1], dtype=np.uint64)).view(np.int64) | 1
    factors = torch.from_numpy(weights).to(vectors.device)
    return torch.cat([(part.view(torch.int32) * factors).sum(dim=1) for part in vectors.split(CANDIDATES_AT_ONCE)])
