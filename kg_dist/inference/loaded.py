"""A stored model, ready to use. Its large tables stay on disk, and are read a file at a time."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.parsing import spell
from kg_dist.config.schema import Config, InputOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.adjacency import with_inverses
from kg_dist.graph.blocks import Block
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Ids
from kg_dist.inference.labels import Labels
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import even_share, join_triples
from kg_dist.store.model import ROWS, VECTORS, StoredModel
from kg_dist.store.tensors import RowFiles

log = logging.getLogger(__name__)


class Links(NamedTuple):
    """An entity's neighbours, each with one relation that links them, and whether the entity is its head."""

    neighbours: Ids
    relations: Ids
    outgoing: Ids


class LoadedModel:
    def __init__(self, path: AnyPath) -> None:
        self.stored = stored = StoredModel(path)
        self.config, self.graph = stored.config, stored.graph
        self.link_model = self._link_model(EAGER)
        self.entities, self.relations = Labels.of_entities(self.graph), Labels.of_relations(self.graph)
        self.known = KnownTriples(self.graph)
        self.added_triples = join_triples([])
        self.added_links: dict[int, Links] = {}
        """Of the unseen entities that were given a vector after training. Their ids follow the graph's."""

    def predictor(self, kernels: Kernels = EAGER) -> Predictor:
        return Predictor((self.link_model if kernels is EAGER else self._link_model(kernels)).scorer, self.vectors)

    @cached_property
    def vectors(self) -> Vectors:
        vectors = _StoredVectors(self.stored.vector_files, VECTORS, self.graph.entity_count, self.config.model.width)
        return ShardedTable.holding(vectors) if vectors.is_small else vectors

    @cached_property
    def rows(self) -> Vectors:
        """What the encoder was given."""
        return _StoredVectors(self.stored.row_files, ROWS, self.graph.entity_count, self.config.model.width)

    @cached_property
    def types(self) -> tuple[list[str], NDArray[np.int32]]:
        return self.graph.entity_types

    def input_options(self, config: Config) -> InputOptions:
        """For a file that is put to the model. It need not look like the dump, but may well do so."""
        own = self.config.input.model_dump(
            include={"columns", "header", "delimiter", "skip_rows"}, exclude_defaults=True
        )
        if own and not config.input.model_fields_set:
            spelt = " ".join(f"input.{key}={spell(value)}" for key, value in own.items())
            log.warning("The run's input was read with %s. Repeat that if these triples are laid out alike.", spelt)
        return config.input

    def require_neighbours(self, purpose: str) -> None:
        if not (encoder := self.link_model.encoder).uses_neighbours:
            raise UserError(
                f"The {encoder.name} encoder uses no neighbours, so it cannot {purpose}. "
                "Train with model.encoder=router."
            )

    def sampled_neighbours(self, entity: int) -> Links:
        """Those that made its vector."""
        if entity in self.added_links:
            return self.added_links[entity]
        graph, fanout = self.graph, self.config.router.neighbours
        part = ((entity + 1) * graph.partitions - 1) // graph.entity_count
        first = even_share(graph.entity_count, part, graph.partitions)[0]
        (lists,) = graph.neighbour_part(part).slice(entity - first, 1).to_pylist()
        return Links(*(np.array(lists[name][:fanout], dtype=np.int64) for name in Links._fields))

    def block(self, entities: Sequence[int], lists: Sequence[Links]) -> Block:
        """The entities' rows come first, and then those of each one's neighbours, in order."""
        is_real = np.arange(self.config.router.neighbours) < np.array([[len(links.neighbours)] for links in lists])
        neighbours, relations, outgoing = map(np.concatenate, zip(*lists, strict=True))
        positions, relation_ids = np.full((2, *is_real.shape), -1)
        positions[is_real] = len(entities) + np.arange(len(neighbours))
        relation_ids[is_real] = with_inverses(relations, outgoing != 0, self.graph.relation_count)
        columns = np.concatenate([entities, neighbours]), np.arange(len(entities)), positions, relation_ids
        return Block(*map(torch.from_numpy, columns))

    def _link_model(self, kernels: Kernels) -> LinkModel:
        model = LinkModel(ModelContext(self.config, self.graph.relation_counts(), kernels))
        model.load_weights(self.stored.weights())
        return model.eval().requires_grad_(False)


class _StoredVectors(Vectors):
    def __init__(self, files: RowFiles, name: str, count: int, width: int) -> None:
        super().__init__(Group(), count, width)
        self._files, self._name = files, name

    def take(self, ids: Tensor) -> Tensor:
        return self._files.take(self._name, ids) if len(ids) else torch.empty(0, self.width)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        return ((first, tensors[self._name]) for first, tensors in self._files.blocks(0, self.count))
