"""The likeliest missing triples, without scoring all pairs.

1. The queries that probably lack an answer are asked, as many as a budget allows.
2. The best of their answers are scored from their other side too.
3. Some of those candidates are validation triples. A logistic model learns from them how both sides' chances and gaps
   turn into one probability, whatever the relation.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.evaluation.logistic import LogisticModel, logistic
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.graph.scope import chosen_relations
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.probability.gaps import MISSING_FRACTION, gaps_of, likeliest_gaps
from kg_dist.ranking.features.rule_features import log_expected_answers
from kg_dist.ranking.predictor import Predictor
from kg_dist.rules.kernels import Floats
from kg_dist.store.graph import Triples
from kg_dist.store.model import StoredModel
from kg_dist.store.origins import open_origin

log = logging.getLogger(__name__)

MapBatches = Callable[[LoadedModel, Callable[[LoadedModel, Any], Any], Iterable[Any]], Iterator[Any]]
"""Gives a task's result for each batch, in order, here or on a cluster."""

_SCORES_PER_DISCOVERY, _FEWEST_QUERIES, _MOST_QUERIES = 10**10, 2000, 20_000
_QUERIES_AT_ONCE, _ANSWERS_PER_QUERY, _FEWEST_CANDIDATES, _CANDIDATES_PER_RESULT = 2048, 32, 8000, 4
_FEWEST_FOUND = 10
_PRIOR_WEIGHTS = np.array([0.5, 0.5, 0, 0, 0, 0, 0, 0, 0.5])
"""For `_features` and the intercept: a triple's odds are about its chance times its query's missing answers."""


class _Candidates(NamedTuple):
    triples: Triples
    features: Floats


def discover(model: LoadedModel, relation: int | None, k: int, map_batches: MapBatches) -> pl.DataFrame:
    relations = range(model.relations.count) if relation is None else [relation]
    triples, features = found = _find_candidates(model, relations, k, map_batches)
    odds, fraction = _calibrated(model, found, relations, map_batches)
    logits = odds.logits(features, triples[:, 1])
    is_old = model.known.contains(triples) | model.known.contains(triples[:, ::-1]) | model.false.contains(triples)
    is_new = np.flatnonzero(~is_old)
    best = is_new[np.argsort(-logits[is_new], kind="stable")[:k]]
    if fraction is None:
        log.warning(
            "This graph has too few validation triples to learn probabilities from, so these are only in order."
        )
    # That a triple is in no held-out split makes it less likely to be true.
    probabilities = logistic(logits[best] + np.log(fraction)) if fraction else [None] * len(best)
    return _table(model, triples[best], pl.Series(probabilities, dtype=pl.Float64))


def _find_candidates(model: LoadedModel, relations: Sequence[int], k: int, map_batches: MapBatches) -> _Candidates:
    """Neither they nor their reverses are in train. Nothing here looks at the held-out triples."""
    count, rule_features = model.relations.count, model.stage_with_rules.rule_features
    most = max(k, int(np.clip(_SCORES_PER_DISCOVERY // model.entities.count, _FEWEST_QUERIES, _MOST_QUERIES)))
    queries, is_cut = likeliest_gaps(rule_features, relations, most)
    log.info("Asking %s queries%s.", f"{len(queries.anchors):,}", ", those likeliest to lack an answer" * is_cut)
    parts = list(map_batches(model, _best_answers, _in_batches(queries)))
    answered = Queries(*np.concatenate([np.empty((3, 0), np.int64), *(np.stack(part[0]) for part in parts)], axis=1))
    expected = np.concatenate([np.empty(0), *(part[1] for part in parts)])

    is_head, relation_of = np.divmod(answered.relation_ids, count)
    triples = np.column_stack([answered.anchors, relation_of, answered.answers])
    is_reversed = (is_head > 0) | (model.graph.is_symmetric()[relation_of] & (answered.anchors > answered.answers))
    triples = np.where(is_reversed[:, None], triples[:, ::-1], triples)[np.argsort(-expected, kind="stable")]
    # A known fact turned round is wrong if its relation has a direction, and no news if it has none.
    backwards = Queries.one_side(triples[:, ::-1], count, ask_head=False)
    triples = triples[~rule_features.graph.known_answers(backwards).contains(backwards.answers)]
    firsts = np.sort(np.unique(triples, axis=0, return_index=True)[1])
    triples = triples[firsts[: max(min(most, _FEWEST_CANDIDATES), _CANDIDATES_PER_RESULT * k)]]

    sides = Queries.both_sides(triples, count)
    order, probabilities = np.argsort(sides.keys(), kind="stable"), np.empty(len(sides.anchors))
    probabilities[order] = np.concatenate(
        [np.empty(0), *map_batches(model, _log_probabilities, _in_batches(sides.take(order)))]
    )
    return _Candidates(
        triples, _features(probabilities.reshape(-1, 2), *(c.reshape(-1, 2) for c in gaps_of(rule_features, sides)))
    )


def _in_batches(queries: Queries) -> list[Queries]:
    """Of about equally many different queries. Those that ask the same stand together."""
    starts = np.flatnonzero(np.diff(queries.keys(), prepend=-1))[::_QUERIES_AT_ONCE].tolist()
    return [queries.take(slice(start, stop)) for start, stop in zip(starts, [*starts[1:], None], strict=False)]


def _best_answers(model: LoadedModel, queries: Queries) -> tuple[Queries, Floats]:
    """Each with the logarithm of its chance times its query's missing answers."""
    stage, rows, answers, values = model.stage_with_rules, [], [], []
    missing = np.log(gaps_of(stage.rule_features, queries).missing)
    for shortlists in stage.shortlists(queries):
        (logits,) = stage.logits(queries, shortlists, by_member=False)
        probabilities = shortlists.listed_scores(logits) - shortlists.anchor_terms[:, None]
        columns = np.argsort(-logits, axis=1, kind="stable")[:, :_ANSWERS_PER_QUERY]
        these, places = np.take_along_axis(shortlists.is_listed, columns, axis=1).nonzero()
        rows.append(these + shortlists.span.start)
        answers.append(shortlists.candidates[these, columns[these, places]])
        values.append(probabilities[these, columns[these, places]] + missing[rows[-1]])
    return queries.take(np.concatenate(rows))._replace(answers=np.concatenate(answers)), np.concatenate(values)


def _log_probabilities(model: LoadedModel, queries: Queries) -> Floats:
    """That each answer is the one which its query lacks, by a re-ranker that was fitted without that triple."""
    stage = model.stage_with_rules
    _, answers, fits = gaps_of(stage.rule_features, queries)
    return Predictor(stage.first, stage).held_out().score_answers(queries) - log_expected_answers(fits, answers)


def _features(log_probabilities: Floats, missing: Floats, answers: Floats, fits: Floats) -> Floats:
    """Each argument is [triples, 2], for the tail's query and the head's."""
    log_probabilities = log_probabilities.clip(-20, 0)
    expected = np.sort(log_probabilities + np.log(missing + 1e-6), axis=1)
    certainty = -np.log1p(-0.999 * np.exp(log_probabilities.max(axis=1)))
    sums = (values.sum(axis=1) for values in (log_probabilities, np.log1p(answers), answers == 0, np.log(fits + 1e-2)))
    return np.column_stack([expected, certainty, log_probabilities.max(axis=1), *sums])


def _calibrated(
    model: LoadedModel, found: _Candidates | None, asked: Sequence[int], map_batches: MapBatches
) -> tuple[LogisticModel, float | None]:
    """The odds of being true for a triple that is not in train, and the share of such true ones that are in no split.

    found: for the relations `asked`. If those have few validation triples, all relations' are used.
    The share is None if nothing could be learned.
    """
    graph, prior = model.facts, LogisticModel(_PRIOR_WEIGHTS, np.zeros(model.relations.count))
    if not graph.triple_count("valid"):
        return _from_earlier_run(model, prior, map_batches)
    is_held_out = chosen_relations(graph, graph.options["split.relations"])
    valid = KnownTriples(graph, ["valid"])
    relations = np.flatnonzero(is_held_out).tolist()
    if found is None or (set(relations) - set(asked) and valid.contains(found.triples).sum() < 10 * _FEWEST_FOUND):
        found = _find_candidates(model, relations, 1, map_batches)
    usable = is_held_out[found.triples[:, 1]]
    triples, features = found.triples[usable], found.features[usable]
    is_valid = valid.contains(triples)
    if is_valid.sum() < _FEWEST_FOUND:
        return prior, None
    held_out = graph.triple_count("valid") + graph.triple_count("test")
    missing = (graph.relation_counts()[is_held_out, 0].sum() + held_out) * MISSING_FRACTION / (1 - MISSING_FRACTION)
    odds = prior.fitted(features, triples[:, 1], is_valid, graph.triple_count("valid") / (held_out + missing))
    return odds, missing / (held_out + missing)


def _from_earlier_run(
    model: LoadedModel, prior: LogisticModel, map_batches: MapBatches
) -> tuple[LogisticModel, float | None]:
    """A final model has no validation triples, but the run that it started from may still be there."""
    try:
        origin = (
            open_origin(model.config.train.init_from) if model.config.train.init_from and model.has_vectors else None
        )
    except UserError:
        origin = None
    if not isinstance(origin, StoredModel) or not origin.graph.triple_count("valid"):
        return prior, None
    earlier = LoadedModel(origin)
    odds, fraction = _calibrated(earlier, None, (), map_batches)
    places = earlier.relations.ids_of(model.relations.of(np.arange(model.relations.count))).cast(pl.Int64)
    return odds._replace(offsets=np.append(odds.offsets, 0)[places.fill_null(-1)]), fraction


def _table(model: LoadedModel, triples: Triples, probabilities: pl.Series) -> pl.DataFrame:
    from kg_dist.inference.explain.reasons import best_in_words

    reasons = pl.Series(best_in_words(model, triples) if model.has_rules else [None] * len(triples), dtype=pl.String)
    names = model.entities.names_of(head_name=triples[:, 0], tail_name=triples[:, 2])
    table = labels_of_triples(model.entities, model.relations, triples)
    return table.with_columns(probability=probabilities, reason=reasons, **names)
