"""Learns what a duplicate looks like from planted ones, and finds the real ones.

It works in rounds. Sure pairs count as one neighbour in the next, which brings the pairs around them to light.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kg_dist.duplicates.classifier import Classifier
from kg_dist.duplicates.pairs import Entities, Floats, PairFinder
from kg_dist.duplicates.planting import Halves, planted
from kg_dist.evaluation.logistic import logistic
from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.queries import Ids

_MOST_ROUNDS, _SURE, _FEWEST_NEW, _FEWEST_PLANTED = 4, 0.2, 0.01, 30


class Matches(NamedTuple):
    """The likeliest first."""

    one: Ids
    other: Ids
    probabilities: Floats

    def take(self, which: slice | Ids) -> "Matches":
        return Matches(self.one[which], self.other[which], self.probabilities[which])


def find_duplicates(entities: Entities, plantings: Sequence[Halves], inverses: Ids) -> Matches:
    finder, merged = PairFinder(entities, plantings[0].are_real), np.arange(len(entities.texts))
    for classifier in _classifiers_by_round(entities, plantings, inverses):
        keys, features = finder.pairs(merged)
        probabilities = logistic(classifier.logits(keys, features))
        merged = _merged(keys, probabilities, finder.count)
    order = np.argsort(-probabilities, kind="stable")
    return Matches(high_of(keys[order]), low_of(keys[order]), probabilities[order])


def _classifiers_by_round(entities: Entities, plantings: Sequence[Halves], inverses: Ids) -> list[Classifier]:
    finders, count = (
        [PairFinder(planted(entities, halves, inverses), halves.are_real) for halves in plantings],
        len(entities.texts),
    )
    truths = [pair_key(halves.entities, count + np.arange(len(halves.entities))) for halves in plantings]
    merged, found = [np.arange(each.count) for each in finders], []
    for _ in range(_MOST_ROUNDS):
        keys, parts = zip(*map(PairFinder.pairs, finders, merged), strict=True)
        features, is_planted = np.concatenate(parts), np.concatenate(list(map(np.isin, keys, truths)))
        if min(is_planted.sum(), (~is_planted).sum()) < _FEWEST_PLANTED:
            return [Classifier.unfitted()]
        found.append(Classifier.fitted(np.concatenate(keys), features, is_planted, plantings[0].are_real))
        before, probabilities = merged[0], map(logistic, map(found[-1].logits, keys, parts))
        merged = list(map(_merged, keys, probabilities, (each.count for each in finders)))
        if (merged[0] != before)[:count].mean() < _FEWEST_NEW:
            break
    return found


def _merged(keys: Ids, probabilities: Floats, count: int) -> Ids:
    """[entities]: the lower id of each sure pair whose two are each other's best."""
    one, other, best, merged = high_of(keys), low_of(keys), np.zeros(count), np.arange(count)
    for ends in (one, other):
        np.maximum.at(best, ends, probabilities)
    is_sure = (probabilities > _SURE) & (probabilities == best[one]) & (probabilities == best[other])
    merged[other[is_sure]] = one[is_sure]
    return merged
