"""TranSparse: TransE between projections whose sparsity follows each relation's size."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.built_in import TranSparseTraits
from kg_dist.models.base import ModelContext, RelationPairs
from kg_dist.models.scorer import Scores
from kg_dist.models.sparse_matrices import SparseMatrices
from kg_dist.models.transe import TransE
from kg_dist.ops.sparsity import band_pattern, non_zero_count, scattered_pattern, sparse_degrees


class TranSparse(TranSparseTraits, TransE):
    """−‖Mh h + r − Mt t‖. Matrix `r` is Mh; with separate matrices, `R + r` is Mt."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._options = options = context.config.transparse
        degrees, seed = sparse_degrees(context.relation_counts, options.theta_min), context.config.seed
        thetas = degrees[:, 0] if options.matrices == "share" else np.concatenate([degrees[:, 1], degrees[:, 2]])
        patterns: list[NDArray[np.integer]]
        if options.pattern == "structured":
            bands = {theta: band_pattern(theta, self.width) for theta in set(thetas)}
            patterns = [bands[theta] for theta in thetas]
        elif context.will_load:  # The stored patterns take their place, and drawing thousands takes seconds.
            patterns = [np.broadcast_to(np.int32(0), non_zero_count(theta, self.width)) for theta in thetas]
        else:
            patterns = [
                scattered_pattern(theta, self.width, seed, at).astype(np.int32) for at, theta in enumerate(thetas)
            ]
        self.matrices = SparseMatrices(patterns, self.width)
        self.matrix_count, self._thetas = len(patterns), thetas.tolist()
        self._is_pretraining = False

    def begin_epoch(self, epoch: int) -> None:
        self._is_pretraining = epoch <= self._options.warm_epochs
        self.matrices.requires_grad_(not self._is_pretraining)

    def training_phase_of(self, epoch: int) -> int:
        return int(epoch > self._options.warm_epochs)

    def projection_ids(self, relation_ids: Tensor) -> Tensor:
        """The matrix on the answer's side."""
        return (
            super().projection_ids(relation_ids)
            if self._is_pretraining
            else (relation_ids + self.relation_count) % self.matrix_count
        )

    def projection(self, projection_id: int) -> Callable[[Tensor], Tensor]:
        if self._is_pretraining:
            return super().projection(projection_id)
        # For thousands of candidates, a dense product is the faster.
        matrix = self.matrices.one(projection_id)
        return lambda candidates: candidates @ matrix.T

    def queries(self, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        return super().queries(
            anchors if self._is_pretraining else self._project_anchors(anchors, relation_ids), relation_ids
        )

    def forward(
        self, anchors: Tensor, relation_ids: Tensor, vectors: Tensor, listed: Tensor, shared: Tensor | None = None
    ) -> Scores:
        if self._is_pretraining:
            return super().forward(anchors, relation_ids, vectors, listed, shared)
        anchors, candidates = (
            self._project_anchors(anchors, relation_ids),
            self.kernels.gather_dropout(vectors, listed.flatten(), 0, 1),
        )
        shape, projection_ids = (*listed.shape, self.width), self.projection_ids(relation_ids)
        projected = self.kernels.project(candidates.view(shape), self.matrices.non_zeros, projection_ids)
        queries, positions = super().queries(anchors, relation_ids), torch.arange(listed.numel(), device=listed.device)
        # The first listed candidate is the true answer; leaving out the rest keeps the weight free of their number.
        lengths = torch.cat([anchors[:, None], projected[:, :1]], dim=1).norm(dim=-1)
        return Scores(
            self.compare_listed(queries, projected.flatten(0, 1), positions.view(listed.shape)),
            None if shared is None else self._compare_projected(queries, projection_ids, shared),
            self._options.penalty * (lengths - 1).relu().sum(dim=1),
        )

    def exports(self) -> dict[str, Tensor]:
        matrices = self.matrices.dense(torch.arange(2 * self.relation_count) % self.matrix_count)
        return dict(zip(("head_matrix", "tail_matrix"), matrices.chunk(2), strict=True))

    def describe_matrices(self, relation: int) -> list[dict[str, Any]]:
        sides, sizes = ["both"] if self._options.matrices == "share" else ["head", "tail"], self.matrices.offsets.diff()
        return [
            {"value": self._thetas[at], "side": side, "pattern": self._options.pattern, "non_zeros": int(sizes[at])}
            for side, at in zip(sides, range(relation, self.matrix_count, self.relation_count), strict=True)
        ]

    def warm_start(self, earlier: Any, pairs: RelationPairs) -> None:
        super().warm_start(earlier, pairs)
        if isinstance(earlier, TranSparse) and not self._options.warm_epochs:
            # A scattered pattern follows its matrix's number, which changes when relations are added.
            may_move = self._options.pattern == "unstructured"
            for new, old in pairs:
                if new < self.matrix_count:
                    self.matrices.set_one(new, earlier.matrices.one(old % earlier.matrix_count), may_move)

    def warm_start_weights(self) -> dict[str, Tensor]:
        """The matrices' patterns differ between graphs, so they are taken over one by one."""
        return {"relations": self.relations_with_inverses()}

    def _project_anchors(self, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        return self.kernels.project(
            anchors[:, None], self.matrices.non_zeros, relation_ids % self.matrix_count
        ).squeeze(1)

    def _compare_projected(self, queries: Tensor, projection_ids: Tensor, candidates: Tensor) -> Tensor:
        non_zeros = self.matrices.non_zeros
        return (
            self.kernels.projected_distances(queries, candidates, non_zeros, projection_ids, self._norm) * -self.scale
        )
