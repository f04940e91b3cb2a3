"""What the probability of a triple is made from: its score from both sides, and what the graph says about its ends."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Queries
from kg_dist.probability.gaps import Floats, Gaps
from kg_dist.store.graph import Triples

# Imported only where there are rules, so that a model without them answers without Numba.
if TYPE_CHECKING:
    from kg_dist.ranking.features.rule_features import RuleFeatures

PRIOR_WITH_RULES = np.array([0.5, 0.5, 0, 0, 0, 0, 0, 0, 0, 0.5])
"""For `with_rules` and the intercept: a triple's odds are about its probability of being the answer that its query
lacks, times the number of those."""

_LEAST_LOG_PROBABILITY, _OF_A_KIND = -20, 0.1


class Anchors(NamedTuple):
    """Each [queries]."""

    compatibilities: Floats
    answers: Floats
    missing: Floats


def describe_anchors(rule_features: "RuleFeatures", gaps: Gaps, queries: Queries) -> Anchors:
    found = np.empty((2, len(queries.anchors)))
    for relation_id in np.unique(queries.relation_ids).tolist():
        these = queries.relation_ids == relation_id
        found[:, these] = rule_features.as_anchors(np.ascontiguousarray(queries.anchors[these]), relation_id)
    return Anchors(found[0], found[1], gaps.missing(queries.relation_ids, found[1], found[0]))


def with_rules(rule_features: "RuleFeatures", gaps: Gaps, triples: Triples, scores: Floats, is_marked: bool) -> Floats:
    """scores: [triples, 2], of the tail and of the head. Returns [triples, 9]."""
    from kg_dist.ranking.features.rule_features import log_expected_answers

    count = len(gaps.answered) // 2
    anchors = describe_anchors(rule_features, gaps, Queries.both_sides(triples, count))
    compatibilities, answers, missing = (column.reshape(-1, 2) for column in anchors)
    log_probabilities = (scores - log_expected_answers(compatibilities, answers)).clip(_LEAST_LOG_PROBABILITY, 0)
    expected = np.sort(log_probabilities + np.log(missing + 1e-6), axis=1)
    if is_marked:
        # Such a fit leans on how sure an answer is, which says nothing if its anchor is not of a kind to have one.
        log_probabilities += np.log((compatibilities / _OF_A_KIND).clip(1e-3, 1))
    highest = log_probabilities.max(axis=1)
    certainty = -np.log1p(-0.999 * np.exp(highest))
    both = (log_probabilities, np.log1p(answers), answers == 0, np.log(compatibilities + 1e-2))
    is_reversed = rule_features.graph.contains(triples[:, ::-1])
    return np.column_stack([expected, certainty, highest, *(values.sum(axis=1) for values in both), is_reversed])


def without_rules(paths: GraphIndex, gaps: Gaps, triples: Triples, scores: Floats) -> Floats:
    """Needs no pass over the candidates. Returns [triples, 5], the embedding's score first."""
    count = len(gaps.answered) // 2
    queries = Queries.both_sides(triples, count)
    answers = paths.answers(queries).counts(None).astype(np.float64)
    missing = gaps.missing(queries.relation_ids, answers, gaps.answered[queries.relation_ids].astype(np.float64))
    both = (np.log(missing + 1e-6), np.log1p(answers), answers == 0)
    sums = (values.reshape(-1, 2).sum(axis=1) for values in both)
    return np.column_stack([scores.mean(axis=1), *sums, paths.contains(triples[:, ::-1])])
