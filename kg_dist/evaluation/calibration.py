"""From a triple's score to its chance of being true, among validation data's true and false triples."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.evaluation.classification import LabelledScores, fit_thresholds
from kg_dist.evaluation.logistic import logistic
from kg_dist.graph.queries import Ids

Floats = NDArray[np.float64]

FEWEST_OF_EACH_KIND = 5
_NEWTON_STEPS, _SETTLED = 50, 1e-10


class Calibration(NamedTuple):
    """Three arrays [relations], with NaN where the validation data is too thin."""

    thresholds: Floats
    slopes: Floats
    intercepts: Floats

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(*(tensors[name].numpy() for name in cls._fields))

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(values) for name, values in self._asdict().items()}

    def probabilities(self, relations: Ids, scores: Floats) -> Floats:
        return logistic(self.slopes[relations] * scores + self.intercepts[relations])


def calibrate(validation: LabelledScores | None, relation_count: int) -> Calibration:
    """Platt's logistic curve for each relation, drawn towards the one that fits them all."""
    slopes, intercepts = np.full((2, relation_count), np.nan)
    if validation is None:
        return Calibration(slopes.copy(), slopes, intercepts)
    relations, scores, truths = validation
    centre, spread = scores.mean(), scores.std() or 1.0
    features = np.stack([(scores - centre) / spread, np.ones(len(scores))], axis=1)
    overall = _fit(features, truths, np.zeros(2))
    for relation in np.unique(relations):
        mine = relations == relation
        if min(truths[mine].sum(), (~truths[mine]).sum()) >= FEWEST_OF_EACH_KIND:
            slope, intercept = _fit(features[mine], truths[mine], overall)
            slopes[relation], intercepts[relation] = slope / spread, intercept - slope * centre / spread
    return Calibration(
        np.where(np.isnan(slopes), np.nan, fit_thresholds(validation, relation_count)), slopes, intercepts
    )


def _fit(features: Floats, truths: NDArray[np.bool_], prior: Floats) -> Floats:
    """Logistic regression on [n, 2], under a normal prior of variance 1. The slope is never negative."""
    weights = prior.copy()
    for _ in range(_NEWTON_STEPS):
        probabilities = logistic(features @ weights)
        gradient = features.T @ (probabilities - truths) + weights - prior
        step = np.linalg.solve((features.T * (probabilities * (1 - probabilities))) @ features + np.eye(2), gradient)
        weights -= step / max(1.0, np.abs(step).max())  # A full step can overshoot.
        if np.abs(step).max() < _SETTLED:
            break
    if weights[0] < 0:
        return np.array([0.0, np.log((truths.sum() + 1) / ((~truths).sum() + 1))])
    return weights
