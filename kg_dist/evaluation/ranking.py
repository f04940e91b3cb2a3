"""Exact ranks of heads and tails among all entities. Each worker counts the rivals in its own shard."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.evaluation.known import KnownAnswers, matches
from kg_dist.evaluation.popularity import popular_rivals
from kg_dist.evaluation.question import Question
from kg_dist.evaluation.vectors import Vectors
from kg_dist.hashing import splitmix64
from kg_dist.kernels.catalogue import Kernels
from kg_dist.models.scorer import Scorer
from kg_dist.sampling.ahead import sent_to
from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples, even_share
from kg_dist.training.group import Group

QUERIES_AT_ONCE = 256
CANDIDATES_AT_ONCE = 4096
# A CPU wants scores that stay in its cache, and a GPU few launches.
_MORE_ON_A_GPU = 8
NOT_FINITE = "The model gives scores that are NaN or infinite. Train again with a lower train.lr or model.scale."


class Ranks(NamedTuple):
    """Each [triples, 2]: the tail's rank, then the head's. Ties share their mean rank. NaN if not asked for."""

    raw: NDArray[np.float64]
    filtered: NDArray[np.float64]


class _Candidates(NamedTuple):
    first: int
    """The id of the first."""
    vectors: Tensor
    sorted_keys: Ids
    """The hashes of the vectors."""
    key_columns: Ids
    """The vector that each of those belongs to."""


class Ranker:
    """Ranks the same triples as often as asked; what to filter out is found once."""

    def __init__(
        self,
        graph: PreparedGraph,
        triples: Triples,
        group: Group,
        also_true: Triples | None = None,
        question: Question | None = None,
    ) -> None:
        """Filters the graph's true triples of every split, and `also_true`."""
        self._graph, self._group, self._count, question = graph, group, len(triples), question or Question(graph)
        queries, asked = Queries.both_sides(triples, graph.relation_count), np.flatnonzero(question.asked(triples))
        # By relation and then side, so that queries with the same view of the candidates stand together.
        self._order = asked[np.lexsort(np.divmod(queries.directed[asked], graph.relation_count))]
        self._queries, self._allowed = queries.take(self._order), question.candidates
        true_parts = chain(graph.fact_parts(*SPLITS), [] if also_true is None else [also_true])
        self._shard = even_share(graph.entity_count, group.rank, group.size)
        self._known = KnownAnswers(graph, self._queries, true_parts, self._shard)

    def by_popularity(self) -> Ranks:
        """Collective. The ranks of a guess by popularity."""
        rivals = popular_rivals(self._graph, self._queries, self._known, self._shard, self._allowed)
        return Ranks(*map(self._as_ranks, self._group.sum(torch.from_numpy(rivals).to(self._group.device))))

    @torch.no_grad()
    def rank(self, scorer: Scorer, vectors: Vectors) -> Ranks:
        """Collective. Passes over the candidates once."""
        ends, places = vectors.lookup(torch.from_numpy(np.stack([self._queries.anchors, self._queries.answers])))
        answer_keys = _vector_keys(ends)[places[1].cpu().numpy()]
        directed = torch.from_numpy(self._queries.directed).to(self._group.device)
        rivals = torch.zeros(2, len(self._order), dtype=torch.float64, device=self._group.device)
        runs_by_view = list(_runs_by_view(scorer.views(directed)))
        for candidates in _candidates(vectors):
            for view, runs in runs_by_view:
                viewed = scorer.viewing(view)
                seen = viewed(candidates.vectors)
                for run in runs:
                    queries = scorer.queries(ends.index_select(0, places[0, run]), directed[run])
                    # The answers ride along with every block, so that they get the same arithmetic as their rivals.
                    answers = viewed(ends.index_select(0, places[1, run]))
                    scores = scorer.compare_all(queries, torch.cat([answers, seen]))
                    rivals[:, run] += self._count_rivals(scorer.kernels, scores, candidates, run, answer_keys[run])
        if self._group.sum(rivals).isnan().any():
            raise UserError(NOT_FINITE)
        return Ranks(*map(self._as_ranks, rivals))

    def _as_ranks(self, rivals: Tensor) -> NDArray[np.float64]:
        ranks = np.full(2 * self._count, np.nan)
        ranks[self._order] = 1 + rivals.cpu().numpy()
        return ranks.reshape(-1, 2)

    def _count_rivals(
        self, kernels: Kernels, scores: Tensor, candidates: _Candidates, run: slice, answer_keys: Ids
    ) -> Tensor:
        """scores: [queries, their answers and then the candidates], which are used up.

        Returns [2, queries]: the candidates that beat the answer, a tie counting half; all, then the unknown.
        """
        first, size, (count, row_length) = candidates.first, len(candidates.vectors), scores.shape
        bars, flat = scores.diagonal().clone(), scores.view(-1)

        def cells(queries: Ids, columns: Ids) -> Sequence[Tensor]:
            return sent_to(scores.device, *map(torch.from_numpy, (queries, queries * row_length + count + columns)))

        # Equal vectors must tie, but a matrix product may round the columns at its edge differently.
        queries, twins = matches(candidates.sorted_keys, answer_keys, answer_keys)
        asking, twin_cells = cells(queries, candidates.key_columns[twins])
        flat.index_copy_(0, twin_cells, bars.index_select(0, asking))
        columns = self._queries.answers[run] - first
        here = np.flatnonzero((columns >= 0) & (columns < size))
        flat.index_fill_(0, cells(here, columns[here])[1], torch.finfo(scores.dtype).min)
        if self._allowed is not None:
            (barred,) = sent_to(scores.device, torch.from_numpy(~self._allowed[first : first + size]))
            scores[:, count:].masked_fill_(barred, torch.finfo(scores.dtype).min)
        raw = (kernels.net_rivals(scores, count, bars).double() + size) / 2

        queries, known = self._known.pairs(run, (first, first + size))
        asking, known_cells = cells(queries, known - first)
        outcomes = (flat.index_select(0, known_cells) - bars.index_select(0, asking)).sign()
        return torch.stack([raw, raw.index_add(0, asking, (outcomes.double() + 1) / -2)])


def _runs_by_view(views: Tensor) -> Iterator[tuple[int, list[slice]]]:
    distinct, sizes = views.unique_consecutive(return_counts=True)
    most = QUERIES_AT_ONCE * (_MORE_ON_A_GPU if views.is_cuda else 1)
    for view, (start, stop) in zip(distinct.tolist(), pairwise([0, *sizes.cumsum(0).tolist()]), strict=True):
        yield view, [slice(at, min(at + most, stop)) for at in range(start, stop, most)]


def _candidates(vectors: Vectors) -> Iterator[_Candidates]:
    for first, block in vectors.blocks():
        most = CANDIDATES_AT_ONCE * (_MORE_ON_A_GPU if block.is_cuda else 1)
        for offset in range(0, len(block), most):
            part = block[offset : offset + most]
            order = np.argsort(keys := _vector_keys(part))
            yield _Candidates(first + offset, part, keys[order], order)


def _vector_keys(vectors: Tensor) -> Ids:
    """[n, width] to [n]: a 64-bit hash of each vector's bits."""
    weights = splitmix64(np.arange(vectors.shape[1], dtype=np.uint64)).view(np.int64) | 1
    factors = torch.from_numpy(weights).to(vectors.device)
    keys = [(part.view(torch.int32) * factors).sum(dim=1) for part in vectors.split(CANDIDATES_AT_ONCE)]
    return torch.cat(keys).cpu().numpy()
