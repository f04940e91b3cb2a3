"""What negatives and neighbours are drawn from: the whole graph, or one round's partition."""

from typing import NamedTuple, Self

from kg_dist.config.schema import Config
from kg_dist.graph.known import KnownTriples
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
    false_triples: KnownTriples | None
    """None if train has none."""

    @classmethod
    def whole(cls, config: Config, graph: PreparedGraph, neighbours: NeighbourSampler | None) -> Self:
        false = KnownTriples(graph, ["train"], always_index=True, truths=[False])
        return cls(
            graph.entity_count, None, negative_sampler(config, graph), neighbours, false if false.count else None
        )

    @classmethod
    def of_partition(cls, config: Config, graph: PreparedGraph, partition: Partition) -> Self:
        has_false = graph.triple_count("train", true=False)
        return cls(
            len(partition.ids),
            partition.ids,
            partition_sampler(config, graph, partition),
            sampler_over(config, partition.adjacency) if config.model.encoder_traits.uses_neighbours else None,
            KnownTriples(graph, (), added=partition.false_triples, always_index=True) if has_false else None,
        )

    def in_graph(self, entities: Ids) -> Ids:
        return entities if self.ids is None else self.ids.take(entities)
