"""One worker's part of a model in training, and the step that moves it."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kg_dist.config import Config
from kg_dist.evaluation.question import chosen_relations
from kg_dist.evaluation.vectors import Vectors
from kg_dist.hashing import Purpose, derived_seed, normal_rows
from kg_dist.kernels.choice import choose_kernels, choose_precision
from kg_dist.models.catalogue import build_encoder, build_scorer
from kg_dist.models.row_update import RowOptimiser, within_unit_length
from kg_dist.models.scorer import INITIAL_DEVIATION
from kg_dist.options import build_config
from kg_dist.sampling.ahead import made_ahead, made_in_runs, sent_to
from kg_dist.sampling.negatives import Batch, TypedNegativeSampler, negative_sampler
from kg_dist.sampling.neighbours import Block, build_block, compact
from kg_dist.sampling.true_negatives import TrueNegatives
from kg_dist.store.graph import PreparedGraph, Triples
from kg_dist.training.allocation import keep_freed_memory
from kg_dist.training.group import Group
from kg_dist.training.neighbourhoods import open_sampler
from kg_dist.training.objective import Focus, Objective, PlacedBatch
from kg_dist.training.pooled import PooledNegatives
from kg_dist.training.relation_optimiser import RelationOptimiser
from kg_dist.training.routed import RoutedVectors
from kg_dist.training.table import ShardedTable


class Plan(NamedTuple):
    """What a step will do on this worker. It follows from the step alone, so it may be made ahead."""

    step: int
    block: Block
    batch: PlacedBatch
    triples_per_query: float
    dropout_seed: int


class Learner:
    """A shard of the entity rows, a copy of the relation parameters, and their optimisers. All methods are collective.

    Gradients are those of the loss summed over the whole batch, however many workers share it.
    """

    def __init__(self, config: Config, graph: PreparedGraph, group: Group) -> None:
        keep_freed_memory()
        self._config, self.group = config, group
        self._negatives = negative_sampler(config, graph)
        self._true_negatives = TrueNegatives(graph) if config.train.filtered_negatives else None
        self._sampler = open_sampler(config, graph, group)
        as_drawn = build_config(config.given() | {"train.negatives": self._negatives.count})
        self.kernels, self.warnings = choose_kernels(as_drawn, group.device)
        self._encoder = build_encoder(config, self.kernels)
        self.scorer = build_scorer(config, graph.relation_counts(), self.kernels).to(group.device)
        self.precision = choose_precision(config, group.device)
        corrections = torch.from_numpy(self._negatives.log_corrections).to(group.device)
        self._objective = Objective(config, self.scorer, corrections, self.precision, self._focus(graph))
        self._synchronised: nn.Module = self._objective
        self._trained: list[bool] = []
        is_pooled = group.size > 1 and self._sampler is not None and config.train.corruption == "shared"
        self._pool = PooledNegatives(group, self._negatives.count) if is_pooled else None

        self.table = ShardedTable.empty(group, graph.entity_count, self.scorer.width)
        rows, adaptive = self.table.rows, config.train.optimiser == "adaptive"
        # The router makes its own unit vectors, whatever the length of the rows.
        is_bounded = self.scorer.is_distance and self._sampler is None
        self.row_optimiser = RowOptimiser(rows, rows.new_zeros(len(rows)) if adaptive else None, is_bounded)
        self.relation_optimiser = RelationOptimiser(self.scorer.parameters(), adaptive)

    def initialise(self) -> None:
        """Give the rows their first values; those of a resumed run come from its checkpoint instead."""
        table = self.table
        for first, stop in table.block_ranges():
            rows = torch.from_numpy(normal_rows(self._config.seed, Purpose.ENTITY_ROWS, first, stop, table.width))
            rows *= INITIAL_DEVIATION
            table.rows[table.span(first, stop)] = within_unit_length(rows) if self.row_optimiser.is_bounded else rows

    def begin_epoch(self, epoch: int) -> bool:
        """Returns False during a warm start."""
        past_warm_start = self.scorer.begin_epoch(epoch)
        self._objective.train()
        trained = [parameter.requires_grad for parameter in self.scorer.parameters()]
        # DDP fixes its parameters when it is built, and would wait for gradients of those that a phase leaves out.
        if self.group.size > 1 and trained != self._trained:
            self._synchronised = DistributedDataParallel(self._objective, forward_sync_buffers=False)
        self._trained = trained
        return past_warm_start

    def plans(self, batches: Iterable[Triples], first_step: int) -> Generator[Plan, None, None]:
        """For a GPU, another thread makes them meanwhile. On CPUs it would only take a core from the step."""
        plans = (self.plan(triples, step) for step, triples in enumerate(batches, start=first_step))
        return made_in_runs(plans) if self.group.device.type == "cpu" else made_ahead(plans)

    def plan(self, triples: Triples, step: int) -> Plan:
        """triples: the batch that all workers were given. Not collective, and reads no parameter."""
        whole = self._negatives.batch(triples, step)
        mine = whole.share(self.group.rank, self.group.size)
        encoded = mine._replace(negatives=mine.negatives[self._pool.mine]) if self._pool else mine
        entities, positions = map(torch.from_numpy, compact(encoded.entities()))
        block = build_block(entities, self._neighbours(entities, whole, step))
        count = len(mine.queries.anchors)
        anchors, answers, negatives = positions.split([count, count, encoded.negatives.size])
        if self._pool:
            negatives = self._pool.places(entities, torch.from_numpy(mine.negatives))
        parts = [anchors, torch.from_numpy(mine.queries.directed), answers, negatives.view(mine.negatives.shape)]
        if isinstance(self._negatives, TypedNegativeSampler):
            parts += [torch.from_numpy(types).long() for types in (mine.types, self._negatives.types[mine.negatives])]
        placed = sent_to(self.group.device, *block, *parts)
        batch = PlacedBatch(*placed[3:])
        if self._true_negatives:
            (is_true,) = sent_to(self.group.device, torch.from_numpy(self._true_negatives.among(mine)))
            batch = batch._replace(is_true=is_true)
        seed = derived_seed(self._config.seed, Purpose.DROPOUT, step, self.group.rank)
        return Plan(step, Block(*placed[:3]), batch, len(triples) / len(whole.queries.anchors), seed)

    def step(self, plan: Plan, rate: float) -> Tensor:
        """Returns this worker's share of the summed loss."""
        block = plan.block
        # torch.manual_seed would record a stack trace for each kind of device that is not in use.
        seed = torch.cuda.manual_seed if self.group.device.type == "cuda" else torch.default_generator.manual_seed
        seed(plan.dropout_seed)
        rows, request = self.table.fetch(block.ids)
        rows.requires_grad_()
        vectors = self._encoder(rows, block.centres, block.neighbours)
        loss = self._descend(self.kernels.pick(vectors, None, self._config.model.dropout, 1.0), plan.batch)
        assert rows.grad is not None
        self.kernels.update_rows(self.row_optimiser, request.positions, self.table.collect(request, rows.grad), rate)
        # DDP averages, while the owners of rows sum.
        self.relation_optimiser.step(rate * self._config.train.relation_lr_factor, gradient_factor=self.group.size)
        self.scorer.constrain()
        return loss.detach() * plan.triples_per_query

    def vectors(self) -> Vectors:
        """Every entity's, good until the next step. Leaves the scorer ready for evaluation."""
        self._objective.eval()
        if self._sampler is None:
            return self.table
        routed = RoutedVectors(self.table, self._sampler, self._encoder)
        return ShardedTable.holding(routed) if routed.is_small else routed

    def _focus(self, graph: PreparedGraph) -> Focus:
        weight, device, sizes, weights = self._config.train.question_weight, self.group.device, None, None
        if isinstance(self._negatives, TypedNegativeSampler):
            sizes = torch.from_numpy(self._negatives.sizes).to(device)
        if weight != 1:
            is_chosen = torch.from_numpy(chosen_relations(graph, self._config.eval.relations))
            weights = torch.where(is_chosen, weight, 1.0).repeat(2).to(device)
        return Focus(sizes, weights)

    def _descend(self, vectors: Tensor, batch: PlacedBatch) -> Tensor:
        """Returns the loss, whose gradients have reached the rows and the relations."""
        joined = self._pool.join(vectors, batch.negatives) if self._pool else vectors
        loss = self._synchronised(joined, batch)
        loss.backward()
        # In a second pass, since a collective inside the first could cross DDP's.
        if self._pool:
            assert joined.grad is not None
            vectors.backward(self._pool.part(joined.grad, batch.negatives))
        return loss

    def _neighbours(self, entities: Tensor, whole: Batch, step: int) -> Tensor | None:
        if self._sampler is None:
            return None
        if not self._config.router.resample:
            return self._sampler.sample(entities)
        # Drawn for the whole batch, so that an entity hears the same neighbours on every worker.
        everyone = torch.from_numpy(compact(whole.entities())[0])
        drawn = self._sampler.sample(everyone, derived_seed(self._config.seed, Purpose.RESAMPLE, step))
        return drawn[torch.searchsorted(everyone, entities)]
