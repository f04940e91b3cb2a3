"""Queries by label, answered as tables."""

import logging
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import of_type
from kg_dist.inference.answers.best import AnswerOptions, Answers, best_answers
from kg_dist.inference.answers.probabilities import probabilities_of
from kg_dist.inference.labels import ids_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ops.catalogue import EAGER, cpu_kernels
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import COLUMNS, Triples

log = logging.getLogger(__name__)

QueryBatch = tuple[Ids, Triples]
"""The positions of some queries among all, and their ids."""

MISSING = -1
QUERIES_AT_ONCE = 8192
_MOST_ANSWERS_AT_ONCE = 2**21
_QUERIES_WORTH_COMPILING = 1000


def require_answers(k: int) -> None:
    if not isinstance(k, Integral):
        raise UserError(f"k={k!r} is not a whole number. Say how many answers you want, such as k=10.")
    if k < 1:
        raise UserError(f"k={k} asks for no answers. Use 1 or more.")


def checked_answer_options(
    model: LoadedModel,
    k: int,
    include_known: bool | None,
    candidate_type: str | None,
    candidates: Iterable[str] | None,
    why: bool = False,
) -> AnswerOptions:
    require_answers(k)
    include_known = model.time is not None if include_known is None else include_known
    k = min(int(k), max(model.entities.count, model.relations.count))
    if why and not model.has_rules:
        log.warning("This model has no rules, so it gives no reasons. Repeat its run with rules.enabled=true.")
    if candidate_type is None and candidates is None:
        return AnswerOptions(k, include_known, model.trained, why)
    allowed = np.full(model.entities.count, candidates is None)
    allowed[model.entities.known_ids(candidates if candidates is not None else [])] = True
    if candidate_type is not None:
        allowed &= of_type(model.types, candidate_type)
    return AnswerOptions(k, include_known, allowed if model.trained is None else allowed & model.trained, why, True)


def predict_one(model: LoadedModel, given: tuple[str | None, ...], answer_options: AnswerOptions) -> pl.DataFrame:
    if given.count(None) != 1:
        raise UserError("Give exactly two of head, relation and tail; the third is predicted.")
    parts = zip((model.entities, model.relations, model.entities), given, strict=True)
    query = np.array([[MISSING if label is None else labels.id_of(label) for labels, label in parts]])
    _refuse_limits_on_relations(query, answer_options)
    if not _can_answer(model, query)[0]:
        raise UserError(_untrained(model, query[0]))
    return answers_table(
        model,
        _answered(model, model.predictor(), query, given.index(None), answer_options),
        answer_options.why,
    )


def batches_of(model: LoadedModel, queries: pl.DataFrame, answer_options: AnswerOptions) -> Iterator[QueryBatch]:
    """queries: by label, with a null in each row. Gives those whose labels the model has."""
    ids = ids_of_triples(model.entities, model.relations, queries)
    usable = known_rows(model, queries, ids, "queries")
    positions, triples = np.flatnonzero(usable), ids.filter(usable).cast(pl.Int64).fill_null(MISSING).to_numpy()
    _refuse_limits_on_relations(triples, answer_options)
    if not (can_answer := _can_answer(model, triples)).all():
        cause = _untrained(model, triples[~can_answer][0])
        if not can_answer.any():
            raise UserError(cause)
        log.warning("%s of the queries get no answers. %s", f"{(~can_answer).sum():,}", cause)
        positions, triples = positions[can_answer], triples[can_answer]
    size = max(1, min(QUERIES_AT_ONCE, _MOST_ANSWERS_AT_ONCE // min(answer_options.k, model.entities.count)))
    return ((positions[at : at + size], triples[at : at + size]) for at in range(0, len(positions), size))


def predict_batch(answer_options: AnswerOptions, model: LoadedModel, batch: QueryBatch) -> pl.DataFrame:
    """In the order asked. `query` counts the queries from 0."""
    (positions, queries), found = batch, []
    # Products need no kernel, and compiling the others takes longer than a few queries do.
    is_worth_compiling = len(queries) >= _QUERIES_WORTH_COMPILING and model.link_model.scorer.operations
    predictor = model.predictor(cpu_kernels() if is_worth_compiling else EAGER)
    for missing in range(3):
        these = np.flatnonzero(queries[:, missing] == MISSING)
        if len(these):
            answers = _answered(model, predictor, queries[these], missing, answer_options)
            found.append(
                answers_table(model, answers, answer_options.why, predictor, query=positions[these][answers.queries])
            )
    return pl.concat(found).sort("query", maintain_order=True)


def _answered(
    model: LoadedModel, predictor: Predictor, queries: Triples, missing: int, answer_options: AnswerOptions
) -> Answers:
    relations = None if model.trained_relations.all() else model.trained_relations
    answer_options = answer_options._replace(allowed=relations) if missing == 1 else answer_options
    return best_answers(predictor, model.known, model.false, queries, missing, answer_options)


def known_rows(model: LoadedModel, labelled: pl.DataFrame, ids: pl.DataFrame, what: str) -> pl.Series:
    """Whether the model has all the labels of each row. Says what the first other one may have meant."""
    lacks = pl.DataFrame(labelled[name].is_not_null() & ids[name].is_null() for name in COLUMNS)
    is_known = ~lacks.select(pl.any_horizontal(pl.all())).to_series()
    if not is_known.all():
        row = (~is_known).arg_true()[0]
        label = labelled[column := COLUMNS[lacks.row(row).index(True)]][row]
        near = (model.relations if column == "relation" else model.entities).spelt_near(label)
        example = f"a label that the model lacks, such as the {column} {label!r}. The nearest are {near}."
        if not is_known.any():
            raise UserError(f"Each of the {what} has {example} Check the labels, and input.columns.")
        log.warning("%s of the %s have %s", f"{(~is_known).sum():,}", what, example)
    return is_known


def require_trained(model: LoadedModel, entity: int) -> None:
    if model.trained is not None and not model.trained[entity]:
        raise UserError(_untrained(model, np.array([entity, MISSING, MISSING])))


def require_embedded(model: LoadedModel, entity: int) -> None:
    require_trained(model, entity)
    if model.embedded is not None and not model.embedded[entity]:
        raise UserError(f"The entity {model.entities.of([entity])[0]!r} has only a text, and no vector. Give it links.")


def _can_answer(model: LoadedModel, queries: Triples) -> NDArray[np.bool_]:
    ends = (
        True if model.trained is None else (model.trained[queries[:, ::2]] | (queries[:, ::2] == MISSING)).all(axis=1)
    )
    return ends & (model.trained_relations[queries[:, 1]] | (queries[:, 1] == MISSING))


def _untrained(model: LoadedModel, query: Ids) -> str:
    if query[1] != MISSING and not model.trained_relations[query[1]]:
        relation = model.relations.of(query[1:2])[0]
        return f"The relation {relation!r} has no training triple, so the model knows nothing about it."
    assert model.trained is not None
    entity = next(end for end in query[::2] if end != MISSING and not model.trained[end])
    if model.time is not None:
        return f"The entity {model.entities.of([entity])[0]!r} has no event before that time. Ask about a later one."
    return (
        f"The entity {model.entities.of([entity])[0]!r} has no training triple, so the model knows nothing about it. "
        + "Train with facts about it"
        + (", or add them with `update` or --links." if model.link_model.encoder.uses_neighbours else ".")
    )


def _refuse_limits_on_relations(queries: Triples, answer_options: AnswerOptions) -> None:
    if answer_options.is_limited and (queries[:, 1] == MISSING).all():
        raise UserError("A type or a list of candidates limits entities, but here the relation is missing. Drop it.")


def answers_table(
    model: LoadedModel, answers: Answers, why: bool, predictor: Predictor | None = None, **more: Any
) -> pl.DataFrame:
    heads, relations, tails = answers.triples.T
    labels = {
        "head": model.entities.of(heads),
        "relation": model.relations.of(relations),
        "tail": model.entities.of(tails),
    }
    figures = {"score": answers.scores, "rank": answers.ranks, "known": answers.known}
    probabilities = probabilities_of(model, predictor or model.predictor(), answers.triples, answers.known)
    probability = pl.Series("probability", probabilities, nan_to_null=True)
    names = model.entities.names_of(head_name=heads, tail_name=tails)
    reasons = _reasons(model, answers) if why else []
    head, relation, tail, *named = (column.alias(name) for name, column in (labels | names).items())
    return pl.DataFrame([head, relation, tail, *_columns(figures), probability, *named, *reasons, *_columns(more)])


def _reasons(model: LoadedModel, answers: Answers) -> list[pl.Series]:
    """The embedding's own score for each answer, and its reason. Null where the model has none."""
    triples, first, scores, words = answers.triples, model.predictor().first, None, None
    if model.has_vectors and len(triples) and model.time is None:
        queries = Queries.one_side(triples, model.relations.count, ask_head=answers.missing == 0)
        scores = first.score_triples(triples) if answers.missing == 1 else first.score_answers(queries)
    if model.has_rules:
        from kg_dist.inference.explain.best_reasons import best_in_words

        words = best_in_words(model, triples)
    nulls = [None] * len(triples)
    return [
        pl.Series("embedding_score", nulls if scores is None else scores, pl.Float32),
        pl.Series("reason", words or nulls, pl.String),
    ]


def _columns(arrays: dict[str, Any]) -> list[pl.Series]:
    """Polars takes a list of these faster than a dictionary."""
    return [pl.Series(name, values) for name, values in arrays.items()]
