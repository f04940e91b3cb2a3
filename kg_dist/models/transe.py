"""TransE: a relation is a translation."""

from typing import Any

import torch
from torch import Tensor

from kg_dist.config.built_in import TransETraits
from kg_dist.models.base import ModelContext
from kg_dist.models.scorer import Scorer
from kg_dist.ops.reference.comparisons import squared_distances
from kg_dist.ops.reference.row_update import within_unit_length


class TransE(TransETraits, Scorer):
    """−‖h + r − t‖, in L1 or squared L2"""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._norm = context.config.transparse.norm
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
        distances = self.kernels.l1_distances if self._norm == 1 else squared_distances
        return distances(queries, candidates) * -self.scale

    @torch.no_grad()
    def constrain(self) -> None:
        self.relations.copy_(within_unit_length(self.relations))

    def export_settings(self) -> dict[str, Any]:
        return super().export_settings() | {"norm": self._norm}
