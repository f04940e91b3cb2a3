"""A small network that tells duplicates from other pairs. It learns from planted ones; real ones hide in the rest."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.duplicates.pairs import FEATURES, Floats
from kg_dist.evaluation.logistic import positive_fraction
from kg_dist.graph.queries import Ids
from kg_dist.ops.adam import AdamW

_HIDDEN, _STEPS, _BATCH, _RATE, _DECAY, _AT_ONCE = 24, 250, 256, 0.03, 0.1, 2**16
_FOLDS = 3
_PRIOR = {
    "two steps": 2,
    "relations": 2,
    "names": 4,
    "neighbours": 3,
    "lead": 2,
    "least lead": 2,
    "other digits": -2,
    "other type": -3,
    "linked": -2,
}
"""Weights that training adds to. They decide alone where there is nothing to learn from."""
_PRIOR_WEIGHTS = torch.tensor([_PRIOR.get(name, 0.0) for name in FEATURES])
_AGAINST = ("other digits", "other type", "linked", "other single answer")
_EITHER_WAY = ("fewer links", "more links", "no name", "shorter name")
_SIGNS = torch.tensor([-1 if name in _AGAINST else 0 if name in _EITHER_WAY else 1 for name in FEATURES])
"""More likeness never lowers a logit. Otherwise real duplicates that are plainer than planted ones are missed."""


class _Network(NamedTuple):
    linear: Tensor
    """[FEATURES + 1], the intercept last."""
    first: Tensor
    biases: Tensor
    last: Tensor

    @classmethod
    def unfitted(cls) -> "_Network":
        first = torch.randn(len(FEATURES), _HIDDEN, generator=torch.Generator().manual_seed(0)) / 3
        first = torch.where(_SIGNS[:, None] != 0, (first - 0.1).relu() * _SIGNS[:, None], first)
        return cls(torch.zeros(len(FEATURES) + 1), first, -first.sum(dim=0) / 3, torch.full((_HIDDEN,), 0.01))

    def __call__(self, features: Tensor) -> Tensor:
        hidden = torch.addmm(self.biases, features, self.first)
        hidden = torch.cat([hidden[:, ::2].relu(), -(-hidden[:, 1::2]).relu()], dim=1)
        return features @ (_PRIOR_WEIGHTS + self.linear[:-1]) + 4 * self.linear[-1] - 11 + hidden @ self.last

    def keep_monotone(self) -> None:
        self.first.masked_fill_(self.first * _SIGNS[:, None] < 0, 0)
        self.linear[:-1] = self.linear[:-1].where((_PRIOR_WEIGHTS + self.linear[:-1]) * _SIGNS >= 0, -_PRIOR_WEIGHTS)
        self.last.clamp_(min=0)

    def logits(self, features: Floats) -> Floats:
        return torch.cat([self(part) for part in torch.from_numpy(features).split(_AT_ONCE)]).double().numpy()


class Classifier(NamedTuple):
    """A network learns real duplicates by heart as negatives, so each pair is judged by one that never saw it."""

    networks: list[_Network]
    seen: float
    """The fraction of all duplicates that was planted."""

    @classmethod
    def unfitted(cls) -> "Classifier":
        return cls([_Network.unfitted()] * _FOLDS, 0)

    @classmethod
    def fitted(cls, keys: Ids, features: Floats, is_planted: NDArray[np.bool_], are_real: bool) -> "Classifier":
        """are_real: whether the planted pairs are the user's own, and so like those that are sought."""
        found, rests = cls.unfitted(), [_folds_of(keys) != fold for fold in range(_FOLDS)]
        for _ in range(2):
            seen = _planted_fraction(found.logits(keys, features), is_planted)
            found = cls([_fitted(features[rest], is_planted[rest], seen, are_real) for rest in rests], seen)
        return found

    def logits(self, keys: Ids, features: Floats) -> Floats:
        """For a graph without the planted pairs."""
        found, folds = np.empty(len(keys)), _folds_of(keys)
        for fold, network in enumerate(self.networks):
            found[folds == fold] = network.logits(features[folds == fold])
        return found + math.log1p(-self.seen)


def _folds_of(keys: Ids) -> NDArray[np.uint64]:
    return hash_ids(0, Purpose.DUPLICATES, keys) % np.uint64(_FOLDS)


@torch.enable_grad()
def _fitted(features: Floats, is_planted: NDArray[np.bool_], seen: float, are_real: bool) -> _Network:
    start = _Network.unfitted()
    generator, table = torch.Generator().manual_seed(0), torch.from_numpy(features)
    planted, others = (torch.from_numpy(np.flatnonzero(mask)) for mask in (is_planted, ~is_planted))
    model = _Network(*(each.clone() for each in start))
    optimiser = AdamW(model, _STEPS, _RATE, _DECAY, warm_up=1)
    # The other pairs are drawn by how much they look like duplicates, and weighted back.
    chances = torch.from_numpy(start.logits(features))[others].div(2).sigmoid().add(1e-3)
    bounds = chances.cumsum(0)
    for _ in range(_STEPS):
        own = planted[torch.randint(len(planted), (_BATCH,), generator=generator)]
        drawn = torch.searchsorted(
            bounds[:-1], bounds[-1] * torch.rand(4 * _BATCH, generator=generator, dtype=torch.float64)
        )
        of_planted, of_others = model(table[torch.cat([own, others[drawn]])]).split([_BATCH, 4 * _BATCH])
        unseen = torch.logaddexp(logsigmoid(-of_others), math.log1p(-seen) + logsigmoid(of_others))
        loss = -logsigmoid(of_planted).mean() - (unseen * bounds[-1] / chances[drawn]).mean() / len(planted)
        optimiser.step(loss)
        if not are_real:
            with torch.no_grad():
                model.keep_monotone()
    return _Network(*(each.detach() for each in model))


def _planted_fraction(logits: Floats, is_planted: NDArray[np.bool_]) -> float:
    """Of all the duplicates among the pairs."""
    # The plainest planted pairs may have no real counterpart, so only cuts that most of them pass count.
    others, count = -np.sort(-logits[~is_planted]), int(is_planted.sum())
    planted_above = 1 - np.sort(logits[is_planted]).searchsorted(others) / count
    return count / (count + max(1, len(others) * positive_fraction(planted_above, 0.8)))
