"""TranSparse: TransE between projections whose sparsity follows each relation's size."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config import Config
from kg_dist.models.scorer import Scores
from kg_dist.models.sparse_matrices import SparseMatrices
from kg_dist.models.sparsity import band_pattern, scattered_pattern, sparse_degrees
from kg_dist.models.transe import TransE


class TranSparse(TransE):
    """−‖Mh h + r − Mt t‖. Matrix `r` is Mh; with separate matrices, `R + r` is Mt."""

    def __init__(self, config: Config, relation_counts: NDArray[np.int64]) -> None:
        super().__init__(config, relation_counts)
        self._options = options = config.transparse
        degrees = sparse_degrees(relation_counts, options.theta_min)
        thetas = degrees[:, 0] if options.matrices == "share" else np.concatenate([degrees[:, 1], degrees[:, 2]])
        if options.pattern == "structured":
            patterns = [band_pattern(theta, self.width) for theta in thetas]
        else:
            patterns = [scattered_pattern(theta, self.width, config.seed, index) for index, theta in enumerate(thetas)]
        self.matrices = SparseMatrices(patterns, self.width)
        self._matrix_count = len(patterns)
        self._warming = False

    def begin_epoch(self, epoch: int) -> bool:
        self._warming = epoch <= self._options.warm_epochs
        self.matrices.requires_grad_(not self._warming)
        return not self._warming

    def forward(self, anchors: Tensor, directed: Tensor, listed: Tensor, shared: Tensor | None = None) -> Scores:
        if self._warming:
            return super().forward(anchors, directed, listed, shared)
        projected_anchors = self.matrices.project(anchors[:, None], directed % self._matrix_count)
        projected_listed = self.matrices.project(listed, self._answer_matrices(directed))
        scores = super().forward(projected_anchors[:, 0], directed, projected_listed, shared)
        # The first listed candidate is the true answer; leaving out the rest keeps the weight free of their number.
        lengths = torch.cat([projected_anchors, projected_listed[:, :1]], dim=1).norm(dim=-1)
        return scores._replace(penalty=self._options.penalty * (lengths - 1).relu().sum())

    def compare_shared(self, queries: Tensor, directed: Tensor, candidates: Tensor) -> Tensor:
        compare = super().compare_shared
        if self._warming or not len(queries):
            return compare(queries, directed, candidates)
        matrices, order = self._answer_matrices(directed).sort(stable=True)
        distinct, sizes = matrices.unique_consecutive(return_counts=True)
        groups = zip(order.split(sizes.tolist()), self.matrices.dense(distinct), strict=True)
        scores = [compare(queries[group], directed[group], candidates @ matrix.T) for group, matrix in groups]
        return torch.cat(scores).index_select(0, order.argsort())

    def _answer_matrices(self, directed: Tensor) -> Tensor:
        return (directed + self.relation_count) % self._matrix_count
