"""One worker's part of a model in training, and the step that moves it."""

from contextlib import nullcontext
from functools import cached_property, partial

import torch
from torch import Tensor

from kg_dist.config.parsing import with_values
from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, normal_rows
from kg_dist.distributed.group import CPU, Group
from kg_dist.distributed.mapped import mapped_zeros
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.options import negative_count
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.models.scorer import INITIAL_DEVIATION
from kg_dist.models.sparse_matrices import SparseMatrices
from kg_dist.ops.choice import choose_kernels, choose_precision, which_are_fused
from kg_dist.ops.reference.row_update import RowOptimiser, within_unit_length
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.sampling.batches import Batch, BatchLoader
from kg_dist.sampling.neighbourhoods import open_sampler
from kg_dist.sampling.subgraphs import Subgraph
from kg_dist.store.graph import PreparedGraph
from kg_dist.training.allocation import keep_freed_memory
from kg_dist.training.dense_optimiser import DenseOptimiser
from kg_dist.training.encoded import EncodedVectors
from kg_dist.training.objective import Objective
from kg_dist.training.placement import AT_HAND, Placement

MANY_RELATIONS = 2000


class Trainer:
    """A shard of the entity rows, a copy of the model, and their optimisers. Making one is collective."""

    def __init__(self, config: Config, graph: PreparedGraph, group: Group, placement: Placement = AT_HAND) -> None:
        keep_freed_memory()
        self._config, self._graph, self.group, self.placement = config, graph, group, placement
        self.neighbours = open_sampler(config, graph, group)
        """Of the whole graph."""
        self._train = GraphIndex.built(graph, ["train"]) if config.train.filtered_negatives else None
        as_drawn = with_values(config, {"train.negatives": negative_count(config, graph.entity_count)})
        self.kernels, self.warnings = choose_kernels(as_drawn, group.device)
        self.is_fused_by_worker = group.gather(which_are_fused(self.kernels, as_drawn))
        self.is_captured = False
        """Whether the latest steps were replays of a CUDA graph."""
        self.model = LinkModel(ModelContext.of(config, graph, self.kernels)).to(group.device)
        self.precision = choose_precision(as_drawn, group.device)
        self.objective = Objective(config, self.model, self.precision)
        self.partly_trained: SparseMatrices | None = None
        """Where most relations are absent from every batch, a step trains only the matrices of those that it has."""

        allocate = partial(torch.empty, device=CPU if placement.is_in_rounds else group.device)
        allocate_rows = mapped_zeros if placement.is_mapped else allocate
        self.table = ShardedTable.empty(group, graph.entity_count, config.model.width, allocate_rows)
        rows, adaptive = self.table.rows, config.train.optimiser == "adaptive"
        is_bounded = self.model.scorer.is_distance and not self.model.encoder.has_components
        self.row_optimiser = RowOptimiser(rows, rows.new_zeros(len(rows)) if adaptive else None, is_bounded)
        self.dense_optimiser = DenseOptimiser(self.model.parameters(), adaptive)

    @cached_property
    def loader(self) -> BatchLoader:
        """Of the whole graph."""
        return self.loader_of(Subgraph.whole(self._config, self._graph, self.neighbours))

    def loader_of(self, subgraph: Subgraph) -> BatchLoader:
        return BatchLoader(self._config, self._graph, subgraph, self.group.device, self._train)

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

    def step(self, batch: Batch, rate: float | Tensor, local: RowOptimiser | None = None) -> Tensor:
        """Returns the summed loss. It waits for no other worker, and with a padded batch not for the device either.

        local: the rows of the batch's subgraph; by default the table's own.
        """
        local, matrices = local or self.row_optimiser, self.partly_trained
        positions = batch.block.ids if batch.row_positions is None else batch.row_positions
        rows = local.rows.index_select(0, positions.clamp(min=0) if batch.is_padded else positions)
        # Narrowing the matrices changes their shape, so under a padded batch the unused ones are put back instead.
        narrowed = matrices.only(self._matrices_in_use(batch)) if matrices and not batch.is_padded else nullcontext()
        with narrowed as part:
            loss = self.objective(rows.requires_grad_(), batch)
            loss.backward()
        assert rows.grad is not None
        self.kernels.update_rows(local, positions, rows.grad, rate)
        optimiser, dense_rate = self.dense_optimiser, rate * self._config.train.relation_lr_factor
        with (
            optimiser.moving_only(matrices.values, matrices.entries_of(self._matrices_in_use(batch)))
            if matrices and batch.is_padded
            else nullcontext()
        ):
            optimiser.step(dense_rate)
        if part:
            optimiser.step_on_part(part, dense_rate)
        self.model.constrain()
        return loss.detach() * batch.triples_per_query

    def _matrices_in_use(self, batch: Batch) -> Tensor:
        """[matrices]: whether the batch needs each."""
        assert self.partly_trained is not None
        count, relation_ids = len(self.partly_trained.offsets) - 1, batch.relation_ids
        used = torch.cat([relation_ids % count, self.model.scorer.projection_ids(relation_ids)])
        return torch.zeros(count, dtype=torch.bool, device=used.device).index_fill_(0, used, True)

    def vectors(self) -> Vectors:
        """Good until the next step. Leaves the model in evaluation mode."""
        self.model.eval()
        return self.table if self.model.encoder.is_identity else EncodedVectors(self.table, self.neighbours, self.model)

    def predictor(self) -> Predictor:
        """Collective. Of those vectors."""
        vectors = self.vectors()
        if vectors is not self.table and vectors.is_small and not self.placement.is_mapped:
            vectors = ShardedTable.holding(vectors)
        return Predictor(EmbeddingRanker(self.model.scorer, vectors))
