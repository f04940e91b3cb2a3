"""One worker's part of a model in training, and the step that moves it."""

from contextlib import nullcontext

import torch
from torch import Tensor

from kg_dist.config.parsing import with_values
from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, normal_rows
from kg_dist.distributed.gradients import summed_gradients
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.vectors import Vectors
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.models.scorer import INITIAL_DEVIATION
from kg_dist.models.sparse_matrices import SparseMatrices
from kg_dist.ops.choice import choose_kernels, choose_precision, which_are_fused
from kg_dist.ops.randomness import seeded
from kg_dist.ops.reference.row_update import RowOptimiser, within_unit_length
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.sampling.batches import Batch, BatchLoader
from kg_dist.store.graph import PreparedGraph
from kg_dist.training.allocation import keep_freed_memory
from kg_dist.training.dense_optimiser import DenseOptimiser
from kg_dist.training.encoded import EncodedVectors
from kg_dist.training.objective import Objective

MANY_RELATIONS = 2000


class Trainer:
    """A shard of the entity rows, a copy of the model, their optimisers and a loader. All methods are collective.

    Gradients are those of the loss summed over the whole batch, however many workers share it.
    """

    def __init__(self, config: Config, graph: PreparedGraph, group: Group) -> None:
        keep_freed_memory()
        self._config, self.group = config, group
        self.loader = BatchLoader(config, graph, group)
        as_drawn = with_values(config, {"train.negatives": self.loader.negatives.count})
        self.kernels, self.warnings = choose_kernels(as_drawn, group.device)
        self.is_fused_by_worker = group.gather(which_are_fused(self.kernels, as_drawn))
        self.is_captured = False
        """Whether the latest step was the replay of a CUDA graph."""
        self.model = LinkModel(ModelContext(config, graph.relation_counts(), self.kernels)).to(group.device)
        self.precision = choose_precision(as_drawn, group.device)
        self.objective = Objective(config, self.model, self.precision, self.loader.pool)
        self.partly_trained: SparseMatrices | None = None
        """Where most relations are absent from every batch, a step trains only the matrices of those that it has."""

        self.table = ShardedTable.empty(group, graph.entity_count, config.model.width)
        rows, adaptive = self.table.rows, config.train.optimiser == "adaptive"
        is_bounded = self.model.scorer.is_distance and not self.model.encoder.has_components
        self.row_optimiser = RowOptimiser(rows, rows.new_zeros(len(rows)) if adaptive else None, is_bounded)
        self.dense_optimiser = DenseOptimiser(self.model.parameters(), adaptive)

    def initialise(self) -> None:
        """Give the rows their first values; those of a resumed run come from its checkpoint instead."""
        table = self.table
        for first, stop in table.block_ranges():
            rows = torch.from_numpy(normal_rows(self._config.seed, Purpose.ENTITY_ROWS, first, stop, table.width))
            rows *= INITIAL_DEVIATION
            table.rows[table.span(first, stop)] = within_unit_length(rows) if self.row_optimiser.is_bounded else rows

    def begin_epoch(self, epoch: int) -> None:
        self.model.scorer.begin_epoch(epoch)
        self.model.train()
        matrices = getattr(scorer := self.model.scorer, "matrices", None)
        is_trained = isinstance(matrices, SparseMatrices) and matrices.values.requires_grad
        self.partly_trained = matrices if is_trained and scorer.relation_count > MANY_RELATIONS else None

    def step(self, batch: Batch, rate: float) -> Tensor:
        """Returns this worker's share of the summed loss."""
        rows, request = self.table.fetch(batch.block.ids, batch.request)
        matrices = self.partly_trained
        with matrices.only(self.matrices_in_use(batch)) if matrices else nullcontext() as part:
            with seeded(batch.dropout_seed, self.group.device):
                loss = self.objective(rows.requires_grad_(), batch)
            loss.backward()
        assert rows.grad is not None
        whole = [each for each in self.model.parameters() if not part or each is not part.parameter]
        with summed_gradients(whole, self.group):
            gradients = self.table.collect(request, rows.grad)
        self.kernels.update_rows(self.row_optimiser, request.positions, gradients, rate)
        self.dense_optimiser.step(rate * self._config.train.relation_lr_factor)
        if part:
            assert part.values.grad is not None
            self.group.sum(part.values.grad)
            self.dense_optimiser.step_on_part(part, rate * self._config.train.relation_lr_factor)
        self.model.constrain()
        return loss.detach() * batch.triples_per_query

    def matrices_in_use(self, batch: Batch) -> Tensor:
        """[matrices]: whether any worker's share of the batch needs each."""
        assert self.partly_trained is not None
        count, relation_ids = len(self.partly_trained.offsets) - 1, batch.relation_ids
        is_used = torch.zeros(count, device=self.group.device)
        is_used.index_fill_(0, torch.cat([relation_ids % count, self.model.scorer.projection_ids(relation_ids)]), 1)
        return self.group.sum(is_used) > 0

    def predictor(self) -> Predictor:
        """Good until the next step. Leaves the model in evaluation mode."""
        self.model.eval()
        vectors: Vectors = self.table
        if not self.model.encoder.is_identity:
            vectors = EncodedVectors(self.table, self.loader.sampler, self.model)
            vectors = ShardedTable.holding(vectors) if vectors.is_small else vectors
        return Predictor(EmbeddingRanker(self.model.scorer, vectors))
