"""Scorers that are linear in the answer, so that all candidates cost one matrix product."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kg_dist.config import Config
from kg_dist.kernels.catalogue import Kernels
from kg_dist.models.multiplication import COMPLEX, CROSSED_HALVES, HAMILTON
from kg_dist.models.routing import SHORTEST
from kg_dist.models.scorer import Scorer


class ProductScorer(Scorer):
    def __init__(self, config: Config, relation_counts: NDArray[np.int64], kernels: Kernels) -> None:
        super().__init__(config, relation_counts, kernels)
        self.biases = nn.Parameter(torch.zeros_like(self.relations)) if config.model.query_bias else None

    def queries(self, anchors: Tensor, directed: Tensor) -> Tensor:
        return self._with_biases(super().queries(anchors, directed), directed, 1.0)

    def scaled_queries(self, vectors: Tensor, anchors: Tensor, directed: Tensor) -> Tensor:
        """The queries of `vectors[anchors]` times the scale, which costs nothing while they are gathered."""
        scaled = self.kernels.pick(vectors, anchors, 0.0, self.scale)
        return self._with_biases(super().queries(scaled, directed), directed, self.scale)

    def _with_biases(self, queries: Tensor, directed: Tensor, factor: float) -> Tensor:
        return queries if self.biases is None else queries + self.kernels.pick(self.biases, directed, 0.0, factor)

    def terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return queries * candidates

    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return (queries * self.scale) @ candidates.T


class DistMult(ProductScorer):
    """<h, r, t>"""

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return anchors * relations

    def invert(self, relations: Tensor) -> Tensor:
        return relations


class SimplE(ProductScorer):
    """(<h1, r1, t2> + <h2, r2, t1>) / 2"""

    tables = 2

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return self.kernels.multiply(anchors, relations, CROSSED_HALVES)

    def invert(self, relations: Tensor) -> Tensor:
        return relations.roll(self.width // 2, dims=1)


class HypercomplexScorer(ProductScorer):
    """The first table holds real parts, the others imaginary ones."""

    def invert(self, relations: Tensor) -> Tensor:
        dim = self.width // self.tables
        return torch.cat([relations[:, :dim], -relations[:, dim:]], dim=1)


class ComplEx(HypercomplexScorer):
    """Re <h, r, conjugate of t>"""

    tables = 2

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return self.kernels.multiply(anchors, relations, COMPLEX)


class QuatE(HypercomplexScorer):
    """(h ⊗ r / |r|) · t, with Hamilton's product and each of r's quaternions scaled to length 1."""

    tables = 4

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return self.kernels.multiply(anchors, relations, HAMILTON)

    def relations_in_use(self) -> Tensor:
        quaternions = self.directed_relations().unflatten(1, (4, -1))
        # On this axis, torch's own norm takes fifty times as long.
        return (quaternions * quaternions.square().sum(dim=1, keepdim=True).clamp(min=SHORTEST**2).rsqrt()).flatten(1)
