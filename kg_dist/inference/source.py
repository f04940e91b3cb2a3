"""All that another process needs to load the same model."""

from typing import NamedTuple, Self

import polars as pl
import pyarrow as pa

from kg_dist.inference.changes.as_of import ModelAsOf
from kg_dist.inference.changes.changed import base_of, changes_of, entities_of, with_changes
from kg_dist.inference.changes.other_graph import OtherGraphModel
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.parts import ModelParts
from kg_dist.store.model import StoredModel


class ModelSource(NamedTuple):
    stored: StoredModel
    changes: pa.Table
    entities: pa.Table
    update: str | None = None
    """The name of the stored update, if the changes are just that."""
    other_graph: pl.DataFrame | None = None
    links: pl.DataFrame | None = None
    """Those of the changes that came from no stored update."""
    time: float | None = None
    """What it forecasts from, if that is settled."""

    @classmethod
    def with_updates(cls, stored: StoredModel) -> Self:
        name, changes, entities = stored.updates().read_whole()
        return cls(stored, changes, entities, name)

    @classmethod
    def of(cls, model: LoadedModel) -> Self:
        if isinstance(model, ModelAsOf):
            return cls.of(model.whole)._replace(time=model.time)
        other_graph = base.rows_given if isinstance(base := base_of(model), OtherGraphModel) else None
        return cls(model.stored, changes_of(model).to_arrow(), entities_of(model).to_arrow(), None, other_graph)

    def base(self) -> LoadedModel:
        parts = ModelParts(self.stored)
        return LoadedModel(parts) if self.other_graph is None else OtherGraphModel(parts, self.other_graph)

    def changed(self, base: LoadedModel) -> LoadedModel:
        model = with_changes(base, pl.DataFrame(self.changes), pl.DataFrame(self.entities))
        return model if self.time is None else ModelAsOf(model, self.time)
