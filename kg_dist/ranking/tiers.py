"""The second stage: each query's shortlist, re-ranked, and how its scores join those of all other candidates.

A score depends on the query and the model alone. It is the logarithm of the candidate's probability of being a missing
answer, plus a term for how many answers the anchor should have. A query's candidates fall into four tiers:

1. the answers that the graph has, in the first stage's order;
2. the shortlist, in the re-ranker's order, but first those whose twin the graph has;
3. all others, in the first stage's order;
4. the anchor itself, if the relation has no loops.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.graph.twins import Twins
from kg_dist.ranking.features.base import FeatureGroup, Listed
from kg_dist.ranking.features.rule_features import GRAPH_FEATURES, Observer, RuleFeatures, log_expected_answers
from kg_dist.ranking.features.vectors import KNOWN_ANCHORS
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.retrievers.base import FirstStage, Retriever
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.top import Allowed
from kg_dist.rules.kernels import Floats

_QUERIES_PER_PASS, _MOST_AT_ONCE, _FLOATS_AT_ONCE = 8192, 256, 2**25
_CANDIDATES_PER_PASS, _CANDIDATES_AT_ONCE = 2**21, 2**16
_IMPLIED = 1e6
"""Added to the logit of a candidate that its twin implies."""
_ANCHOR_COLUMNS = [GRAPH_FEATURES.index(name) for name in ("anchor's type compatibility", "anchor's answers")]


class Shortlists(NamedTuple):
    """Of some queries, before the re-ranker."""

    span: slice
    """Their positions among all the queries."""
    candidates: Ids
    """[queries, n], with -1 for none. Column 0 is the anchor's."""
    is_listed: NDArray[np.bool_]
    """[queries, n]: whether the candidate belongs to the second tier."""
    is_implied: NDArray[np.bool_]
    """[queries, n]: whether it is listed, and the graph has its twin."""
    first_scores: Floats
    """[queries, n], by the first stage."""
    inputs: Tensor
    """[queries, n, inputs], for the re-ranker."""
    is_anchor_last: NDArray[np.bool_]
    normalisers: Floats
    lowest: Floats
    cuts: Floats
    """[queries]: a log-softmax that none of the third tier exceeds."""
    anchor_terms: Floats
    """[queries]: the anchor's `log_expected_answers`, which is part of every score."""

    def listed_scores(self, logits: Floats) -> Floats:
        """logits: [..., queries, n], and -inf where none is listed. The probability at the cut is added to each."""
        # An implied candidate is no rival of the others: it does not make them less likely to be missing.
        logits = np.where(self.is_implied, -np.inf, logits)
        highest = logits.max(axis=-1, keepdims=True, initial=-1e30)
        probabilities = np.exp(logits - highest)
        probabilities *= -np.expm1(self.cuts[:, None]) / np.maximum(probabilities.sum(axis=-1, keepdims=True), 1)
        with np.errstate(divide="ignore"):
            log_probabilities = np.logaddexp(np.log(probabilities), self.cuts[:, None])
        return self.anchor_terms[:, None] + np.where(self.is_implied, 0, log_probabilities)

    def other_scores(self, rows: Ids, entities: Ids, first_scores: Floats, is_known: NDArray[np.bool_]) -> Floats:
        """For candidates of the other tiers. rows: each one's query."""
        is_last = self.is_anchor_last[rows] & (entities == self.candidates[rows, 0])
        log_probabilities = np.where(is_last, self.lowest[rows] - 1, first_scores) - self.normalisers[rows]
        return self.anchor_terms[rows] + np.where(
            is_known, np.logaddexp(0, log_probabilities), np.minimum(log_probabilities, self.cuts[rows])
        )


@dataclass(frozen=True)
class SecondStage:
    """The rules are its last retriever, since one walk both proposes candidates and describes all of them."""

    first: FirstStage
    rule_features: RuleFeatures
    groups: Sequence[FeatureGroup]
    reranker: Reranker | None
    """None while it is being fitted."""
    scope: EvaluationScope | None = None
    """If it names a type, the shortlists of its queries also hold the best candidates of that type."""
    twins: Twins | None = None
    retrievers: Sequence[Retriever] = ()
    """Further ones. Each adds up to half as many candidates as the shortlist has."""
    optional_groups: Sequence[FeatureGroup] = ()
    """They follow the others, and a re-ranker takes them only if validation shows a gain."""

    @property
    def has_vectors(self) -> bool:
        return isinstance(self.first, EmbeddingRanker)

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """A re-ranker gets those that it was fitted on, whatever groups there are by now."""
        groups = *self.groups, *self.optional_groups
        return self.reranker.names if self.reranker else tuple(name for group in groups for name in group.names)

    @property
    def proposal_count(self) -> int:
        """The rules' own, which end a shortlist."""
        return min(self.rule_features.options.shortlist // 3, self.rule_features.graph.entity_count)

    def on(self, graph: GraphIndex) -> Self:
        """The same model, with paths through other facts."""
        return replace(self, rule_features=self.rule_features.on(graph))

    def shortlists(
        self, queries: Queries, observe: Observer | None = None, also: Ids | None = None
    ) -> Iterator[Shortlists]:
        """The queries' own `answers` are ignored. also: [queries, m], further candidates, known or not."""
        graph, length = self.rule_features.graph, self.rule_features.options.shortlist
        leading, typed = length - length // 3, self.scope.candidates if self.scope else None
        width = self.first.vectors.width if isinstance(self.first, EmbeddingRanker) else 1
        floats = 2 * length * (1 + KNOWN_ANCHORS) * width
        at_once = max(1, min(_MOST_AT_ONCE, _FLOATS_AT_ONCE // floats))
        per_pass = min(_QUERIES_PER_PASS, _CANDIDATES_PER_PASS // length)
        at_once = min(at_once, _CANDIDATES_AT_ONCE // length)
        for start in range(0, len(queries.anchors), per_pass):
            some = queries.take(slice(start, start + per_pass))
            known = graph.answers(some)
            top_candidates = self.first.top_candidates(some, leading, known, typed)
            listed = np.hstack([some.anchors[:, None], top_candidates.ids])
            if typed is not None:
                overall, of_type = np.split(listed[:, 1:], 2, axis=1)
                is_repeat = typed[overall].sum(axis=1, where=overall >= 0)[:, None] > np.arange(of_type.shape[1])
                of_type[is_repeat | ~self._is_typed[some.relation_ids, None]] = -1
            for retriever in self.retrievers:
                listed = _with_new(listed, retriever.candidates(some, length // 2, known), known)
            if also is not None:
                listed = _with_new(listed, also[start : start + per_pass], None)
            is_known = known.contains(some.anchors)
            for at in range(0, len(listed), at_once):
                these = slice(at, min(at + at_once, len(listed)))
                span = slice(start + these.start, start + these.stop)
                found = listed[these], top_candidates.normalisers[these], top_candidates.lowest[these], is_known[these]
                yield self._with_features(span, some.take(these), *found, observe)

    def logits(self, queries: Queries, shortlists: Shortlists, by_member: bool) -> Floats:
        """[members, queries, n], or [1, queries, n] for their mean. -inf where none is listed."""
        assert self.reranker is not None
        logits = self.reranker.logits(shortlists.inputs, queries.relation_ids[shortlists.span]).double().numpy()
        logits = (logits if by_member else logits.mean(axis=0, keepdims=True)) + _IMPLIED * shortlists.is_implied
        return np.where(shortlists.is_listed, logits, -np.inf)

    def _with_features(
        self,
        span: slice,
        queries: Queries,
        listed: Ids,
        normalisers: Floats,
        lowest: Floats,
        is_loop_known: NDArray[np.bool_],
        observe: Observer | None,
    ) -> Shortlists:
        rule_features, length = self.rule_features, self.rule_features.options.shortlist
        shifted: Observer | None = None if observe is None else lambda at, *seen: observe(span.start + at, *seen)
        candidates, features = rule_features.features(queries, listed, self.proposal_count, self._eligible, shifted)
        is_anchor_last = ~is_loop_known & (
            rule_features.rules.has_loops[rule_features.graph.as_walked(queries.relation_ids)] == 0
        )
        is_listed = candidates >= 0
        is_listed[:, 0] = ~is_anchor_last & ~is_loop_known

        filled = np.where(candidates >= 0, candidates, queries.anchors[:, None])
        scores = self.first.score_candidates(queries, filled).double().numpy()
        log_probabilities = scores - normalisers[:, None]
        leading = slice(1, 1 + min(length - length // 3, self.first.count))
        cuts = log_probabilities[:, leading].min(axis=1, where=is_listed[:, leading], initial=0)
        is_implied = np.zeros_like(is_listed)
        if self.twins and rule_features.options.direct_links:
            is_implied = is_listed & self.twins.imply(rule_features.graph, queries, candidates)
        if self.reranker is not None:
            # Without a re-ranker, being proposed must not lift a candidate above those that the first stage prefers.
            is_listed &= (self.reranker.choices[queries.relation_ids, None] >= 0) | (log_probabilities >= cuts[:, None])
            is_listed |= is_implied
        inputs = self._inputs(
            Listed(queries, filled, rule_features.graph, scores, normalisers, torch.from_numpy(features))
        )
        anchor_terms = log_expected_answers(*features[:, 0, _ANCHOR_COLUMNS].T.astype(np.float64))
        return Shortlists(
            span,
            candidates,
            is_listed,
            is_implied,
            scores,
            inputs,
            is_anchor_last,
            normalisers,
            lowest,
            cuts,
            anchor_terms,
        )

    def _inputs(self, listed: Listed) -> Tensor:
        groups = [
            group
            for group in (*self.groups, *self.optional_groups)
            if not set(group.names).isdisjoint(self.input_names)
        ]
        names = tuple(name for group in groups for name in group.names)
        inputs = torch.cat([group.inputs(listed) for group in groups], dim=-1)
        return inputs if names == self.input_names else inputs[..., [*map(names.index, self.input_names)]]

    def _eligible(self, relation_id: int) -> Allowed:
        return self.scope.candidates if self.scope and self._is_typed[relation_id] else None

    @cached_property
    def _is_typed(self) -> NDArray[np.bool_]:
        """[relation ids]"""
        assert self.scope is not None
        return self.scope.relation_ids() & (self.scope.candidates is not None)


def _with_new(listed: Ids, proposed: Ids, known: KnownAnswers | None) -> Ids:
    """Both are [queries, n]. A proposal that is known, or is listed already, becomes -1."""
    joined = np.hstack(
        [listed, proposed if known is None else np.where(known.contains(proposed.T.clip(0)).T, -1, proposed)]
    )
    firsts = np.unique(pair_key(np.arange(len(joined))[:, None], joined + 1), return_index=True)[1]
    is_first = np.isin(np.arange(joined.size), firsts).reshape(joined.shape)
    return np.where(is_first, joined, -1)
