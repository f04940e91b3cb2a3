"""What negatives and neighbours are drawn from: the whole graph, or one round's partition."""

from typing import NamedTuple, Self

from kg_dist.config.schema import Config
from kg_dist.graph.index import GraphIndex, inverse_ids
from kg_dist.graph.queries import Ids
from kg_dist.sampling.negatives import NegativeSampler, negative_sampler, partition_sampler
from kg_dist.sampling.neighbourhoods import sampler_over
from kg_dist.sampling.neighbours import NeighbourSampler
from kg_dist.sampling.partitions import Partition
from kg_dist.store.graph import PreparedGraph


class Subgraph(NamedTuple):
    """Its entities are numbered from 0, as are the rows that are trained."""

    entity_count: int
    ids: Ids | None
    """[entities]: their ids in the whole graph, unless those are the same."""
    negatives: NegativeSampler
    neighbours: NeighbourSampler | None
    false_triples: GraphIndex | None
    """None if train has none."""

    @classmethod
    def whole(cls, config: Config, graph: PreparedGraph, neighbours: NeighbourSampler | None) -> Self:
        false = GraphIndex.built(graph, ["train"], true=False) if graph.triple_count("train", true=False) else None
        return cls(graph.entity_count, None, negative_sampler(config, graph), neighbours, false)

    @classmethod
    def of_partition(cls, config: Config, graph: PreparedGraph, partition: Partition) -> Self:
        has_false = graph.triple_count("train", true=False)
        return cls(
            len(partition.ids),
            partition.ids,
            partition_sampler(config, graph, partition),
            sampler_over(config, partition.adjacency) if config.model.encoder_traits.uses_neighbours else None,
            GraphIndex.of_triples(partition.false_triples, len(partition.ids), inverse_ids(graph))
            if has_false
            else None,
        )

    def in_graph(self, entities: Ids) -> Ids:
        return entities if self.ids is None else self.ids.take(entities)
