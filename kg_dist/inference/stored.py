"""A stored model's parts, ready to use. Those that are large stay on disk, and are read a file at a time."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config import Config, InputOptions
from kg_dist.errors import UserError
from kg_dist.evaluation.vectors import Vectors
from kg_dist.inference.facts import Facts
from kg_dist.inference.labels import Labels
from kg_dist.kernels.catalogue import EAGER, Kernels
from kg_dist.models.catalogue import build_encoder, build_scorer
from kg_dist.models.encoders import Router
from kg_dist.models.scorer import Scorer
from kg_dist.options import spell
from kg_dist.sampling.queries import Ids
from kg_dist.store.graph import even_share, join_triples
from kg_dist.store.model import ROWS, VECTORS, StoredModel
from kg_dist.store.places import Place
from kg_dist.store.tensors import RowFiles
from kg_dist.training.group import Group
from kg_dist.training.table import ShardedTable

log = logging.getLogger(__name__)


class Links(NamedTuple):
    """An entity's neighbours, each with one relation that links them, and whether the entity is its head."""

    neighbours: Ids
    relations: Ids
    outgoing: Ids


class Loaded:
    def __init__(self, path: Place) -> None:
        self.stored = stored = StoredModel(path)
        self.config, self.graph = stored.config, stored.graph
        self.scorer = self.scorer_with(EAGER)
        self.entities, self.relations = Labels.of_entities(self.graph), Labels.of_relations(self.graph)
        self.facts = Facts(self.graph)
        self.added_triples = join_triples([])
        self.added_links: dict[int, Links] = {}
        """Of the entities that were given a vector after training. Their ids follow the graph's."""

    def scorer_with(self, kernels: Kernels) -> Scorer:
        scorer = build_scorer(self.config, self.graph.relation_counts(), kernels)
        scorer.load_state_dict(self.stored.scorer_state())
        return scorer.eval().requires_grad_(False)

    @cached_property
    def vectors(self) -> Vectors:
        vectors = _StoredVectors(self.stored.vector_files, VECTORS, self.graph.entity_count, self.scorer.width)
        return ShardedTable.holding(vectors) if vectors.is_small else vectors

    @cached_property
    def rows(self) -> Vectors:
        """What the router was given."""
        return _StoredVectors(self.stored.row_files, ROWS, self.graph.entity_count, self.scorer.width)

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

    def router(self, purpose: str) -> Router:
        if not isinstance(encoder := build_encoder(self.config), Router):
            raise UserError(
                f"A plain encoder hears no neighbours, so it cannot {purpose}. Train with model.encoder=router."
            )
        return encoder

    def heard(self, entity: int) -> Links:
        """The neighbours that made its vector."""
        if entity in self.added_links:
            return self.added_links[entity]
        graph = self.graph
        part = ((entity + 1) * graph.partitions - 1) // graph.entity_count
        (lists,) = (
            graph.neighbour_part(part)
            .slice(entity - even_share(graph.entity_count, part, graph.partitions)[0], 1)
            .to_pylist()
        )
        return Links(
            *(np.array(lists[name][: self.config.router.neighbours], dtype=np.int64) for name in Links._fields)
        )


def vectors_of(vectors: Vectors, ids: Ids | list[int]) -> Tensor:
    """[ids, width], in the order asked."""
    if isinstance(vectors, ShardedTable):
        return torch.from_numpy(vectors.rows.numpy()[ids])
    distinct, places = vectors.lookup(torch.as_tensor(ids, dtype=torch.int64))
    return distinct[places]


class _StoredVectors(Vectors):
    def __init__(self, files: RowFiles, name: str, count: int, width: int) -> None:
        super().__init__(Group(), count, width)
        self._files, self._name = files, name

    def take(self, ids: Tensor) -> Tensor:
        return self._files.take(self._name, ids) if len(ids) else torch.empty(0, self.width)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        return ((first, tensors[self._name]) for first, tensors in self._files.blocks(0, self.count))
