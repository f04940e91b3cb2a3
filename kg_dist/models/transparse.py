"""TranSparse: TransE between projections whose sparsity follows each relation's size."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config import Config
from kg_dist.kernels.catalogue import Kernels
from kg_dist.models.scorer import Scores
from kg_dist.models.sparse_matrices import SparseMatrices
from kg_dist.models.sparsity import band_pattern, scattered_pattern, sparse_degrees
from kg_dist.models.transe import TransE


class TranSparse(TransE):
    """−‖Mh h + r − Mt t‖. Matrix `r` is Mh; with separate matrices, `R + r` is Mt."""

    def __init__(self, config: Config, relation_counts: NDArray[np.int64], kernels: Kernels) -> None:
        super().__init__(config, relation_counts, kernels)
        self._options = options = config.transparse
        degrees = sparse_degrees(relation_counts, options.theta_min)
        thetas = degrees[:, 0] if options.matrices == "share" else np.concatenate([degrees[:, 1], degrees[:, 2]])
        if options.pattern == "structured":
            patterns = [band_pattern(theta, self.width) for theta in thetas]
        else:
            patterns = [scattered_pattern(theta, self.width, config.seed, index) for index, theta in enumerate(thetas)]
        self.matrices = SparseMatrices(patterns, self.width)
        self.matrix_count = len(patterns)
        self._warming = False

    def begin_epoch(self, epoch: int) -> bool:
        self._warming = epoch <= self._options.warm_epochs
        self.matrices.requires_grad_(not self._warming)
        return not self._warming

    def views(self, directed: Tensor) -> Tensor:
        """The matrix on the answer's side."""
        return super().views(directed) if self._warming else (directed + self.relation_count) % self.matrix_count

    def viewing(self, view: int) -> Callable[[Tensor], Tensor]:
        if self._warming:
            return super().viewing(view)
        # For thousands of candidates, a dense product is the faster.
        matrix = self.matrices.one(view)
        return lambda candidates: candidates @ matrix.T

    def queries(self, anchors: Tensor, directed: Tensor) -> Tensor:
        return super().queries(anchors if self._warming else self._project_anchors(anchors, directed), directed)

    def forward(
        self, anchors: Tensor, directed: Tensor, vectors: Tensor, listed: Tensor, shared: Tensor | None = None
    ) -> Scores:
        if self._warming:
            return super().forward(anchors, directed, vectors, listed, shared)
        anchors, candidates = (
            self._project_anchors(anchors, directed),
            self.kernels.pick(vectors, listed.flatten(), 0, 1),
        )
        shape, views = (*listed.shape, self.width), self.views(directed)
        projected = self.kernels.project(candidates.view(shape), self.matrices.non_zeros, views)
        queries, places = super().queries(anchors, directed), torch.arange(listed.numel(), device=listed.device)
        # The first listed candidate is the true answer; leaving out the rest keeps the weight free of their number.
        lengths = torch.cat([anchors[:, None], projected[:, :1]], dim=1).norm(dim=-1)
        return Scores(
            self.compare_listed(queries, projected.flatten(0, 1), places.view(listed.shape)),
            None if shared is None else self._compare_by_view(queries, directed, shared),
            self._options.penalty * (lengths - 1).relu().sum(),
        )

    def _project_anchors(self, anchors: Tensor, directed: Tensor) -> Tensor:
        return self.kernels.project(anchors[:, None], self.matrices.non_zeros, directed % self.matrix_count).squeeze(1)

    def _compare_by_view(self, queries: Tensor, directed: Tensor, candidates: Tensor) -> Tensor:
        if not len(queries):
            return self.compare_all(queries, candidates)
        views, order = self.views(directed).sort(stable=True)
        distinct, sizes = views.unique_consecutive(return_counts=True)
        groups = zip(queries.index_select(0, order).split(sizes.tolist()), self.matrices.dense(distinct), strict=True)
        scores = [self.compare_all(group, candidates @ matrix.T) for group, matrix in groups]
        return torch.cat(scores).index_select(0, order.argsort())
