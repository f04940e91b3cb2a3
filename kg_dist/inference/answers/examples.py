"""A few predictions to show at the end of a run."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kg_dist.evaluation.samples import sample_triples
from kg_dist.graph.facts import TRAIN
from kg_dist.graph.index import IndexUnion
from kg_dist.graph.scope import EvaluationScope
from kg_dist.inference.answers.best import AnswerOptions, Answers, best_answers
from kg_dist.inference.answers.predictions import answers_table
from kg_dist.inference.changes.as_of import as_of
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import Triples

_QUERIES = 3
_ANSWERS = 3


def for_examples(model: LoadedModel) -> LoadedModel:
    return as_of(model) if model.can_forecast else model.as_trained()


def example_triples(model: LoadedModel) -> Triples:
    """A seeded few that are within the run's evaluation scope, of different relations where there are several."""
    graph, scope = model.graph, EvaluationScope(model.graph, model.config.eval)
    parts = graph.triple_parts("test") if graph.triple_count("test") else graph.training_sample()
    triples = sample_triples(map(scope.among, parts), 100, model.config.seed)
    triples = triples[model.is_trained(triples)]
    is_repeat = ~np.isin(np.arange(len(triples)), np.unique(triples[:, 1], return_index=True)[1])
    return triples[np.argsort(is_repeat, kind="stable")[:_QUERIES]]


def example_answers(model: LoadedModel) -> Iterator[Answers]:
    """The best answers outside train, for each example. They are `known` if they were held out.

    model: from `for_examples`, or the held-out triples would give themselves away. A forecast looks past the last event
    instead, and its answers are `known` if they have occurred before.
    """
    scope, train = (
        EvaluationScope(model.graph, model.config.eval),
        IndexUnion(model.rule_features.graph if model.has_rules else model.paths_through(TRAIN)),
    )
    masks = [mask for mask in (scope.candidates, model.trained) if mask is not None]
    options = AnswerOptions(_ANSWERS, model.time is not None, np.logical_and.reduce(masks) if masks else None)
    for triple in example_triples(model)[:, None]:
        answers = best_answers(
            model.predictor(), train, model.false, triple, 2 if scope.asked(triple)[0, 0] else 0, options
        )
        yield answers._replace(known=model.known.contains(answers.triples))


def example_predictions(model: LoadedModel) -> pl.DataFrame | None:
    model = for_examples(model)
    tables = [answers_table(model, answers, model.has_rules) for answers in example_answers(model)]
    if not tables:
        return None
    table = pl.concat(tables).drop("rank", "embedding_score", strict=False)
    return table.drop("probability").rename({"known": "held_out"}) if model.time is None else table
