"""Retrievers propose candidates. One of a model's is its first stage, which can also score and rank every entity."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.distributed.group import Group
from kg_dist.graph.keys import pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.top import NOT_FINITE, Allowed, OnProgress, Top, TopCandidates, TopK, ignore_progress, strike_out
from kg_dist.store.graph import Triples

_TRIPLES_AT_ONCE = 2**16


class Retriever(Protocol):
    def candidates(self, queries: Queries, k: int, known: KnownAnswers) -> Ids:
        """[queries, k], with -1 for none. The second stage drops any that are known, or are listed already."""


class Tile(NamedTuple):
    queries: Ids
    """Their positions among all the queries."""
    first: int
    scores: Tensor
    """[queries, n], of the candidates from the id `first` on."""


class FirstStage(ABC):
    """A subclass scores listed candidates, and all of them in tiles. Top answers ignore a query's own `answers`."""

    def __init__(self, count: int, relation_count: int, group: Group) -> None:
        """count: of the candidates. group: the workers that divide them."""
        self.count, self.relation_count, self.group = count, relation_count, group

    @abstractmethod
    def score_candidates(self, queries: Queries, candidates: Ids) -> Tensor:
        """candidates: [queries, n]; returns their scores in that shape."""

    @abstractmethod
    def tiles(self, queries: Queries) -> Iterator[Tile]:
        """Every query's scores for every candidate, those of lower ids first."""

    def score_answers(self, queries: Queries) -> NDArray[np.float64]:
        """[queries]: each answer's score, from its query's side alone."""
        return self.score_candidates(queries, queries.answers[:, None])[:, 0].double().numpy()

    def score_triples(self, triples: Triples) -> NDArray[np.float64]:
        return self.score_answers(Queries.both_sides(triples, self.relation_count)).reshape(-1, 2).mean(axis=1)

    def ranks(
        self,
        queries: Queries,
        filters: Sequence[KnownAnswers],
        allowed: Allowed = None,
        on_progress: OnProgress = ignore_progress,
    ) -> NDArray[np.float64]:
        """[1 + filters, queries]: each answer's raw rank, then its rank under each filter. Ties share their mean."""
        targets, ranks, done = self.score_answers(queries), np.ones((1 + len(filters), len(queries.answers))), 0
        for these, first, scores in self.tiles(queries):
            ids = np.arange(first, first + scores.shape[1])
            counted = (ids != queries.answers[these, None]) & (allowed is None or allowed[ids])
            higher = beats(scores.numpy(), targets[these]) * counted
            ranks[:, these] += higher.sum(axis=1)
            for filtered, known in zip(ranks[1:], filters, strict=True):
                rows, answers = known.take(these).pairs((first, first + len(ids)))
                filtered[these] -= np.bincount(rows, higher[rows, answers - first], len(these))
            on_progress((done := done + scores.numel()) / (len(targets) * self.count))
        return ranks

    @torch.no_grad()
    def top_answers(
        self,
        queries: Queries,
        k: int,
        excluded: KnownAnswers | None,
        allowed: Allowed = None,
        among: KnownAnswers | None = None,
    ) -> Top:
        """The best `k` entities for each query. among: each one's only candidates."""
        top = TopK(len(queries.anchors), min(k, self.count), excluded, allowed)
        for these, first, scores in self.tiles(queries):
            if among is not None:
                rows, columns = among.take(these).pairs((first, first + scores.shape[1]))
                kept = scores.numpy()[rows, columns - first]
                scores.fill_(-np.inf).numpy()[rows, columns - first] = kept
            top.add(these, first, scores)
        return top.result()

    @torch.no_grad()
    def top_candidates(self, queries: Queries, k: int, known: KnownAnswers, preferred: Allowed) -> TopCandidates:
        numbers = np.arange(len(queries.anchors))
        left_out = [known, KnownAnswers(pair_key(numbers, queries.anchors), numbers)]
        kinds: list[Allowed] = [None] if preferred is None else [None, preferred]
        ids, normalisers, lowest = self._top_candidates(queries, min(k, self.count), left_out, kinds)
        if not np.isfinite(lowest).all() or not (normalisers < np.inf).all():
            raise UserError(NOT_FINITE)
        return TopCandidates(ids, np.maximum(normalisers, lowest), lowest)

    def top_relations(self, heads: Ids, tails: Ids, k: int, excluded: KnownAnswers | None, allowed: Allowed) -> Top:
        """The best `k` relations from each head to its tail."""
        count = self.relation_count
        top, at_once = TopK(len(heads), min(k, count), excluded, allowed), max(1, _TRIPLES_AT_ONCE // count)
        for these in np.split(np.arange(len(heads)), range(at_once, len(heads), at_once)):
            pairs, relations = np.divmod(np.arange(len(these) * count), count)
            scores = self.score_triples(np.column_stack([heads[these][pairs], relations, tails[these][pairs]]))
            top.add(these, 0, torch.from_numpy(scores).float().view(-1, count))
        return top.result()

    def _top_candidates(
        self, queries: Queries, k: int, left_out: list[KnownAnswers], kinds: list[Allowed]
    ) -> TopCandidates:
        count = len(queries.anchors)
        tops = [TopK(count, k, None, allowed) for allowed in kinds]
        normalisers, lowest = np.full(count, -np.inf), np.full(count, np.inf)
        for these, first, scores in self.tiles(queries):
            least = scores.amin(dim=1)
            for each in left_out:
                strike_out(scores, each.take(these), first)
            found = torch.stack([least, scores.logsumexp(dim=1)]).cpu().numpy()
            lowest[these] = np.minimum(lowest[these], found[0])
            normalisers[these] = np.logaddexp(normalisers[these], found[1])
            for top in tops:
                top.add(these, first, scores)
        return TopCandidates(np.hstack([top.ids() for top in tops]), normalisers, lowest)


def beats(scores: NDArray[np.floating], targets: NDArray[np.floating]) -> NDArray[np.float64]:
    """scores: [queries, n]; targets: [queries]. 1 where the score is higher, and half for a tie."""
    return (scores > targets[:, None]) + (scores == targets[:, None]) / 2
