"""The likeliest missing triples, without scoring all pairs.

1. The queries that probably lack an answer are asked, as many as a budget allows.
2. The best of their answers get the model's probability, which scores them from their other side too.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from kg_dist.graph.queries import Queries
from kg_dist.inference.answers.probabilities import judge
from kg_dist.inference.curation.duplicates import rest_on_duplicates
from kg_dist.inference.explain.best_reasons import best_in_words
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.probability.candidates import Candidates, best_candidates, in_batches, likeliest_gaps
from kg_dist.probability.gaps import Floats, Gaps
from kg_dist.store.graph import Triples

if TYPE_CHECKING:
    from kg_dist.forecasting.forecaster import ForecastRanker

log = logging.getLogger(__name__)

MapBatches = Callable[[LoadedModel, Callable[[LoadedModel, Any], Any], Iterable[Any]], Iterator[Any]]
"""Gives a task's result for each batch, in order, here or on a cluster."""

_SCORES_PER_DISCOVERY, _FEWEST_QUERIES, _MOST_QUERIES = 10**10, 2000, 20_000
_FEWEST_CANDIDATES, _CANDIDATES_PER_RESULT, _CANDIDATES_AT_ONCE = 8000, 4, 4096
_ANSWERS_OF_A_FORECAST = 16


def discover(model: LoadedModel, relation: int | None, k: int, map_batches: MapBatches) -> pl.DataFrame:
    if model.forecasts:
        triples = _likely_events(model, model.forecasts, relation, k)
    else:
        triples = _likely_gaps(model, relation, k, map_batches)
    probabilities = np.full(len(triples), np.nan)
    if model.described_probability() and len(triples):
        # Triples that share their head's query then stand together.
        order = np.lexsort([triples[:, 0], triples[:, 1]])
        batches = np.array_split(triples[order], -(-len(triples) // _CANDIDATES_AT_ONCE))
        probabilities[order] = np.concatenate(list(map_batches(model, _probabilities, batches)))
    best = np.argsort(-probabilities, kind="stable")[:k]
    return _table(model, triples[best], probabilities[best])


def _likely_events(model: LoadedModel, ranker: "ForecastRanker", relation: int | None, k: int) -> Triples:
    """The best answers of the queries that have lately been busiest. Past facts are among them."""
    from kg_dist.forecasting.probability import as_triples

    (queries, counts), count = ranker.forecaster.recency.timeline.activity(ranker.time), model.relations.count
    counts *= relation is None or queries.relation_ids % count == relation
    busiest = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), max(k, _FEWEST_QUERIES))])
    top = ranker.top_answers(queries.take(busiest), _ANSWERS_OF_A_FORECAST, None, model.trained)
    best = np.argsort(-top.scores - np.log(counts[busiest[top.queries]]), kind="stable")
    best = best[: max(_FEWEST_QUERIES, _CANDIDATES_PER_RESULT * k)]
    triples = as_triples(queries.take(busiest[top.queries[best]])._replace(answers=top.ids[best]), count)
    is_mirror = model.graph.is_symmetric()[triples[:, 1]] & (triples[:, 0] > triples[:, 2])
    triples = np.unique(np.where(is_mirror[:, None], triples[:, ::-1], triples), axis=0)
    return triples[~model.false.contains(triples) & model.is_trained(triples)]


def _likely_gaps(model: LoadedModel, relation: int | None, k: int, map_batches: MapBatches) -> Triples:
    relations = range(model.relations.count) if relation is None else [relation]
    most = max(k, int(np.clip(_SCORES_PER_DISCOVERY // model.entities.count, _FEWEST_QUERIES, _MOST_QUERIES)))
    gaps = model.probability.gaps if model.probability else Gaps.counted(model.graph_in_use)
    queries, is_cut = likeliest_gaps(model.type_statistics, gaps, relations, most)
    log.info("Asking %s queries%s.", f"{len(queries.anchors):,}", ", those likeliest to lack an answer" * is_cut)
    found = Candidates.joined(list(map_batches(model, _candidates, [(gaps, batch) for batch in in_batches(queries)])))
    is_new = ~(model.known.contains(found.triples) | model.false.contains(found.triples)) & model.is_trained(
        found.triples
    )
    is_new &= ~rest_on_duplicates(model, found.triples)
    return found.triples[is_new][: max(min(most, _FEWEST_CANDIDATES), _CANDIDATES_PER_RESULT * k)]


def _candidates(model: LoadedModel, batch: tuple[Gaps, Queries]) -> Candidates:
    return best_candidates(model.predictor(), model.type_statistics, batch[0], model.trained, batch[1])


def _probabilities(model: LoadedModel, triples: Triples) -> Floats:
    return judge(model, model.predictor(), triples, are_new=True).probabilities


def _table(model: LoadedModel, triples: Triples, probabilities: Floats) -> pl.DataFrame:
    reasons = pl.Series(best_in_words(model, triples) if model.has_rules else [None] * len(triples), dtype=pl.String)
    names = model.entities.names_of(head_name=triples[:, 0], tail_name=triples[:, 2])
    table = labels_of_triples(model.entities, model.relations, triples)
    return table.with_columns(probability=pl.Series(probabilities, nan_to_null=True), reason=reasons, **names)
