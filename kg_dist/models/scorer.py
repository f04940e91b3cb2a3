"""The base class of scorers, which rate triples from their entities' vectors. A higher score is more plausible.

A scorer combines a query's anchor and relation into a query vector, and compares candidates with that. Relation ids
include inverses: with R relations, `r` asks for the tail of (anchor, r, ?), and `R + r` for the head of (?, r, anchor).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from kg_dist.config.traits import ScorerTraits
from kg_dist.core.hashing import Purpose, normal_rows
from kg_dist.models.base import ModelContext, ModelModule

INITIAL_DEVIATION = 0.1
# Of `terms`, as many as stay in a CPU's cache, or keep a GPU's launches few.
_TERMS_AT_ONCE, _TERMS_AT_ONCE_ON_A_GPU = 2**18, 2**26


class Scores(NamedTuple):
    listed: Tensor
    """[queries, n], against each query's own candidates."""
    shared: Tensor | None
    """[queries, candidates], against the candidates common to all."""
    penalty: Tensor | float
    """[queries], to add to their losses; or one number, to add to the sum."""


class Scorer(ModelModule, ScorerTraits, ABC):
    """A subclass defines `combine` and `terms`. The score is the sum of the terms, negated if `is_distance`."""

    per_relation = ("relations",)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.can_invert = cls.invert is not Scorer.invert

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        options = context.config.model
        self.scale, self._reciprocal, self._dropout = options.scale, options.reciprocal, options.relation_dropout
        vector_count = self.relation_count * (2 if self._reciprocal else 1)
        initial = normal_rows(context.config.seed, Purpose.RELATION_ROWS, 0, vector_count, self.width)
        self.relations = nn.Parameter(torch.from_numpy(initial) * INITIAL_DEVIATION)

    @abstractmethod
    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        """The query vectors, from the anchors' and the relations'. All three are [queries, width]."""

    @abstractmethod
    def terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """What each coordinate adds to a score, or to a distance. The arguments broadcast to [..., width]."""

    def invert(self, relations: Tensor) -> Tensor:
        """The vectors with which `combine` gives a triple the same score from its tail's side.

        A scorer without this needs `model.reciprocal`, which learns them.
        """
        raise NotImplementedError

    @property
    def _factor(self) -> float:
        return -self.scale if self.is_distance else self.scale

    def summed_terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """queries: [queries, width]; candidates: [n, width], few enough for the cache; returns [queries, n]."""
        return self.terms(queries[:, None], candidates[None]).sum(dim=-1)

    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """queries: [queries, width]; candidates: [n, width], after their projection; returns [queries, n]."""
        pairs = max(1, (_TERMS_AT_ONCE if queries.is_cpu else _TERMS_AT_ONCE_ON_A_GPU) // self.width)
        totals = self.summed_terms
        # Autograd would keep every pair's terms, gigabytes of them, so the backward pass works them out again.
        # That needs the generator's state if `terms` draws, which a GPU cannot give while it captures a step.
        is_capturing = queries.is_cuda and torch.cuda.is_current_stream_capturing()
        again = partial(checkpoint, totals, use_reentrant=False, preserve_rng_state=not is_capturing)
        compare = again if queries.requires_grad else totals
        rows = [
            torch.cat([compare(some, piece) for piece in candidates.split(pairs)], dim=1)
            for some in queries.split(max(1, pairs // max(1, len(candidates))))
        ]
        return torch.cat(rows) * self._factor

    def compare_listed(self, queries: Tensor, vectors: Tensor, listed: Tensor) -> Tensor:
        """queries: [queries, width]; listed: [queries, n], rows of `vectors`; returns [queries, n]."""
        return self.terms(queries[:, None], torch.embedding(vectors, listed)).sum(dim=-1) * self._factor

    def projection_ids(self, relation_ids: Tensor) -> Tensor:
        """[queries] to [queries]. Queries with the same id project the candidates alike, so ranking does it once."""
        return torch.zeros_like(relation_ids)

    def projection(self, projection_id: int) -> Callable[[Tensor], Tensor]:
        """From candidates [n, width] to what those queries are compared with."""
        return lambda candidates: candidates

    def begin_epoch(self, epoch: int) -> None:
        """Choose the parameters to train."""

    def training_phase_of(self, epoch: int) -> int:
        """Epochs of one phase train alike, so a step that was captured in one serves the others."""
        return 0 if type(self).begin_epoch is Scorer.begin_epoch else epoch

    def relations_with_inverses(self) -> Tensor:
        """[2 * relations, width]"""
        return self.relations if self._reciprocal else torch.cat([self.relations, self.invert(self.relations)])

    def relations_in_use(self) -> Tensor:
        """[2 * relations, width], as `combine` takes them."""
        return self.relations_with_inverses()

    def queries(self, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        """anchors: [queries, width]; relation_ids: [queries]; returns the query vectors [queries, width]."""
        dropout = self._dropout * self.training
        return self.combine(anchors, self.kernels.gather_dropout(self.relations_in_use(), relation_ids, dropout, 1.0))

    def forward(
        self, anchors: Tensor, relation_ids: Tensor, vectors: Tensor, listed: Tensor, shared: Tensor | None = None
    ) -> Scores:
        """anchors: [queries, width]; relation_ids: [queries]; listed: [queries, n] of `vectors`; shared: [m, width]."""
        queries = self.queries(anchors, relation_ids)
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
            self.terms(self.queries(anchor, asked), self.projection(int(self.projection_ids(asked)))(answer))
            for anchor, asked, answer in directions
        ]
        return torch.stack(terms).mean(dim=0) * self._factor

    def relation_vectors(self) -> dict[str, Tensor]:
        """The columns that every export has, each [relations, width]."""
        return dict(zip(("vector", "reverse_vector"), self.relations_with_inverses().chunk(2), strict=True))

    def export_settings(self) -> dict[str, Any]:
        """What `export.json` must say for another program to score alike."""
        return {"scorer": self.name, "dim": self.dim, "scale": float(self.scale), "reciprocal": self._reciprocal}

    def describe_matrices(self, relation: int) -> list[dict[str, Any]]:
        """For `explain`, each sparse matrix of that relation: its θ as `value`, `side`, `pattern` and `non_zeros`."""
        return []

    def warm_start_weights(self) -> dict[str, Tensor]:
        return super().warm_start_weights() | {"relations": self.relations_with_inverses()}
