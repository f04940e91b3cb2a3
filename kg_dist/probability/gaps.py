"""Where a graph probably lacks facts: how many answers each query is missing, judged from counts alone.

Suppose that a small share of the facts were lost at random. A query that has n answers then lacks about
(n + 1) * f(n + 1) / f(n) times that share, where f(n) counts the entities that have n answers under its relation id.
This is Robbins' estimator. So nobody who has a birthplace lacks another, but an actor of many films lacks a few.
For a query without answers, f(0) must count only the entities that the relation applies to, which their fit tells.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.rules.kernels import Floats

MISSING_FRACTION = 0.1
"""Of a graph's facts. No data can tell it, so it is assumed."""
_MOST_LOOKED_AT, _MOST_COUNTED = 30_000_000, 50_000
_PRIOR_ENTITIES, _LEAST_FIT, _LEAST_MISSING = 5, 1e-3, 1e-3


class Gaps(NamedTuple):
    """Each [queries]."""

    missing: Floats
    answers: Floats
    fits: Floats


def gaps_of(rule_features: RuleFeatures, queries: Queries) -> Gaps:
    found = np.empty((3, len(queries.anchors)))
    for relation_id in np.unique(queries.relation_ids).tolist():
        these = queries.relation_ids == relation_id
        found[:, these] = _of_entities(rule_features, queries.anchors[these], relation_id)
    return Gaps(*found)


def likeliest_gaps(rule_features: RuleFeatures, relations: Sequence[int], most: int) -> tuple[Queries, bool]:
    """At most so many queries of those relations, and whether any that may lack an answer had to be left out."""
    count, relation_count = rule_features.graph.entity_count, len(rule_features.graph.inverses) // 2
    relation_ids = np.unique(rule_features.graph.as_walked(np.add.outer([0, relation_count], relations)))
    size = min(count, max(1, _MOST_LOOKED_AT // len(relation_ids)))
    keys, priorities, is_cut = np.empty(0, np.int64), np.empty(0), size < count
    for turn, relation_id in enumerate(relation_ids.tolist()):
        # Ids are in random order, so any range of them is a sample.
        entities = (turn * size + np.arange(size)) % count
        missing, answers, _ = _of_entities(rule_features, entities, relation_id)
        is_open = missing >= _LEAST_MISSING
        keys = np.append(keys, entities[is_open] << 32 | relation_id)
        # A hub lacks many answers, but each of them is harder to tell.
        priorities = np.append(priorities, (missing / np.sqrt(1 + answers))[is_open])
        if len(keys) > most:
            best, is_cut = np.argsort(-priorities, kind="stable")[:most], True
            keys, priorities = keys[best], priorities[best]
    keys.sort()
    return Queries(keys >> 32, keys & (2**32 - 1), keys >> 32), is_cut


def _of_entities(rule_features: RuleFeatures, entities: Ids, relation_id: int) -> Gaps:
    fits, answers = rule_features.as_anchors(np.ascontiguousarray(entities), relation_id)
    counted = rule_features.as_anchors(np.arange(min(rule_features.graph.entity_count, _MOST_COUNTED)), relation_id)[1]
    frequencies = np.append(np.bincount(counted.astype(np.int64), minlength=2), [0, 0])
    answered = frequencies[1:].sum()
    # Where few entities have so many answers, a geometric distribution with the same mean stands in.
    decay = 1 - (answered + 0.5) / (counted.sum() + 1)

    def frequency(of_answers: Floats) -> Ids:
        return frequencies.take(of_answers.astype(np.int64), mode="clip")

    ratios = (frequency(answers + 1) + _PRIOR_ENTITIES * decay) / (frequency(answers) + _PRIOR_ENTITIES)
    lost = MISSING_FRACTION * (fits + _LEAST_FIT) * (frequencies[1] + 0.5) / (answered + 1)
    missing = np.where(answers > 0, MISSING_FRACTION * (answers + 1) * ratios, lost / (lost + 1 - fits.clip(max=1)))
    return Gaps(missing, answers, fits)
