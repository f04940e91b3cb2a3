"""TransE: a relation is a translation."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config import Config
from kg_dist.kernels.catalogue import Kernels
from kg_dist.models.row_update import within_unit_length
from kg_dist.models.scorer import Scorer


class TransE(Scorer):
    """−‖h + r − t‖, in L1 or squared L2"""

    is_distance = True

    def __init__(self, config: Config, relation_counts: NDArray[np.int64], kernels: Kernels) -> None:
        super().__init__(config, relation_counts, kernels)
        self._norm = config.transparse.norm
        self.constrain()

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return anchors + relations

    def invert(self, relations: Tensor) -> Tensor:
        return -relations

    def terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        gaps = queries - candidates
        return gaps.abs() if self._norm == 1 else gaps.square()

    def compare_listed(self, queries: Tensor, vectors: Tensor, listed: Tensor) -> Tensor:
        return self.kernels.listed_distances(queries, vectors, listed, self._norm) * -self.scale

    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if self._norm == 1:
            return self.kernels.l1_distances(queries, candidates) * -self.scale
        if len(queries) == 1:  # BLAS rounds the last rows of a matrix-vector product differently, which breaks ties.
            return self.terms(queries[:, None], candidates[None]).sum(dim=-1) * -self.scale
        squares = queries.square().sum(dim=1, keepdim=True) + candidates.square().sum(dim=1)
        return (2 * (queries @ candidates.T) - squares) * self.scale

    @torch.no_grad()
    def constrain(self) -> None:
        self.relations.copy_(within_unit_length(self.relations))
