"""The one probability, as `predict`, `score` and `discover` all show it."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.evaluation.logistic import logistic
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import Triples

if TYPE_CHECKING:
    from kg_dist.forecasting.forecaster import ForecastRanker

Floats = NDArray[np.float64]


class Judgement(NamedTuple):
    """Each [triples], with NaN where the model cannot tell."""

    scores: Floats
    probabilities: Floats
    is_above_threshold: Floats
    """1 or 0."""


def judge(model: LoadedModel, predictor: Predictor, triples: Triples, are_new: bool = False) -> Judgement:
    """A fact that the model was given has the probability 1, and one that was marked false 0.

    are_new: none of them is either, which spares looking them up.
    """
    found, these = Judgement(*np.full((3, len(triples)), np.nan)), model.is_trained(triples)
    if model.forecasts:
        return _of_forecasts(model, model.forecasts, triples, found, these)
    side_scores = predictor.side_scores(trained := triples[these])
    found.scores[these] = side_scores.mean(axis=1)
    if len(trained) and (probability := model.probability):
        logits = probability.logits(model.probability_context(predictor), trained, side_scores)
        found.probabilities[these] = logistic(logits)
        found.is_above_threshold[these] = logits > probability.thresholds[trained[:, 1]]
    if model.unlinked is not None:
        # The probability leans on the links of both ends, and was fitted on no entity that lacks them.
        ends = triples[:, ::2].ravel()
        is_bare = (model.unlinked[ends] & (model.facts.on_paths.degrees(ends) == 0)).reshape(-1, 2).any(axis=1)
        found.probabilities[is_bare] = found.is_above_threshold[is_bare] = np.nan
    for value, given in ((1, model.given), (0, model.facts.false)):
        if not given.is_empty and len(triples) and not are_new:
            is_given = given.contains(triples)
            found.probabilities[is_given] = found.is_above_threshold[is_given] = value
    return found


def _of_forecasts(
    model: LoadedModel, ranker: "ForecastRanker", triples: Triples, found: Judgement, these: NDArray[np.bool_]
) -> Judgement:
    """A past fact is no more certain to occur again than its evidence says."""
    from kg_dist.forecasting.probability import probability_features

    features, found.scores[these] = probability_features(ranker, triples[these])
    if probability := model.parts.forecast_model.probability:
        found.probabilities[these] = logistic(probability.logits(features, triples[these, 1]))
        found.is_above_threshold[these] = found.probabilities[these] > 0.5
    return found


def probabilities_of(model: LoadedModel, predictor: Predictor, triples: Triples, is_known: NDArray[np.bool_]) -> Floats:
    """Of a query's answers, none of which is marked false."""
    if not model.forecasts and model.probability is None:
        return (
            np.where(is_known & model.given.contains(triples), 1, np.nan)
            if is_known.any()
            else np.full(len(triples), np.nan)
        )
    return judge(model, predictor, triples, are_new=not is_known.any()).probabilities
