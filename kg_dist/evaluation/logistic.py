"""A logistic model over a few features of a triple. Each relation's weights are drawn towards those of all."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.queries import Ids

Floats = NDArray[np.float64]

_SHARED_PRECISION, _OFFSET_PRECISION = 1.0, 2.0
_MOST_STEPS = 500


class LogisticModel(NamedTuple):
    weights: Floats
    """[relations + 1, features + 1], the intercept last. The last row serves a relation that had no examples."""

    def logits(self, features: Floats, relations: Ids) -> Floats:
        """features: [n, features]"""
        weights = self.weights[relations]
        return (features * weights[:, :-1]).sum(axis=1) + weights[:, -1]


class Examples(NamedTuple):
    features: Floats
    """[n, features]"""
    relations: Ids
    is_positive: NDArray[np.bool_]
    seen: Floats | float = 1.0
    """The probability that a true example is known to be. The others stand among the negatives."""
    counts: Floats | float = 1.0
    """How many examples each stands for."""
    offsets: Floats | float = 0.0
    """What each one's logit has besides."""


def fit_logistic(
    examples: Examples, relation_count: int, prior: Floats, slope_spread: Floats | float = 0.0
) -> LogisticModel:
    """The likeliest weights under a normal prior, so that few examples change them little.

    prior: [features + 1], its mean. slope_spread: how far a relation's slopes may stray from the shared ones.
    """
    from scipy.optimize import minimize

    features, _, is_positive, seen, counts, offsets = examples
    present, rows = np.unique(examples.relations, return_inverse=True)
    inputs, width = np.column_stack([features, np.ones(len(features))]), len(prior)
    spreads = np.append(np.broadcast_to(slope_spread, width - 1), _OFFSET_PRECISION**-0.5)
    # The search works in whitened coordinates, in which correlated features do not slow it.
    basis = np.linalg.inv(np.linalg.cholesky((inputs.T * counts) @ inputs / 16 + np.eye(width))).T

    def unpacked(parameters: Floats) -> tuple[Floats, Floats]:
        return basis @ parameters[:width], parameters[width:].reshape(-1, width)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        shift, own = unpacked(parameters)
        logits = offsets + (inputs * (prior + shift + own * spreads)[rows]).sum(axis=1)
        probabilities, log_complements = logistic(logits), -np.logaddexp(0, logits)
        with np.errstate(divide="ignore"):
            log_unseen = np.logaddexp(log_complements, np.log(1 - np.asarray(seen)) + logits + log_complements)
        value = -(counts * np.where(is_positive, logits + log_complements, log_unseen)).sum()
        slopes = np.where(is_positive, probabilities - 1, seen * probabilities * np.exp(log_complements - log_unseen))
        by_relation = np.stack([np.bincount(rows, counts * slopes * column, len(present)) for column in inputs.T], 1)
        on_shift = basis.T @ (by_relation.sum(axis=0) + _SHARED_PRECISION * shift)
        penalty = (_SHARED_PRECISION * shift @ shift + (own**2).sum()) / 2
        return value + penalty, np.append(on_shift, by_relation * spreads + own)

    start = np.zeros((1 + len(present)) * width)
    options = {"maxiter": _MOST_STEPS, "ftol": 1e-12}
    shift, own = unpacked(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
    weights = np.tile(prior + shift, (relation_count + 1, 1))
    weights[present] += own * spreads
    return LogisticModel(weights)


def positive_fraction(known_above: Floats, least_passing: float = 0.1) -> float:
    """Of unlabelled examples. known_above: for each, the likeliest first, the fraction of known positives above it.

    A cut that half of the known positives pass is passed by half of the hidden ones too, and by few negatives. So the
    lowest ratio of the two fractions that pass a cut estimates how many are positive (Blanchard, Lee and Scott 2010).
    """
    passing = np.arange(1, len(known_above) + 1)
    # A standard deviation is added, or the lowest of many ratios would be too low by luck.
    ratios = (passing + np.sqrt(passing)) / max(1, len(passing)) / known_above.clip(min=1e-9)
    return float(ratios[known_above >= least_passing].min(initial=0.5))


def logistic(logits: Floats) -> Floats:
    """NaN stays NaN."""
    with np.errstate(invalid="ignore"):
        return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: Floats) -> Floats:
    return np.log(probabilities) - np.log1p(-probabilities)
