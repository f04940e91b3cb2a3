"""A model that forecasts, at one time. It knows nothing from that time on."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.core.text import spelt_time
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.model_index import Facts
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ingest.columns.extra import one_time
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.ranking.predictor import Predictor

if TYPE_CHECKING:
    from kg_dist.forecasting.forecaster import ForecastRanker


class ModelAsOf(LoadedModel):
    time: float

    def __init__(self, model: LoadedModel, time: float) -> None:
        super().__init__(model.parts)
        self.whole, self.time = model, time
        self.entities, self.types = model.entities, model.types

    @cached_property
    def facts(self) -> Facts:
        """Those that have occurred. None is false: that an event did not occur says nothing against a later one."""
        past, inverses = self.whole.timeline.by_anchor, self.whole.facts.on_paths.inverses
        is_last = (past.times < self.time) & (self.whole.timeline.next_times >= self.time)
        triples = np.column_stack([past.keys, past.relation_ids, past.answers])[is_last]
        triples = triples[triples[:, 1] < self.relations.count]
        none = GraphIndex.empty(self.entities.count, inverses)
        return Facts(GraphIndex.of_triples(triples, self.entities.count, inverses), none, none, none, none)

    @cached_property
    def forecasts(self) -> "ForecastRanker":
        from kg_dist.forecasting.forecaster import ForecastRanker

        return ForecastRanker(self.whole.forecaster, self.time)

    @cached_property
    def trained(self) -> NDArray[np.bool_] | None:
        """Those that have had an event."""
        is_seen = np.zeros(self.entities.count, bool)
        is_seen[self.whole.events.within(-np.inf, self.time).triples[:, ::2]] = True
        return is_seen

    @cached_property
    def texts(self) -> pl.DataFrame:
        return self.whole.texts

    def predictor(self, kernels: Kernels = EAGER) -> Predictor:
        return Predictor(self.forecasts)


def as_of(model: LoadedModel, at: Any = None) -> LoadedModel:
    """at: a time as a user gives it; by default just after the last event. Another kind of model stays as it is."""
    if not model.can_forecast:
        if at is not None:
            raise UserError(
                "This model does not forecast, so it cannot be asked as of a time. "
                "Train one with input.time=COLUMN split.by=time, and with rules."
            )
        return model
    kind, learnt = model.graph.kind_of_times(), model.parts.forecast_model
    if at is None:
        return ModelAsOf(
            model, max(model.events.times.max(initial=-np.inf), learnt.trained_until) + learnt.scales.step[0]
        )
    time = one_time(at, "at", kind, model.config.input.time_format)
    if time <= learnt.trained_until:
        raise UserError(
            f"The model was trained on events up to {spelt_time(learnt.trained_until, kind)}, so at "
            f"{spelt_time(time, kind)} it would know the future. Ask about a later time, or train with an earlier "
            "split.valid_from."
        )
    return ModelAsOf(model, time)
