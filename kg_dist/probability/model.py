"""The probability that a triple is true, given that it is none of the model's facts. It is fitted once, and stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.evaluation.logistic import LogisticModel, logistic, logit
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.twins import Twins
from kg_dist.probability import features
from kg_dist.probability.gaps import Floats, Gaps
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import Triples

DEFAULT_MISSING = 0.1
"""The fraction of all true facts that a graph is taken to lack. No data can tell it."""

LEAST_FALSE_FRACTION = 0.1
"""Fewer false triples than this fraction of the true ones are corrections, and no sample of what is false."""

_LARGEST_LOGIT = 30
_HIGHEST_FOR_A_TWIN = 0.99


class Context(NamedTuple):
    """A model on some facts."""

    predictor: Predictor
    paths: GraphIndex
    twins: Twins

    def features(self, gaps: Gaps, triples: Triples, scores: Floats, is_marked: bool) -> Floats:
        """scores: [triples, 2], as `side_scores` gives them."""
        if self.predictor.second:
            return features.with_rules(self.predictor.second.rule_features, gaps, triples, scores, is_marked)
        # The papers classify by the score alone, and `above_threshold` then gives their accuracy.
        return scores[:, :1] if is_marked else features.without_rules(self.paths, gaps, triples, scores)

    def are_implied(self, triples: Triples) -> NDArray[np.bool_]:
        queries = Queries.one_side(triples, len(self.twins.overlaps), ask_head=False)
        return self.twins.imply(self.paths, queries, queries.answers[:, None])[:, 0]


@dataclass(frozen=True)
class Probability:
    model: LogisticModel
    gaps: Gaps
    thresholds: Floats
    """[relations + 1]: the logit that best tells the validation data's true triples from its false ones."""
    missing: float | None
    """The fraction of facts that was assumed to be missing. None if it was fitted on triples marked true and false."""
    reviews: int = 0
    """The accepted and rejected suggestions that have moved it since."""

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """None for no tensors: there was too little to fit on."""
        if not tensors:
            return None
        arrays = {name: values.numpy() for name, values in tensors.items()}
        missing = float(arrays["missing"][0]) if len(arrays["missing"]) else None
        return cls(
            LogisticModel(arrays["weights"]), Gaps(arrays["ratios"], arrays["answered"]), arrays["thresholds"], missing
        )

    def tensors(self) -> dict[str, Tensor]:
        missing = np.array([] if self.missing is None else [self.missing], np.float64)
        arrays = self.model._asdict() | self.gaps._asdict() | {"thresholds": self.thresholds, "missing": missing}
        return {name: torch.tensor(values) for name, values in arrays.items()}

    def logits(self, context: Context, triples: Triples, scores: Floats) -> Floats:
        """[triples]. scores: [triples, 2], as `side_scores` gives them."""
        relations = triples[:, 1]
        logits = self.model.logits(context.features(self.gaps, triples, scores, self.missing is None), relations)
        if len(implied := np.flatnonzero(context.are_implied(triples))):
            # A triple lacks its twin because that was lost, or because it has none.
            overlaps = context.twins.overlaps[relations[implied]]
            lost = (self.missing or DEFAULT_MISSING) / (1 - (self.missing or DEFAULT_MISSING))
            logits[implied] = logit((overlaps * lost / (1 - overlaps + 1e-9)).clip(max=_HIGHEST_FOR_A_TWIN))
        return logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)

    def of(self, context: Context, triples: Triples) -> Floats:
        return logistic(self.logits(context, triples, context.predictor.side_scores(triples)))

    def for_relations(self, earlier_ids: Ids, gaps: Gaps) -> Self:
        """For another graph. earlier_ids: [its relations], their ids here, or -1."""
        rows = np.append(earlier_ids, -1)
        return replace(self, model=LogisticModel(self.model.weights[rows]), gaps=gaps, thresholds=self.thresholds[rows])

    def for_missing(self, missing: float) -> Self:
        """Under another assumption, where it cannot be fitted again."""
        if self.missing is None:
            return self
        return replace(self.shifted(np.diff(logit(np.array([self.missing, missing])))), missing=missing)

    def shifted(self, log_factors: Floats) -> Self:
        """With its odds multiplied, for each row or for all alike."""
        weights = self.model.weights.copy()
        weights[:, -1] += log_factors
        return replace(self, model=LogisticModel(weights), thresholds=self.thresholds + log_factors)

    def described(self) -> dict[str, Any]:
        """For `metrics.json`."""
        return {"basis": "marked" if self.missing is None else "assumed", "missing": self.missing} | (
            {"reviews": self.reviews} if self.reviews else {}
        )
