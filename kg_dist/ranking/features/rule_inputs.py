"""What the graph says about each candidate, in the forms that the re-ranker takes."""

import torch
from torch import Tensor

from kg_dist.ranking.features.base import Listed
from kg_dist.ranking.features.rule_features import GRAPH_FEATURES

_COUNTS = ("rules", "direct links", "paths of length 2", "anchor's degree", "anchor's answers", "degree", "anchors")
_FLOORS = torch.tensor(
    [1.0 if name in (*_COUNTS, "is the anchor") else 1e-4 if "weight" in name else 3e-3 for name in GRAPH_FEATURES]
)
_AS_THEY_ARE = ("confidence", "anchor's best constant edge", "best constant edge")
_AS_FLAGS = ("confidence", "direct links", "anchor's answers", "anchors")


class GraphLogarithms:
    """Counts and confidences span orders of magnitude."""

    names = tuple(f"{name}: log" for name in GRAPH_FEATURES)

    def inputs(self, listed: Listed) -> Tensor:
        return (listed.by_rules + _FLOORS).log_()


class GraphValues:
    """A few also enter as they are, or as whether there are any."""

    names = (*_AS_THEY_ARE, *(f"{name}: any" for name in _AS_FLAGS))

    def inputs(self, listed: Listed) -> Tensor:
        values, flags = (listed.by_rules[..., [*map(GRAPH_FEATURES.index, each)]] for each in (_AS_THEY_ARE, _AS_FLAGS))
        return torch.cat([values, flags > 0], dim=-1)
