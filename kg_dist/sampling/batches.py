"""The loader, which turns a step's triples into all that the step needs but the parameters."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, derived_seed, hash_ids
from kg_dist.distributed.group import CPU
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.blocks import Block, Neighbours, build_block, compact
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import chosen_relations
from kg_dist.sampling.negatives import Corrupted
from kg_dist.sampling.prefetch import made_in_chunks, prefetched
from kg_dist.sampling.subgraphs import Subgraph
from kg_dist.sampling.true_negatives import known_among
from kg_dist.store.graph import PreparedGraph, Triples, WeightedTriples

_NONE = np.empty(0, np.int64)


class Batch(NamedTuple):
    """What a step trains on. Entities are positions among the block's seed nodes."""

    block: Block
    anchors: Tensor
    """[queries], as are the next two."""
    relation_ids: Tensor
    answers: Tensor
    negatives: Tensor
    """[n] if all queries share them, else [queries, n]."""
    logq_corrections: Tensor
    """[n] or [queries, n]: what the sampled softmax adds to the negatives' scores."""
    weights: Tensor | None = None
    """[queries]: the factor on each query's loss."""
    is_known: Tensor | None = None
    """[queries, 1 + n], with filtered negatives: whether the anchor, and each negative, is an answer in train."""
    wanted_types: Tensor | None = None
    """[queries], with typed negatives: the type that a query's negatives must have to count, or -1 for any."""
    negative_types: Tensor | None = None
    """Shaped like `negatives`."""
    refuted: Tensor | None = None
    """[m], if train has false triples: the positions of the queries that have an answer marked false, or -1."""
    false_answers: Tensor | None = None
    """[m]: one such answer for each."""
    triples_per_query: float = 1.0
    row_positions: Tensor | None = None
    """[rows]: where the block's rows lie among those in training, or -1 for a spare one. None if that is their id."""
    is_padded: bool = False
    """Whether its shapes follow from its number of triples alone."""


class BatchLoader:
    """Batches follow from the seed and the step alone, so they may be made ahead."""

    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        subgraph: Subgraph,
        device: torch.device = CPU,
        train: GraphIndex | None = None,
    ) -> None:
        """train: the whole graph's training triples, if negatives are filtered."""
        self._config, self._graph, self._train = config, graph, train
        self.subgraph, self.device = subgraph, device
        self.relation_weights = None
        if (weight := config.train.question_weight) != 1:
            is_chosen = chosen_relations(graph, config.eval.relations)
            self.relation_weights = np.tile(np.where(is_chosen, weight, 1).astype(np.float32), 2)

    def batches(self, steps: Iterable[tuple[int, WeightedTriples]]) -> Generator[Batch, None, None]:
        """For a GPU, another thread prefetches them. On CPUs it would only take a core from the step."""
        batches = (self.batch(triples, step, weights) for step, (triples, weights) in steps)
        return made_in_chunks(batches) if self.device.type == "cpu" else prefetched(batches)

    def batch(self, triples: Triples, step: int, weights: NDArray[np.float32] | None = None) -> Batch:
        """triples: in the subgraph's ids."""
        return to_device(self.on_host(triples, step, weights), self.device)

    def on_host(self, triples: Triples, step: int, weights: NDArray[np.float32] | None = None) -> Batch:
        subgraph, has_false = self.subgraph, self.subgraph.false_triples is not None
        drawn = subgraph.negatives.corrupt(triples, step)
        refuted, false_ids = self._false_answers(drawn.queries, step)
        entities, positions = map(torch.from_numpy, compact(np.append(drawn.entities(), false_ids)))
        count, relation_ids = len(drawn.queries.anchors), drawn.queries.relation_ids
        anchors, answers, negatives, false = positions.split([count, count, drawn.negatives.size, len(false_ids)])
        block = build_block(entities, self._neighbours(entities, triples, step))
        return Batch(
            block=block._replace(ids=torch.from_numpy(subgraph.in_graph(block.ids.numpy()))),
            anchors=anchors,
            relation_ids=torch.from_numpy(relation_ids),
            answers=answers,
            negatives=negatives.view(drawn.negatives.shape),
            logq_corrections=subgraph.negatives.logq_corrections(drawn),
            weights=_column(self._weights(weights, relation_ids)),
            is_known=_column(self._known_among(drawn)),
            wanted_types=_column(drawn.types),
            negative_types=_column(subgraph.negatives.types_of(drawn.negatives)),
            refuted=_column(refuted if has_false else None),
            false_answers=false if has_false else None,
            triples_per_query=len(triples) / count,
            row_positions=None if subgraph.ids is None else block.ids,
        )

    def _weights(self, of_triples: NDArray[np.float32] | None, relation_ids: Ids) -> NDArray[np.float32] | None:
        """For the queries that have those relation ids."""
        of_relations = None if self.relation_weights is None else self.relation_weights[relation_ids]
        if of_triples is None:
            return of_relations
        weights = of_triples.repeat(len(relation_ids) // len(of_triples))
        return weights if of_relations is None else weights * of_relations

    def _known_among(self, drawn: Corrupted) -> NDArray[np.bool_] | None:
        if self._train is None:
            return None
        in_graph, (anchors, relation_ids, answers) = self.subgraph.in_graph, drawn.queries
        queries = Queries(in_graph(anchors), relation_ids, in_graph(answers))
        return known_among(Corrupted(queries, in_graph(drawn.negatives)), self._train)

    def _false_answers(self, queries: Queries, step: int) -> tuple[Ids, Ids]:
        """The positions of the queries that have answers marked false in train, and one of those for each."""
        if self.subgraph.false_triples is None:
            return _NONE, _NONE
        draws = hash_ids(self._config.seed, Purpose.FALSE_ANSWERS, step, *queries) >> np.uint64(1)
        return self.subgraph.false_triples.answers(queries).one_of_each(draws.astype(np.int64))

    def _neighbours(self, entities: Tensor, triples: Triples, step: int) -> Neighbours | None:
        if (sampler := self.subgraph.neighbours) is None:
            return None
        options, excluded = self._config.router, None
        if options.exclude_batch_edges:
            links = Queries.both_sides(self._graph.with_mirrors(triples), self._graph.relation_count)
            excluded = sampler.adjacency.edges_of(links)
        seed = derived_seed(self._config.seed, Purpose.RESAMPLE, step) if options.resample else None
        return sampler.sample(entities, seed, excluded)


def _column(values: np.ndarray | None) -> Tensor | None:
    return None if values is None else torch.from_numpy(values)
