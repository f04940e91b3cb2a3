"""Triple classification: a triple counts as true if its score is above its relation's threshold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.queries import Ids


class LabelledScores(NamedTuple):
    """Three arrays [triples]."""

    relations: Ids
    scores: NDArray[np.float64]
    truths: NDArray[np.bool_]


def best_threshold(scores: NDArray[np.float64], truths: NDArray[np.bool_]) -> float:
    """The most accurate cut, halfway between two scores or beyond them all; of equally good ones, the middle."""
    levels, level_of = np.unique(scores, return_inverse=True)
    gains = np.concatenate([[0], np.bincount(level_of, weights=np.where(truths, -1, 1)).cumsum()])
    cuts = np.concatenate([[-np.inf], (levels[:-1] + levels[1:]) / 2, [np.inf]])
    best = np.flatnonzero(gains == gains.max())
    return float(cuts[best[len(best) // 2]])


def fit_thresholds(validation: LabelledScores, relation_count: int) -> NDArray[np.float64]:
    """[relations]. Those that the validation data lacks get the best threshold over all of it."""
    thresholds = np.full(relation_count, best_threshold(validation.scores, validation.truths))
    for relation in np.unique(validation.relations):
        mine = validation.relations == relation
        thresholds[relation] = best_threshold(validation.scores[mine], validation.truths[mine])
    return thresholds


def accuracy(labelled: LabelledScores, thresholds: NDArray[np.float64]) -> float:
    return float(((labelled.scores > thresholds[labelled.relations]) == labelled.truths).mean())
