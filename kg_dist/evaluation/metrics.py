"""Ranks summed up as figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def rank_metrics(ranks: NDArray[np.float64]) -> dict[str, float]:
    hits = {f"hits@{k}": float((ranks <= k).mean()) for k in (1, 3, 10)}
    return {"mrr": float((1 / ranks).mean()), "mr": float(ranks.mean()), **hits}


def by_side(ranks: NDArray[np.float64]) -> dict[str, dict[str, float]]:
    """ranks: [triples, 2], the tail's then the head's."""
    return {"head": rank_metrics(ranks[:, 1]), "tail": rank_metrics(ranks[:, 0])}


def by_group(ranks: NDArray[np.float64], names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """ranks: [triples, 2]; names: each triple's group."""
    members: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        members.setdefault(name, []).append(index)
    return {
        name: {"triples": len(indices), **rank_metrics(ranks[indices]), **by_side(ranks[indices])}
        for name, indices in sorted(members.items())
    }
