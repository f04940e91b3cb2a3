"""Ranks summed up as figures. Ranks come as [triples, sides], with NaN for a side that was not asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

RankArray = NDArray[np.float64]
_DEVIATIONS_FOR_95_PERCENT = 1.96


def mean_reciprocal_rank(ranks: RankArray) -> float:
    return float(np.nanmean(1 / ranks))


def rank_metrics(ranks: RankArray, by_popularity: RankArray) -> dict[str, Any] | None:
    """None if nothing was asked for. An infinite rank is a miss, and has no place in the mean rank."""
    if not len(asked := ranks[~np.isnan(ranks)]):
        return None
    mrr, hits = mean_reciprocal_rank(ranks), {f"hits@{k}": float((asked <= k).mean()) for k in (1, 3, 10)}
    reach = _DEVIATIONS_FOR_95_PERCENT * _standard_error(ranks, mrr)
    interval = {"mrr_low": max(0.0, mrr - reach), "mrr_high": min(1.0, mrr + reach)}
    return {
        "mrr": mrr,
        **interval,
        "popularity_mrr": mean_reciprocal_rank(by_popularity),
        "mr": float(found.mean()) if len(found := asked[np.isfinite(asked)]) else None,
        **hits,
    }


def by_side(ranks: RankArray, by_popularity: RankArray) -> dict[str, dict[str, float]]:
    """ranks: [triples, 2], the tail's then the head's."""
    sides = {name: rank_metrics(ranks[:, [at]], by_popularity[:, [at]]) for name, at in (("head", 1), ("tail", 0))}
    counts = dict(zip(("tail", "head"), (~np.isnan(ranks)).sum(axis=0).tolist(), strict=True))
    return {name: {"triples": counts[name], **figures} for name, figures in sides.items() if figures}


def by_group(ranks: RankArray, by_popularity: RankArray, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """ranks: [triples, 2]; names: each triple's group."""
    members: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        members.setdefault(name, []).append(index)
    groups = {name: (ranks[indices], by_popularity[indices]) for name, indices in sorted(members.items())}
    return {
        name: {"triples": len(both[0]), **(rank_metrics(*both) or {}), **by_side(*both)}
        for name, both in groups.items()
    }


def _standard_error(ranks: RankArray, mrr: float) -> float:
    """A triple's two sides are not independent, so they count as one observation.

    One best and one worst pseudo-observation are added, so that a tiny test set never gets an interval of no width.
    """
    gaps = np.nansum(1 / ranks - mrr, axis=1)
    sides = (~np.isnan(ranks)).sum(axis=1)
    extremes = (mrr**2 + (1 - mrr) ** 2) * sides.max() ** 2
    return float(np.sqrt((gaps**2).sum() + extremes) / sides.sum())


def paired_difference(ranks: RankArray, baseline: RankArray) -> tuple[float, float, float]:
    """Two models' ranks of the same triples. Returns the difference in MRR, and the ends of its 95% interval.

    What makes a triple hard for both cancels, so this is narrower than their own intervals suggest. One
    pseudo-observation is added as for an MRR, or a few triples on which both agree would look like certainty.
    """
    differences, sides = 1 / ranks - 1 / baseline, (~np.isnan(ranks)).sum(axis=1)
    mean = float(np.nanmean(differences))
    squares = (np.nansum(differences - mean, axis=1) ** 2).sum() + sides.max() ** 2 / 2
    reach = _DEVIATIONS_FOR_95_PERCENT * float(np.sqrt(squares) / sides.sum())
    return mean, mean - reach, mean + reach
