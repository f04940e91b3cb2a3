"""How wrong each of a model's test triples looks, and what would be likelier in its place."""

import numpy as np
import polars as pl

from kg_dist.evaluation.false_triples import generate_false_triples
from kg_dist.evaluation.logistic import LogisticModel, logistic
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.queries import Queries
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.rules.kernels import Floats
from kg_dist.store.graph import Triples

MOST_EXPLAINED = 50
_MOST_EXAMPLES, _TRIPLES_AT_ONCE = 20_000, 2**17
_PRIOR_WEIGHTS = np.array([-0.25, -0.25, 0, 0, -2])


def judge_test_triples(model: LoadedModel) -> pl.DataFrame:
    """The columns of an audit. The most suspect rows also get `reason` and `suggestion_reason`, their best paths."""
    graph, seed = model.graph, model.config.seed
    is_trained = np.zeros(graph.entity_count, bool)
    for part in graph.triple_parts("train"):
        is_trained[part[:, ::2]] = True
    real, made_up = generate_false_triples(graph, sample_split(graph, "test", _MOST_EXAMPLES, seed), model.known, seed)

    def can_judge(triples: Triples) -> np.ndarray:
        """A model knows nothing about an entity whose only triples were held out."""
        return is_trained[triples[:, 0]] & is_trained[triples[:, 2]]

    usable = can_judge(real) & can_judge(made_up)
    examples, odds, tables = np.concatenate([real[usable], made_up[usable]]), None, []
    for part in graph.triple_parts("test"):
        for triples in np.array_split(part, -(-len(part) // _TRIPLES_AT_ONCE)) if len(part) else ():
            # Scored together, the examples share most of their queries with the first triples.
            scored = np.concatenate([triples, examples]) if odds is None else triples
            scores, of_examples = np.split(_scores(model, scored), [len(triples)])
            if odds is None:
                prior, is_made_up = (
                    LogisticModel(_PRIOR_WEIGHTS, np.zeros(graph.relation_count)),
                    np.repeat([False, True], usable.sum()),
                )
                odds = prior.fitted(_features(of_examples), examples[:, 1], is_made_up)
            suspicion = np.where(can_judge(triples), logistic(odds.logits(_features(scores), triples[:, 1])), 0.5)
            tables.append(_table(model, triples, suspicion, np.where(is_trained[triples[:, 0]], scores[:, 0], np.inf)))
    return pl.concat(tables)


def _scores(model: LoadedModel, triples: Triples) -> Floats:
    """[triples, 2]: of the tail and of the head."""
    return model.predictor().score_answers(Queries.both_sides(triples, model.relations.count)).reshape(-1, 2)


def _features(scores: Floats) -> Floats:
    scores = scores.clip(-30, 30)
    return np.column_stack([scores, scores.min(axis=1), (scores**2).sum(axis=1) / 20])


def _table(model: LoadedModel, triples: Triples, suspicion: Floats, tail_scores: Floats) -> pl.DataFrame:
    queries = Queries.one_side(triples, model.relations.count, ask_head=False)
    top = model.predictor().top_answers(queries, 1, model.known.answers(queries).joined(model.false.answers(queries)))
    corrected, is_better = triples.copy(), np.zeros(len(triples), bool)
    corrected[top.queries, 2], is_better[top.queries] = top.ids, top.scores > tail_scores[top.queries]
    names = model.entities.names_of(head_name=triples[:, 0], tail_name=triples[:, 2], suggestion_name=corrected[:, 2])
    table = labels_of_triples(model.entities, model.relations, triples).with_columns(
        suspicion=suspicion, suggestion=model.entities.of(corrected[:, 2]), **names
    )
    worst = np.argsort(-suspicion, kind="stable")[:MOST_EXPLAINED]
    for column, these in (("reason", triples), ("suggestion_reason", corrected)):
        reasons = pl.repeat(None, len(triples), dtype=pl.String, eager=True)
        if model.has_rules:
            from kg_dist.inference.explain.reasons import best_in_words

            words = dict(zip(worst.tolist(), best_in_words(model, these[worst]), strict=True))
            reasons = pl.Series(map(words.get, range(len(triples))), dtype=pl.String)
        table = table.with_columns(reasons.alias(column))
    return table.with_columns(pl.when(pl.Series(is_better)).then(pl.col("^suggestion.*$")).name.keep())
