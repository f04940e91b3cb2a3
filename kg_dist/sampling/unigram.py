"""A stratified unigram sampler: negatives that favour popular entities, which a model most often ranks too high.

The entities, in falling order of popularity, are cut into strata of equal weight, and each stratum gives one negative.
So the negatives are distinct, and each stands for as many entities as its stratum has, which is its logQ correction.
"""

from collections.abc import Iterable

import numpy as np

from kg_dist.graph.queries import Ids
from kg_dist.store.graph import WeightedTriples


class StratifiedUnigramSampler:
    def __init__(self, parts: Iterable[WeightedTriples], entity_count: int, count: int, exponent: float) -> None:
        """An entity weighs (1 + its triples' weight in `parts`) ** exponent. Those that have none take no memory."""
        seen, degrees = _degrees(parts)
        order = np.argsort(-degrees, kind="stable")
        self.popular, self.unseen_before = seen[order], seen - np.arange(len(seen), dtype=np.int32)
        totals = np.append(0, np.cumsum((1.0 + degrees[order]) ** exponent))
        self.bounds = cut_into_strata(totals, entity_count, count)
        self.sizes = np.diff(self.bounds)

    def draw(self, random: np.random.Generator, *shape: int) -> Ids:
        """[*shape, strata]"""
        positions = self.bounds[:-1] + (random.random((*shape, len(self.sizes))) * self.sizes).astype(np.int64)
        ids = self.popular.take(positions, mode="clip").astype(np.int64)
        is_unseen = positions >= len(self.popular)
        nth = (positions[is_unseen] - len(self.popular)).astype(np.int32)
        ids[is_unseen] = nth + np.searchsorted(self.unseen_before, nth, side="right")
        return ids


def _degrees(parts: Iterable[WeightedTriples]) -> tuple[np.ndarray, np.ndarray]:
    """The entities that occur, and the summed weight of each one's triples."""
    ends, weights = zip(*((part.triples[:, ::2].astype(np.int32), part.weights) for part in parts), strict=True)
    if weights[0] is None:
        return np.unique(np.concatenate(ends), return_counts=True)
    seen, places = np.unique(np.concatenate(ends).ravel(), return_inverse=True)
    return seen, np.bincount(places, np.concatenate(weights).repeat(2))


def cut_into_strata(totals: np.ndarray, entity_count: int, count: int) -> Ids:
    """totals: the weight of the first 0, 1, 2... entities; each later one weighs 1. Returns [count + 1] bounds."""
    listed, bounds = len(totals) - 1, [0]

    def weight_before(position: int) -> float:
        return totals[min(position, listed)] + max(0, position - listed)

    for left in range(count, 1, -1):
        # An entity that outweighs a stratum gets one to itself, and the others share the rest anew.
        goal = weight_before(bounds[-1]) + (weight_before(entity_count) - weight_before(bounds[-1])) / left
        end = int(np.searchsorted(totals, goal, side="right")) - 1 + int(max(0, goal - totals[-1]))
        bounds.append(min(max(end, bounds[-1] + 1), entity_count - left + 1))
    return np.array([*bounds, entity_count])
