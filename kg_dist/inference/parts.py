"""What a stored model holds. Each part is read when it is first needed, and then shared by all its changed forms."""

from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from kg_dist.distributed.stored import StoredVectors
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.events import Events
from kg_dist.graph.facts import TRAIN
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.model_index import ModelIndex, written_index
from kg_dist.graph.twins import Twins
from kg_dist.inference.labels import Labels
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.probability.model import Probability
from kg_dist.store.migrations import upgraded_rules
from kg_dist.store.model import FORECASTS, INDEX, MINED_RULES, ROWS, TEXT, VECTOR_INDEX, VECTORS, StoredModel
from kg_dist.store.tensors import mapped_arrays
from kg_dist.text.texts import stored_texts

if TYPE_CHECKING:
    from kg_dist.forecasting.stored import ForecastModel
    from kg_dist.ranking.retrievers.vector_index import VectorIndex
    from kg_dist.rules.table import Rules
    from kg_dist.text.evidence import TextEvidence


class ModelParts:
    def __init__(self, stored: StoredModel) -> None:
        self.stored, self.graph, self.config = stored, stored.graph, stored.config
        self.twins = Twins(self.graph)
        self.probabilities: list[Probability | None] = []
        """Holds the probability once it is read, or has been fitted."""

    @cached_property
    def index(self) -> ModelIndex:
        """A model from before indexes gets one in temporary files."""
        splits, files = self.stored.path_splits, self.stored.checked.under(INDEX)
        if files.checksums:
            return ModelIndex.mapped(files, self.graph, splits)
        with written_index(self.graph, splits) as files:
            return ModelIndex.mapped(files, self.graph, splits)

    @cached_property
    def entities(self) -> Labels:
        return Labels.of_entities(self.graph, self.index.labels)

    @cached_property
    def relations(self) -> Labels:
        return Labels.of_relations(self.graph)

    @cached_property
    def vectors(self) -> Vectors:
        return StoredVectors(self.stored.vector_files, VECTORS, self.graph.entity_count, self.config.model.width)

    @cached_property
    def rows(self) -> Vectors:
        """What the encoder was given."""
        if self.stored.row_files is self.stored.vector_files:
            return self.vectors
        return StoredVectors(self.stored.row_files, ROWS, self.graph.entity_count, self.config.model.width)

    @cached_property
    def vector_index(self) -> "VectorIndex | None":
        if not self.stored.has_part(VECTOR_INDEX):
            return None
        from kg_dist.ranking.retrievers.vector_index import VectorIndex

        return VectorIndex.from_arrays(mapped_arrays(self.stored.checked, f"{VECTOR_INDEX}.safetensors"))

    @cached_property
    def rules(self) -> "Rules":
        from kg_dist.rules.table import Rules

        return Rules.from_tensors(upgraded_rules(self.stored.part(MINED_RULES), self.graph.relation_counts()))

    @cached_property
    def forecast_model(self) -> "ForecastModel":
        from kg_dist.forecasting.stored import ForecastModel

        return ForecastModel.from_tensors(self.stored.part(FORECASTS))

    @cached_property
    def events(self) -> Events:
        return Events.of_graph(self.graph)

    @cached_property
    def training_paths(self) -> GraphIndex:
        return GraphIndex.built(self.graph, TRAIN)

    @cached_property
    def texts(self) -> pl.DataFrame:
        return stored_texts(self.graph)

    @cached_property
    def text(self) -> "TextEvidence | None":
        if not self.stored.has_part(TEXT):
            return None
        from kg_dist.text.evidence import TextEvidence

        return TextEvidence.from_tensors(self.stored.part(TEXT), self.texts)

    @cached_property
    def link_model(self) -> LinkModel:
        return self.link_model_with(EAGER)

    def link_model_with(self, kernels: Kernels) -> LinkModel:
        model = LinkModel(ModelContext.of(self.config, self.graph, kernels, will_load=True))
        model.load_weights(self.stored.weights())
        return model.eval().requires_grad_(False)
