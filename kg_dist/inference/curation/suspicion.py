"""How wrong each of a model's test triples looks, and what would be likelier in its place."""

import numpy as np
import polars as pl

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.evaluation.false_triples import generate_false_triples
from kg_dist.evaluation.logistic import Examples, fit_logistic, logistic, logit, positive_fraction
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.inference.curation.objections import cases_against
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.rules.kernels import Floats
from kg_dist.store.graph import COLUMNS, Triples

MOST_EXPLAINED = 50
_MOST_EXAMPLES, _TRIPLES_AT_ONCE = 20_000, 2**17
_GROUPS = 4
_PRIOR_WEIGHTS = np.array([-0.25, -0.25, *[0] * 12, -2])


def judge_test_triples(model: LoadedModel) -> pl.DataFrame:
    """The columns of an audit, for `with_suspicion`. The most suspect rows also get the `case` against them.

    `log_odds` compares a triple with those made up by swapping an end, and `made_up_above` is the fraction of those
    that look at least as wrong.
    """
    model = model.as_trained()
    graph, seed = model.graph, model.config.seed
    real, made_up = generate_false_triples(
        graph, sample_split(graph, "test", _MOST_EXAMPLES, seed), KnownTriples(graph), seed
    )
    usable = model.is_trained(real) & model.is_trained(made_up)
    examples, is_made_up = np.concatenate([real[usable], made_up[usable]]), np.repeat([False, True], usable.sum())
    sources, odds, tables = np.tile(real[usable], (2, 1)), None, []
    for part in graph.triple_parts("test"):
        for triples in np.array_split(part, -(-len(part) // _TRIPLES_AT_ONCE)) if len(part) else ():
            # Scored together, the examples share most of their queries with the first triples.
            scored, origins = (np.vstack([triples, each]) if odds is None else triples for each in (examples, sources))
            features, inputs = np.split(_features(model, scored, origins, triples), [len(triples)])
            if odds is None:
                odds = fit_logistic(Examples(inputs, examples[:, 1], is_made_up), graph.relation_count, _PRIOR_WEIGHTS)
                of_made_up = np.sort(odds.logits(inputs, examples[:, 1])[is_made_up])
            log_odds = np.where(model.is_trained(triples), odds.logits(features, triples[:, 1]), np.nan)
            above = 1 - of_made_up.searchsorted(log_odds) / max(1, len(of_made_up))
            tables.append(_table(model, triples, log_odds, features[:, 0]).with_columns(made_up_above=above))
    return pl.concat(tables)


def with_suspicion(judged: pl.DataFrame) -> tuple[pl.DataFrame, float]:
    """judged: of all folds. Returns it with the most suspect first, and the estimated fraction of wrong triples."""
    judged = judged.sort("log_odds", *COLUMNS, descending=[True, False, False, False], nulls_last=True)
    wrong = positive_fraction(judged.drop_nulls("log_odds")["made_up_above"].to_numpy())
    suspicion = logistic(judged["log_odds"].to_numpy() + logit(np.array(wrong)))
    judged = judged.with_columns(log_odds=pl.Series(suspicion, nan_to_null=True)).rename({"log_odds": "suspicion"})
    return judged.drop("made_up_above"), wrong


def _features(model: LoadedModel, triples: Triples, sources: Triples, others: Triples) -> Floats:
    """[triples, 14], the tail's score first. sources: the test triple that each one is, or was made from.

    A score is a share of its query's missing answers, so it means little without how many answers the query has.
    """
    queries, own = (Queries.both_sides(each, model.relations.count) for each in (triples, sources))
    held_out = model.facts.test.answers(queries).counts(None) - (queries.keys() == own.keys())
    counts = np.log1p([held_out, model.given.answers(queries).counts(None)])
    by_side = [each.reshape(-1, 2) for each in (*counts, model.embedding().score_answers(queries))]
    alone = model.predictor().score_answers(queries).reshape(-1, 2)
    beside = _scores_beside(model, triples, sources, others) if model.has_rules else alone
    return np.column_stack([_with_curvature(alone), _with_curvature(beside), *by_side])


def _scores_beside(model: LoadedModel, triples: Triples, sources: Triples, others: Triples) -> Floats:
    """[triples, 2]. Most of the `others` are true, so all but a triple's own group of them serve as facts on paths."""

    def groups(some: Triples) -> np.ndarray:
        """By the two ends, so that twins stay together."""
        return hash_ids(model.config.seed, Purpose.AUDIT, *np.sort(some[:, ::2], axis=1).T) % np.uint64(_GROUPS)

    scores = np.zeros((len(triples), 2))
    for group in np.unique(own := groups(sources)):
        added = others[groups(others) != group]
        predictor = model.predictor().on(model.rule_features.graph.with_changes(added, added[:0], model.entities.count))
        queries = Queries.both_sides(triples[own == group], model.relations.count)
        scores[own == group] = predictor.score_answers(queries).reshape(-1, 2)
    return scores


def _with_curvature(scores: Floats) -> Floats:
    scores = scores.clip(-30, 30)
    return np.column_stack([scores, scores.min(axis=1), (scores**2).sum(axis=1) / 20])


def _causes(model: LoadedModel, triples: Triples) -> pl.Series:
    """Why a triple cannot be judged, or null."""
    trained = np.ones(model.entities.count, bool) if model.trained is None else model.trained
    lacking = np.select(
        [~trained[triples[:, 0]], ~trained[triples[:, 2]], ~model.trained_relations[triples[:, 1]]], [0, 1, 2], 3
    )
    causes = [f"its {part} has no triple that the fold's model was trained on" for part in ("head", "tail", "relation")]
    return pl.Series([*causes, None]).gather(lacking)


def _table(model: LoadedModel, triples: Triples, log_odds: Floats, tail_scores: Floats) -> pl.DataFrame:
    queries = Queries.one_side(triples, model.relations.count, ask_head=False)
    taken = model.known.answers(queries).joined(model.false.answers(queries))
    top = model.predictor().top_answers(queries, 1, taken, model.trained)
    corrected, is_better = triples.copy(), np.zeros(len(triples), bool)
    corrected[top.queries, 2], is_better[top.queries] = top.ids, top.scores > tail_scores[top.queries]
    is_better &= ~np.isnan(log_odds)
    names = model.entities.names_of(head_name=triples[:, 0], tail_name=triples[:, 2], suggestion_name=corrected[:, 2])
    table = labels_of_triples(model.entities, model.relations, triples).with_columns(
        log_odds=pl.Series(log_odds, nan_to_null=True),
        suggestion=model.entities.of(corrected[:, 2]),
        unjudged=_causes(model, triples),
        **names,
    )
    worst = np.argsort(-log_odds, kind="stable")[:MOST_EXPLAINED]
    worst = worst[~np.isnan(log_odds[worst])]
    cases = dict(zip(worst.tolist(), cases_against(model, triples[worst]), strict=True))
    table = table.with_columns(case=pl.Series(map(cases.get, range(len(triples))), dtype=pl.String))
    return table.with_columns(pl.when(pl.Series(is_better)).then(pl.col("^suggestion.*$")).name.keep())
