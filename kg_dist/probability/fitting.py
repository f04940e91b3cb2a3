"""Fits the probability on validation data.

Where that marks enough false triples, it is a logistic regression of the true ones against them. Otherwise the
validation triples stand for the facts that the graph lacks. Some of the model's likely candidates are validation
triples, and the others are false or true but unknown. So this is learning from positive and unlabelled examples, in
which the assumed fraction of missing facts says how many of the true ones are labelled.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.evaluation.classification import LabelledScores, fit_thresholds
from kg_dist.evaluation.evaluator import ScoredExamples
from kg_dist.evaluation.logistic import Examples, fit_logistic
from kg_dist.graph.facts import TRAIN, answering_splits, trained_entities
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.known import WITHOUT_TEST, KnownTriples
from kg_dist.graph.scope import EvaluationScope, chosen_relations
from kg_dist.graph.twins import Twins
from kg_dist.probability import candidates, features
from kg_dist.probability.gaps import Floats, Gaps
from kg_dist.probability.model import DEFAULT_MISSING, LEAST_FALSE_FRACTION, Context, Probability
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.top import OnProgress
from kg_dist.store.graph import PreparedGraph, Triples

_FEWEST_TRUE = 5
_FEWEST_FALSE = 10
_MOST_RANDOM, _WEIGHT_OF_RANDOM = 1000, 0.1
_MOST_QUERIES, _MOST_POSITIVES, _UNLABELLED_PER_POSITIVE, _UNLABELLED = 12_000, 4000, 8, (1000, 5000)
_SLOPE_SPREAD = 0.25
"""In standard deviations of a feature."""


class _Sample(NamedTuple):
    triples: Triples
    is_positive: np.ndarray
    counts: Floats


def fit_probability(
    config: Config,
    graph: PreparedGraph,
    predictor: Predictor,
    validation: ScoredExamples,
    scope: EvaluationScope,
    on_progress: OnProgress,
) -> Probability | None:
    """Collective. predictor: with all the vectors, and paths through train alone. None if there is too little data.

    scope: says which validation triples the model may have been trained on.
    """
    if graph.triple_count("valid") < _FEWEST_TRUE:
        return None
    paths = predictor.second.rule_features.graph if predictor.second else GraphIndex.built(graph, TRAIN)
    context, gaps = Context(predictor.held_out(), paths, Twins(graph)), Gaps.counted(graph)
    true, false = (graph.triple_count("valid", truth) for truth in (True, False))
    if config.probability.missing is None and false >= max(_FEWEST_FALSE, LEAST_FALSE_FRACTION * true):
        found = _from_marks(graph, context, gaps, validation, config.seed)
    else:
        found = _from_candidates(config, graph, context, gaps, scope, on_progress)
    if found is None or not len(validation.triples):
        return found
    logits = found.logits(context, validation.triples, validation.scores)
    labelled = LabelledScores(validation.triples[:, 1], logits, validation.truths)
    return replace(found, thresholds=fit_thresholds(labelled, graph.relation_count + 1))


def _from_marks(
    graph: PreparedGraph, context: Context, gaps: Gaps, validation: ScoredExamples, seed: int
) -> Probability | None:
    if min(validation.truths.sum(), (~validation.truths).sum()) < _FEWEST_TRUE:
        return None
    # Marked triples are mostly plausible ones. Fitted on those alone, several features may give nonsense a high value.
    random = (
        _with_an_end_swapped(graph, validation.triples, seed) if context.predictor.second else validation.triples[:0]
    )
    triples = np.concatenate([validation.triples, random])
    scores = np.concatenate([validation.scores, context.predictor.side_scores(random)])
    each = _WEIGHT_OF_RANDOM * (~validation.truths).sum() / max(1, len(random))
    examples = Examples(
        context.features(gaps, triples, scores, is_marked=True),
        triples[:, 1],
        np.append(validation.truths, np.zeros(len(random), bool)),
        counts=np.append(np.ones(len(validation.truths)), np.full(len(random), each)),
    )
    return _fitted(examples, context, gaps, None)


def _with_an_end_swapped(graph: PreparedGraph, triples: Triples, seed: int) -> Triples:
    """For any entity, of whatever kind. None of the results is a known fact."""
    random = np.random.default_rng(derived_seed(seed, Purpose.PROBABILITY))
    swapped = triples[random.permutation(len(triples))[:_MOST_RANDOM]]
    swapped[np.arange(len(swapped)), random.choice([0, 2], len(swapped))] = random.integers(
        graph.entity_count, size=len(swapped)
    )
    return swapped[~KnownTriples(graph, WITHOUT_TEST).contains(swapped)]


def _from_candidates(
    config: Config, graph: PreparedGraph, context: Context, gaps: Gaps, scope: EvaluationScope, on_progress: OnProgress
) -> Probability | None:
    is_held_out = chosen_relations(graph, graph.options["split.relations"])
    sample = _sampled(config, graph, context, gaps, scope, np.flatnonzero(is_held_out).tolist(), on_progress)
    if sample.is_positive.sum() < _FEWEST_TRUE:
        return None
    # All three are counted per training triple. A test split of the user's own is among what the model lacks.
    trained, fraction = graph.relation_counts()[is_held_out, 0].sum(), config.probability.missing or DEFAULT_MISSING
    valid = graph.triple_count("valid") / trained
    held_out = sum(map(graph.triple_count, answering_splits(graph)[1:])) / trained
    missing = (1 + held_out) * _lost_with_twins(fraction, context.twins) / (1 - fraction)
    relations = sample.triples[:, 1]
    inputs = context.features(gaps, sample.triples, context.predictor.side_scores(sample.triples), is_marked=False)
    seen = valid / (held_out + missing[relations])
    found = _fitted(Examples(inputs, relations, sample.is_positive, seen, sample.counts), context, gaps, fraction)
    on_progress(1)
    # The model answers with the held-out facts too, which leaves only the missing ones to be true.
    return found.shifted(np.log(missing / (held_out + missing)))


def _lost_with_twins(fraction: float, twins: Twins) -> Floats:
    """[relations + 1]: the fraction of the facts that are missing, and that no twin gives away."""
    alone = np.where(twins.overlaps > 0, np.minimum(1 - twins.overlaps, fraction), 0)
    return np.append(fraction - alone + alone**2, fraction)


def _sampled(
    config: Config,
    graph: PreparedGraph,
    context: Context,
    gaps: Gaps,
    scope: EvaluationScope,
    relations: list[int],
    on_progress: OnProgress,
) -> _Sample:
    """The candidates that are validation triples, and a sample of the others that favours the likeliest."""
    predictor, group, trained = context.predictor, context.predictor.workers, trained_entities(graph)
    rule_features = predictor.second.rule_features if predictor.second else candidates.type_statistics(context.paths)
    most = min(_MOST_QUERIES, 2 * config.eval.max_triples)
    batches = candidates.in_batches(candidates.likeliest_gaps(rule_features, gaps, relations, most, config.seed)[0])
    parts = []
    for batch in (mine := batches[group.rank :: group.size]):
        parts.append(candidates.best_candidates(predictor, rule_features, gaps, trained, batch))
        on_progress(0.5 * len(parts) / len(mine))
    found = candidates.Candidates.joined([part for shard in group.gather(parts) for part in shard])
    is_settled = KnownTriples(graph, WITHOUT_TEST, truths=[False]).contains(found.triples)
    found = found.take(~(is_settled | context.are_implied(found.triples) | scope.is_left_out(found.triples)))
    is_positive = KnownTriples(graph, ["valid"]).contains(found.triples)
    draws, sizes = candidates.uniform(config.seed, *found.triples.T), np.exp(found.expected)
    kept, counts = np.zeros(len(draws), bool), np.ones(len(draws))
    unlabelled = int(np.clip(_UNLABELLED_PER_POSITIVE * is_positive.sum(), *_UNLABELLED))
    for these, wanted in ((np.flatnonzero(is_positive), _MOST_POSITIVES), (np.flatnonzero(~is_positive), unlabelled)):
        # Priority sampling (Duffield, Lund and Thorup).
        order = these[np.argsort(-sizes[these] / draws[these], kind="stable")]
        kept[order[:wanted]] = True
        if len(order) > wanted:
            cut = order[wanted]
            counts[order[:wanted]] = np.maximum(1, sizes[cut] / draws[cut] / sizes[order[:wanted]])
    return _Sample(found.triples[kept], is_positive[kept], counts[kept])


def _fitted(examples: Examples, context: Context, gaps: Gaps, missing: float | None) -> Probability:
    count, spreads = len(context.twins.overlaps), examples.features.std(axis=0).clip(min=0.25)
    if context.predictor.second:
        model = fit_logistic(examples, count, features.PRIOR_WITH_RULES, _SLOPE_SPREAD / spreads)
    else:
        # An embedding's scores may have any scale.
        centres, prior = examples.features.mean(axis=0), np.eye(len(spreads) + 1)[0]
        spreads[0] = examples.features[:, 0].std() or 1.0
        model = fit_logistic(
            examples._replace(features=(examples.features - centres) / spreads), count, prior, _SLOPE_SPREAD
        )
        model.weights[:, :-1] /= spreads
        model.weights[:, -1] -= model.weights[:, :-1] @ centres
    return Probability(model, gaps, np.zeros(count + 1), missing)
