"""Likely missing triples, without scoring all pairs: the best answers to the queries that probably lack one."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import RulesOptions
from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.distributed.group import Group
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.queries import Queries
from kg_dist.probability.features import describe_anchors
from kg_dist.probability.gaps import Floats, Gaps
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.predictor import Predictor
from kg_dist.rules.mining import mine_rules
from kg_dist.store.graph import Triples, join_triples

_MOST_LOOKED_AT, _LEAST_MISSING = 30_000_000, 1e-3
_ANSWERS_PER_QUERY, _QUERIES_AT_ONCE = 32, 2048


class Candidates(NamedTuple):
    triples: Triples
    expected: Floats
    """The logarithm of each one's probability of answering its query, times the answers that the query lacks."""

    @classmethod
    def joined(cls, parts: "Sequence[Candidates]") -> Self:
        """Each triple once, the most expected first. The order of the parts plays no part."""
        triples = join_triples([part.triples for part in parts])
        expected = np.concatenate([np.empty(0), *(part.expected for part in parts)])
        ends, relations = pair_key(triples[:, 0], triples[:, 2]), triples[:, 1]
        order = np.lexsort([-expected, relations, ends])
        firsts = order[(np.diff(ends[order], prepend=-1) != 0) | (np.diff(relations[order], prepend=-1) != 0)]
        best = firsts[np.argsort(-expected[firsts], kind="stable")]
        return cls(triples[best], expected[best])

    def take(self, which: NDArray[np.bool_] | NDArray[np.int64] | slice) -> Self:
        return type(self)(self.triples[which], self.expected[which])


def type_statistics(paths: GraphIndex) -> RuleFeatures:
    """For a model without rules: those of one step come with the entities' type compatibilities."""
    options = RulesOptions(length=1)
    return RuleFeatures(paths, mine_rules(paths, 1, options.budget, Group(), lambda *progress: None), options)


def likeliest_gaps(
    rule_features: RuleFeatures, gaps: Gaps, relations: Sequence[int], most: int, seed: int | None = None
) -> tuple[Queries, bool]:
    """At most so many queries of those relations, and whether any that may lack an answer had to be left out.

    seed: draw them in proportion to their priority, so that ordinary queries are among them too.
    """
    count, relation_count = rule_features.graph.entity_count, len(rule_features.graph.inverses) // 2
    relation_ids = np.unique(rule_features.graph.as_walked(np.add.outer([0, relation_count], relations)))
    size = min(count, max(1, _MOST_LOOKED_AT // len(relation_ids)))
    keys, priorities, is_cut = np.empty(0, np.int64), np.empty(0), size < count
    for turn, relation_id in enumerate(relation_ids.tolist()):
        # Ids are in random order, so any range of them is a sample.
        entities = (turn * size + np.arange(size)) % count
        compatibilities, answers = rule_features.as_anchors(entities, relation_id)
        missing = gaps.missing(relation_id, answers, compatibilities)
        is_open = missing >= _LEAST_MISSING
        # A hub lacks many answers, but each of them is harder to tell.
        these, own = pair_key(entities[is_open], relation_id), (missing / np.sqrt(1 + answers))[is_open]
        if seed is not None:
            own /= uniform(seed, these)
        keys, priorities = np.append(keys, these), np.append(priorities, own)
        if len(keys) > most:
            best, is_cut = np.argsort(-priorities, kind="stable")[:most], True
            keys, priorities = keys[best], priorities[best]
    keys.sort()
    return Queries(high_of(keys), low_of(keys), high_of(keys)), is_cut


def uniform(seed: int, *columns: NDArray[np.int64]) -> Floats:
    """A draw between 0 and 1 for each row."""
    return (hash_ids(seed, Purpose.PROBABILITY, *columns) + 1.0) / 2.0**64


def in_batches(queries: Queries) -> list[Queries]:
    return [queries.take(slice(at, at + _QUERIES_AT_ONCE)) for at in range(0, len(queries.anchors), _QUERIES_AT_ONCE)]


def best_candidates(
    predictor: Predictor, rule_features: RuleFeatures, gaps: Gaps, trained: NDArray[np.bool_] | None, queries: Queries
) -> Candidates:
    """None is in the graph of `rule_features`. trained: [entities], those that may be named, or None for all."""
    graph, count = rule_features.graph, len(rule_features.graph.inverses) // 2
    rows, answers, log_probabilities = (_by_reranker if predictor.second else _by_embedding)(predictor, graph, queries)
    expected = log_probabilities + np.log(describe_anchors(rule_features, gaps, queries).missing + 1e-9)[rows]
    anchors, (is_head, relations) = queries.anchors[rows], np.divmod(queries.relation_ids[rows], count)
    is_reversed = (is_head > 0) | ((graph.inverses[relations] == relations) & (anchors > answers))
    triples = np.column_stack([anchors, relations, answers])
    found = Candidates(np.where(is_reversed[:, None], triples[:, ::-1], triples), expected)
    return found if trained is None else found.take(trained[found.triples[:, 0]] & trained[found.triples[:, 2]])


_Answers = tuple[NDArray[np.int64], NDArray[np.int64], Floats]
"""Each one's query, its id, and the logarithm of its probability of being the answer that the query lacks."""


def _by_reranker(predictor: Predictor, graph: GraphIndex, queries: Queries) -> _Answers:
    found = []
    for stage, these in predictor.by_stage(queries):
        own = queries.take(these)
        for shortlists in stage.shortlists(own):
            (logits,) = stage.logits(own, shortlists, by_member=False)
            log_probabilities = shortlists.listed_scores(logits) - shortlists.anchor_terms[:, None]
            columns = np.argsort(-logits, axis=1, kind="stable")[:, :_ANSWERS_PER_QUERY]
            rows, places = np.take_along_axis(shortlists.is_listed, columns, axis=1).nonzero()
            cells = rows, columns[rows, places]
            found.append((these[rows + shortlists.span.start], shortlists.candidates[cells], log_probabilities[cells]))
    rows, answers, values = map(np.concatenate, zip(*found, strict=True))
    return rows, answers, values


def _by_embedding(predictor: Predictor, graph: GraphIndex, queries: Queries) -> _Answers:
    top = predictor.first.top_candidates(queries, _ANSWERS_PER_QUERY, graph.answers(queries), None)
    rows, columns = (top.ids >= 0).nonzero()
    answered = queries.take(rows)._replace(answers=top.ids[rows, columns])
    return rows, answered.answers, predictor.first.score_answers(answered) - top.normalisers[rows]
