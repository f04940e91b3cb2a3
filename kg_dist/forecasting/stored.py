"""What is learnt for forecasts, as one part of a model."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from kg_dist.core.text import spelt_duration
from kg_dist.evaluation.logistic import LogisticModel
from kg_dist.forecasting.forecaster import Forecaster
from kg_dist.forecasting.recency import Recency
from kg_dist.forecasting.rules_by_age import RulesByAge
from kg_dist.forecasting.timeline import Timeline, TimeScales
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.retrievers.base import FirstStage
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.tensors import Tensors

_RERANKER = "reranker/"


class ForecastModel(NamedTuple):
    scales: TimeScales
    rules: RulesByAge
    trained_until: float
    """Only later times may be asked about."""
    reranker: Reranker | None = None
    probability: LogisticModel | None = None
    horizon: float = 0.0
    """How far ahead the probability looks."""

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        scales, rules = (
            kind._make(tensors[name].numpy() for name in kind._fields) for kind in (TimeScales, RulesByAge)
        )
        own = {name.removeprefix(_RERANKER): values for name, values in tensors.items() if name.startswith(_RERANKER)}
        probability = LogisticModel(tensors["probability"].numpy()) if "probability" in tensors else None
        until, horizon = (tensors[name].item() for name in ("trained_until", "horizon"))
        return cls(scales, rules, until, Reranker.from_tensors(own), probability, horizon)  # type: ignore[arg-type]

    def tensors(self) -> Tensors:
        assert self.reranker is not None
        arrays = self.scales._asdict() | self.rules._asdict()
        arrays |= {"trained_until": np.array([self.trained_until]), "horizon": np.array([self.horizon])}
        arrays |= {"probability": self.probability.weights} if self.probability else {}
        found = {name: torch.tensor(values) for name, values in arrays.items()}
        return found | {_RERANKER + name: values for name, values in self.reranker.tensors().items()}

    def described_probability(self, graph: PreparedGraph) -> dict[str, Any] | None:
        """For `metrics.json`."""
        horizon = spelt_duration(self.horizon, graph.kind_of_times())
        return self.probability and {"basis": "forecast", "missing": None, "horizon": horizon}

    def forecaster(
        self, first: FirstStage, rule_features: RuleFeatures, scope: EvaluationScope, timeline: Timeline, entities: int
    ) -> Forecaster:
        """rule_features: on the training triples. entities: how many there are by now."""
        recency = Recency.of(timeline, self.scales, self.rules)
        return replace(Forecaster.of(first, rule_features, scope, recency, entities), reranker=self.reranker)
