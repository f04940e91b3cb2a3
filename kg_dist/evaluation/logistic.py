"""A logistic model over a few features of a triple, with an offset for each relation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.queries import Ids

Floats = NDArray[np.float64]
_STEPS = 60
_PRIOR_PRECISION, _OFFSET_PRECISION = 1.0, 2.0


class LogisticModel(NamedTuple):
    weights: Floats
    """[features + 1], the intercept last."""
    offsets: Floats
    """[relations]"""

    def logits(self, features: Floats, relations: Ids) -> Floats:
        """features: [n, features]"""
        return features @ self.weights[:-1] + self.weights[-1] + self.offsets[relations]

    def fitted(
        self, features: Floats, relations: Ids, is_positive: NDArray[np.bool_], seen: float = 1.0
    ) -> "LogisticModel":
        """By Fisher scoring, under a normal prior around this model, so that few examples change it little.

        seen: the share of the true examples that are known to be. The rest stand among the negatives.
        """
        inputs, model = np.column_stack([features, np.ones(len(features))]), self
        for _ in range(_STEPS):
            probabilities = logistic(model.logits(features, relations)).clip(1e-9, 1 - 1e-9)
            slopes = (1 - probabilities) / (1 - seen * probabilities)
            errors, curvatures = (
                (seen * probabilities - is_positive) * slopes,
                seen * probabilities * (1 - probabilities) * slopes,
            )
            # The offsets are eliminated first, since there may be thousands and none touches another.
            own = np.bincount(relations, curvatures, len(self.offsets)) + _OFFSET_PRECISION
            on_offsets = np.bincount(relations, errors, len(own)) + _OFFSET_PRECISION * (model.offsets - self.offsets)
            mixed = np.stack([np.bincount(relations, curvatures * column, len(own)) for column in inputs.T])
            matrix = (inputs.T * curvatures) @ inputs + _PRIOR_PRECISION * np.eye(len(mixed)) - mixed / own @ mixed.T
            gradient = inputs.T @ errors + _PRIOR_PRECISION * (model.weights - self.weights)
            step = np.linalg.solve(matrix, gradient - mixed @ (on_offsets / own))
            offset_step = (on_offsets - step @ mixed) / own
            size = 1 / max(1.0, np.abs(step).max(), np.abs(offset_step).max())  # A full step can overshoot.
            model = LogisticModel(model.weights - size * step, model.offsets - size * offset_step)
        return model


def logistic(logits: Floats) -> Floats:
    return (1 + np.tanh(logits / 2)) / 2
