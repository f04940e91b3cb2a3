"""All the figures for one set of triples, in the layout of `metrics.json`."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.evaluation.calibration import FEWEST_OF_EACH_KIND, Calibration, calibrate
from kg_dist.evaluation.classification import LabelledScores, accuracy, fit_thresholds
from kg_dist.evaluation.false_triples import generate_false_triples
from kg_dist.evaluation.metrics import RankArray, by_group, by_side, rank_metrics
from kg_dist.evaluation.ranks import RankingTask, Ranks
from kg_dist.evaluation.samples import sample_split, sample_triples
from kg_dist.graph.known import WITHOUT_TEST, KnownTriples
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.top import OnProgress, ignore_progress
from kg_dist.store.graph import PreparedGraph, Triples, join_triples

_NO_TRIPLES = join_triples([])


class Evaluation(NamedTuple):
    figures: dict[str, Any]
    triples: Triples
    ranks: Ranks
    by_popularity: RankArray
    in_train: NDArray[np.bool_]


class _Examples(NamedTuple):
    """True and false triples to tell apart."""

    triples: Triples
    truths: NDArray[np.bool_]
    are_generated: bool

    def with_scores(self, scores: NDArray[np.float64]) -> LabelledScores | None:
        return LabelledScores(self.triples[:, 1], scores, self.truths) if len(scores) else None


class Evaluator:
    """Its methods are collective, and give every worker the same result."""

    def __init__(
        self, config: Config, graph: PreparedGraph, predictor: Predictor, thresholds: NDArray[np.float64] | None = None
    ) -> None:
        """thresholds: [relations], if they are not to be fitted on the graph's validation triples."""
        self._graph, self._predictor, self._given_thresholds = graph, predictor, thresholds
        self._most, self._seed = config.eval.max_triples, config.seed
        self._scope = EvaluationScope(graph, config.eval)
        self._validation_scores: NDArray[np.float64] | None = None

    def split(self, split: str, on_progress: OnProgress = ignore_progress) -> Evaluation | None:
        """None if the split has nothing within the evaluation scope."""
        graph, among = self._graph, self._scope.among
        is_limited, available = bool(self._scope.described()), graph.triple_count(split)
        if is_limited:
            available = sum(len(among(part)) for part in graph.triple_parts(split))
        if not available:
            return None
        true, false = self._sample(*(graph.triple_parts(split, true=truth) for truth in (True, False)))
        if split != "valid":
            return self._rank(
                self._predictor, true, available, self._examples(true, false, KnownTriples(graph)), on_progress
            )
        examples = self._examples(true, false, KnownTriples(graph, WITHOUT_TEST)) if is_limited else self._validation
        return self._rank(self._predictor.held_out(), true, available, examples, on_progress)

    def other_triples(
        self, true: Triples, false: Triples, on_progress: OnProgress = ignore_progress
    ) -> Evaluation | None:
        """Triples from outside the graph's splits. The true ones join the filter."""
        if not (available := len(self._scope.among(true))):
            return None
        (sample, false), also_true = self._sample([true], [false]), self._graph.with_mirrors(true)
        examples = self._examples(sample, false, KnownTriples(self._graph, added=also_true))
        return self._rank(self._predictor, sample, available, examples, on_progress, also_true)

    def calibration(self) -> Calibration:
        return self._calibrate(self._scored_validation(), self._predictor.held_out().score_triples)

    def embedding_calibration(self) -> Calibration:
        """For the first stage's scores, which are those that exported vectors give."""
        triples = self._validation.triples
        scored = self._validation.with_scores(self._predictor.first.score_triples(triples)) if len(triples) else None
        return self._calibrate(scored, self._predictor.first.score_triples)

    def thresholds(self) -> NDArray[np.float64]:
        """[relations]. NaN without validation data."""
        if self._given_thresholds is not None:
            return self._given_thresholds
        scored, count = self._scored_validation(), self._graph.relation_count
        return np.full(count, np.nan) if scored is None else fit_thresholds(scored, count)

    def _calibrate(self, scored: LabelledScores | None, score: Callable[[Triples], NDArray[np.float64]]) -> Calibration:
        if scored is not None and len(extra := self._further_false_triples):
            relations, scores = np.append(scored.relations, extra[:, 1]), np.append(scored.scores, score(extra))
            scored = LabelledScores(relations, scores, np.pad(scored.truths, (0, len(extra))))
        return calibrate(scored, self._graph.relation_count)

    @cached_property
    def _further_false_triples(self) -> Triples:
        """Generated ones, for the relations that have enough true validation triples but too few marked false."""
        triples, truths, are_generated = self._validation
        count = self._graph.relation_count
        true, false = (np.bincount(triples[truths == truth, 1], minlength=count) for truth in (True, False))
        lacking = triples[truths & ((true >= FEWEST_OF_EACH_KIND) & (false < FEWEST_OF_EACH_KIND))[triples[:, 1]]]
        if are_generated or not len(lacking):
            return _NO_TRIPLES
        return generate_false_triples(self._graph, lacking, KnownTriples(self._graph, WITHOUT_TEST), self._seed)[1]

    def _sample(self, *kinds: Iterable[Triples]) -> list[Triples]:
        return [sample_triples(map(self._scope.among, parts), self._most, self._seed) for parts in kinds]

    def _rank(
        self,
        predictor: Predictor,
        triples: Triples,
        available: int,
        examples: _Examples,
        on_progress: OnProgress,
        also_true: Triples = _NO_TRIPLES,
    ) -> Evaluation:
        graph = self._graph
        task = RankingTask(graph, triples, predictor.first.vectors.group, also_true, self._scope)
        (ranks, by_stage, scores), popular = (
            task.rank_and_score(predictor, examples.triples, on_progress),
            task.by_popularity(),
        )
        if predictor.is_held_out and not self._scope.described():
            self._validation_scores = scores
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
            "by_stage": {
                stage: rank_metrics(by_stage[stage], popular.filtered) if stage in by_stage else None
                for stage in ("embedding", "rules")
            },
            "by_side": by_side(*both),
            "by_relation": by_group(*both, relations["label"].to_pylist()),
            "by_category": by_group(*both, relations["category"].fill_null("unseen").to_pylist()),
            "classification": self._classify(examples, scores),
        }
        return Evaluation(figures, triples, ranks, popular.filtered, in_train)

    def _unseen(self, triples: Triples) -> NDArray[np.bool_]:
        """Whether each triple names an entity or a relation that train lacks."""
        trained = np.zeros(self._graph.entity_count, dtype=bool)
        for part in self._graph.triple_parts("train"):
            trained[part[:, ::2]] = True
        return ~trained[triples[:, ::2]].all(axis=1) | (self._graph.relation_counts()[triples[:, 1], 0] == 0)

    def _classify(self, examples: _Examples, scores: NDArray[np.float64]) -> dict[str, Any] | None:
        """None without thresholds, or without false triples."""
        labelled = examples.with_scores(scores)
        if labelled is None or np.isnan((thresholds := self.thresholds())[labelled.relations]).any():
            return None
        return {
            "accuracy": accuracy(labelled, thresholds),
            "true": int(labelled.truths.sum()),
            "false": int((~labelled.truths).sum()),
            "false_triples": "generated" if examples.are_generated else "given",
        }

    @cached_property
    def _validation(self) -> _Examples:
        """Of all relations, whatever the scope."""
        true, false = (sample_split(self._graph, "valid", self._most, self._seed, truth) for truth in (True, False))
        return self._examples(true, false, KnownTriples(self._graph, WITHOUT_TEST))

    def _scored_validation(self) -> LabelledScores | None:
        triples = self._validation.triples
        if self._validation_scores is None:
            self._validation_scores = self._predictor.held_out().score_triples(triples) if len(triples) else np.empty(0)
        return self._validation.with_scores(self._validation_scores)

    def _examples(self, true: Triples, false: Triples, facts: KnownTriples) -> _Examples:
        """Empty unless there are both kinds. facts: what generated false triples are drawn from, and must not be."""
        if are_generated := bool(len(true) and not len(false)):
            true, false = generate_false_triples(self._graph, true, facts, self._seed)
        triples = np.concatenate([true, false]) if len(true) else _NO_TRIPLES
        return _Examples(triples, np.arange(len(triples)) < len(true), are_generated)
