"""All the figures for one set of triples, in the layout of `metrics.json`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.evaluation.calibration import Calibration, calibrate
from kg_dist.evaluation.classification import LabelledScores, accuracy, fit_thresholds
from kg_dist.evaluation.false_triples import generate_false_triples
from kg_dist.evaluation.metrics import RankArray, by_group, by_side, rank_metrics
from kg_dist.evaluation.ranks import RankingTask, Ranks
from kg_dist.evaluation.samples import sample_split, sample_triples
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import PreparedGraph, Triples, join_triples

_NO_TRIPLES = join_triples([])


class Evaluation(NamedTuple):
    figures: dict[str, Any]
    triples: Triples
    ranks: Ranks
    by_popularity: RankArray
    in_train: NDArray[np.bool_]


class Evaluator:
    """Its methods are collective, and give every worker the same result."""

    def __init__(self, config: Config, graph: PreparedGraph, predictor: Predictor) -> None:
        self._graph, self._predictor = graph, predictor
        self._most, self._seed, self._scope = (
            config.eval.max_triples,
            config.seed,
            EvaluationScope(graph, config.eval),
        )

    def split(self, split: str) -> Evaluation | None:
        """None if the split has nothing within the evaluation scope."""
        graph, among = self._graph, self._scope.among
        is_limited, available = bool(self._scope.described()), graph.triple_count(split)
        if is_limited:
            available = sum(len(among(part)) for part in graph.triple_parts(split))
        if not available:
            return None
        true, false = self._sample(*(graph.triple_parts(split, true=truth) for truth in (True, False)))
        is_whole_validation = split == "valid" and not is_limited
        labelled = self._validation if is_whole_validation else self._score(true, false, _NO_TRIPLES)
        return self._rank(true, available, _NO_TRIPLES, self._classify(labelled, not len(false)))

    def other_triples(self, true: Triples, false: Triples) -> Evaluation | None:
        """Triples from outside the graph's splits. The true ones join the filter."""
        if not (available := len(self._scope.among(true))):
            return None
        (sample, false), also_true = self._sample([true], [false]), self._graph.with_mirrors(true)
        return self._rank(
            sample, available, also_true, self._classify(self._score(sample, false, also_true), not len(false))
        )

    def calibration(self) -> Calibration:
        return calibrate(self._validation, self._graph.relation_count)

    def _sample(self, *kinds: Iterable[Triples]) -> list[Triples]:
        return [sample_triples(map(self._scope.among, parts), self._most, self._seed) for parts in kinds]

    def _rank(
        self, triples: Triples, available: int, also_true: Triples, classification: dict[str, Any] | None
    ) -> Evaluation:
        graph = self._graph
        task = RankingTask(graph, triples, self._predictor.vectors.group, also_true, self._scope)
        ranks, popular = task.rank(self._predictor), task.by_popularity()
        in_train = KnownTriples(graph, ["train"]).contains(triples)
        relations, both = graph.relations.take(triples[:, 1]), (ranks.filtered, popular.filtered)
        figures = {
            "triples": len(triples),
            "question": self._scope.described(),
            "sampled_from": available if available > len(triples) else None,
            "unseen": int(self._unseen(triples).sum()),
            "also_in_train": int(in_train.sum()),
            "filtered": rank_metrics(*both),
            "raw": rank_metrics(ranks.raw, popular.raw),
            "novel": rank_metrics(*(each[~in_train] for each in both)),
            "by_side": by_side(*both),
            "by_relation": by_group(*both, relations["label"].to_pylist()),
            "by_category": by_group(*both, relations["category"].fill_null("unseen").to_pylist()),
            "classification": classification,
        }
        return Evaluation(figures, triples, ranks, popular.filtered, in_train)

    def _unseen(self, triples: Triples) -> NDArray[np.bool_]:
        """Whether each triple names an entity or a relation that train lacks."""
        trained = np.zeros(self._graph.entity_count, dtype=bool)
        for part in self._graph.triple_parts("train"):
            trained[part[:, ::2]] = True
        return ~trained[triples[:, ::2]].all(axis=1) | (self._graph.relation_counts()[triples[:, 1], 0] == 0)

    def _classify(self, labelled: LabelledScores | None, generated: bool) -> dict[str, Any] | None:
        """None without validation data to fit thresholds on, or without false triples."""
        if labelled is None or self._validation is None:
            return None
        return {
            "accuracy": accuracy(labelled, fit_thresholds(self._validation, self._graph.relation_count)),
            "true": int(labelled.truths.sum()),
            "false": int((~labelled.truths).sum()),
            "false_triples": "generated" if generated else "given",
        }

    @cached_property
    def _validation(self) -> LabelledScores | None:
        """Of all relations, whatever the scope."""
        true, false = (sample_split(self._graph, "valid", self._most, self._seed, truth) for truth in (True, False))
        return self._score(true, false, _NO_TRIPLES) if len(true) else None

    def _score(self, true: Triples, false: Triples, also_true: Triples) -> LabelledScores | None:
        if not len(false):
            true, false = generate_false_triples(self._graph, true, also_true, self._seed)
        if not len(false):
            return None
        triples = np.concatenate([true, false])
        return LabelledScores(
            triples[:, 1], self._predictor.score_triples(triples), np.arange(len(triples)) < len(true)
        )
