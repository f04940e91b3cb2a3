"""A feature group describes the candidates of shortlists to the re-ranker, which stores its inputs' names."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids, Queries


class Listed(NamedTuple):
    """Some queries' shortlists, with what was found on the way to them."""

    queries: Queries
    candidates: Ids
    """[queries, n]. Column 0 is the anchor, which also stands where there is no candidate."""
    graph: GraphIndex
    """The facts that may be used."""
    first_scores: NDArray[np.float64]
    """[queries, n]"""
    normalisers: NDArray[np.float64]
    """[queries]"""
    by_rules: Tensor
    """[queries, n, GRAPH_FEATURES]"""


class FeatureGroup(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """Of its inputs, as `feature` or `feature: form`. `explain` adds up a feature's forms.

        They are stored with the weights, so a name never changes its meaning.
        """

    def inputs(self, listed: Listed) -> Tensor:
        """[queries, n, names]"""


LOG_PROBABILITY = "embedding's score: log-softmax"


class FirstStageFeatures:
    """On a graph of unseen entities, the type prior stands in for the embedding."""

    names = (LOG_PROBABILITY, "embedding's score: below the best", "embedding's score")

    def inputs(self, listed: Listed) -> Tensor:
        scores = listed.first_scores
        forms = [scores - listed.normalisers[:, None], scores - scores[:, 1:2], scores]
        return torch.from_numpy(np.stack(forms, axis=-1)).float()
