"""What all scorers share.

A query names one entity, the anchor, and a directed relation. With R relations, `r` asks for the tail of
(anchor, r, ?) and `R + r` for the head of (?, r, anchor). A higher score is more plausible.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kg_dist.config import Config
from kg_dist.hashing import Purpose, normal_rows
from kg_dist.kernels.catalogue import Kernels

INITIAL_DEVIATION = 0.1


class Scores(NamedTuple):
    listed: Tensor
    """[queries, n], against each query's own candidates."""
    shared: Tensor | None
    """[queries, candidates], against the candidates common to all."""
    penalty: Tensor | float
    """To add to the summed loss."""


class Scorer(nn.Module, ABC):
    tables: ClassVar[int] = 1
    """A vector is this many tables of `model.dim` floats, side by side."""
    is_distance: ClassVar[bool] = False
    """Whether the score is minus a distance between vectors no longer than 1."""

    def __init__(self, config: Config, relation_counts: NDArray[np.int64], kernels: Kernels) -> None:
        """relation_counts: [relations, 3], the pairs, heads and tails of each in train."""
        super().__init__()
        self.kernels = kernels
        self.relation_count = len(relation_counts)
        self.width = self.tables * config.model.dim
        self._reciprocal = config.model.reciprocal
        self.scale = config.model.scale
        self._dropout = config.model.relation_dropout
        vector_count = self.relation_count * (2 if self._reciprocal else 1)
        initial = normal_rows(config.seed, Purpose.RELATION_ROWS, 0, vector_count, self.width)
        self.relations = nn.Parameter(torch.from_numpy(initial) * INITIAL_DEVIATION)

    @abstractmethod
    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        """The vectors that answers are compared with. All three are [queries, width]."""

    @abstractmethod
    def invert(self, relations: Tensor) -> Tensor:
        """The relation vectors with which `combine` gives a triple the same score from its tail's side."""

    @abstractmethod
    def terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """What each coordinate adds to a product, or to a distance. All three are [..., width]."""

    @abstractmethod
    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """queries: [queries, width]; candidates: [n, width], as those queries see them; returns [queries, n]."""

    @property
    def _factor(self) -> float:
        return -self.scale if self.is_distance else self.scale

    def compare_listed(self, queries: Tensor, vectors: Tensor, listed: Tensor) -> Tensor:
        """queries: [queries, width]; listed: [queries, n], rows of `vectors`; returns [queries, n]."""
        return self.terms(queries[:, None], torch.embedding(vectors, listed)).sum(dim=-1) * self._factor

    def views(self, directed: Tensor) -> Tensor:
        """[queries] to [queries]. Queries with the same view see the candidates alike."""
        return torch.zeros_like(directed)

    def viewing(self, view: int) -> Callable[[Tensor], Tensor]:
        """From candidates [n, width] to what the queries of that view see."""
        return lambda candidates: candidates

    def begin_epoch(self, epoch: int) -> bool:
        """Choose the parameters to train. Returns False in a warm start, which is not yet this scorer's model."""
        return True

    def constrain(self) -> None:
        """Bring the parameters back within their limits after a step."""

    def directed_relations(self) -> Tensor:
        """[2 * relations, width]"""
        return self.relations if self._reciprocal else torch.cat([self.relations, self.invert(self.relations)])

    def relations_in_use(self) -> Tensor:
        """[2 * relations, width], as `combine` takes them."""
        return self.directed_relations()

    def queries(self, anchors: Tensor, directed: Tensor) -> Tensor:
        """anchors: [queries, width]; directed: [queries]; returns [queries, width], to compare candidates with."""
        relations = self.kernels.pick(self.relations_in_use(), directed, self._dropout * self.training, 1.0)
        return self.combine(anchors, relations)

    def forward(
        self, anchors: Tensor, directed: Tensor, vectors: Tensor, listed: Tensor, shared: Tensor | None = None
    ) -> Scores:
        """anchors: [queries, width]; directed: [queries]; listed: [queries, n] of `vectors`; shared: [m, width]."""
        queries = self.queries(anchors, directed)
        against_shared = None if shared is None else self.compare_all(queries, shared)
        return Scores(self.compare_listed(queries, vectors, listed), against_shared, 0.0)

    def whole_triples(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """heads, tails: [n, width]; relations: [n]; returns [n], the mean of both directions where they differ."""
        each_own = torch.arange(len(heads), device=heads.device)[:, None]
        forwards = self(heads, relations, tails, each_own).listed[:, 0]
        if not self._reciprocal:
            return forwards
        return (forwards + self(tails, relations + self.relation_count, heads, each_own).listed[:, 0]) / 2

    def triple_terms(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """head, tail: [1, width]; relation: [1]; returns [1, width], which adds up to `whole_triples`."""
        directions = [(head, relation, tail), (tail, relation + self.relation_count, head)][: 1 + self._reciprocal]
        terms = [
            self.terms(self.queries(anchor, directed), self.viewing(int(self.views(directed)))(answer))
            for anchor, directed, answer in directions
        ]
        return torch.stack(terms).mean(dim=0) * self._factor
