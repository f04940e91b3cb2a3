"""All the figures for one set of triples, in the layout of `metrics.json`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.evaluation.classification import LabelledScores, accuracy, fit_thresholds
from kg_dist.evaluation.false_triples import generate_false_triples
from kg_dist.evaluation.lists import by_list
from kg_dist.evaluation.metrics import RankArray, by_group, by_side, mean_reciprocal_rank, rank_metrics
from kg_dist.evaluation.ranks import RankingTask, Ranks
from kg_dist.evaluation.samples import sample_triples
from kg_dist.graph.facts import Splits, splits_for_ranking
from kg_dist.graph.known import WITHOUT_TEST, KnownTriples
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.top import OnProgress, ignore_progress
from kg_dist.store.graph import PreparedGraph, Triples, join_triples

_NO_TRIPLES = join_triples([])
_STAGES = ("embedding", "rules")
_VALID, _TEST, _OUTSIDE = range(3)
"""Where a triple belongs, which says what the model may know when it is ranked."""


class Evaluation(NamedTuple):
    figures: dict[str, Any]
    triples: Triples
    ranks: Ranks
    by_popularity: RankArray
    in_train: NDArray[np.bool_]
    """Of a forecast: whether it had occurred before."""
    times: NDArray[np.float64] | None = None


class Unknown(NamedTuple):
    """True triples with a label that the model lacks. It cannot give their answers, so they count as misses."""

    relations: Sequence[str] = ()
    is_asked: NDArray[np.bool_] = np.empty((0, 2), bool)
    """[triples, 2]: the tail, and the head."""

    def thinned(self, fraction: float, seed: int) -> "Unknown":
        kept = np.random.default_rng(seed).permutation(len(self.relations))[: round(len(self.relations) * fraction)]
        return Unknown([self.relations[at] for at in kept], self.is_asked[kept])


class ScoredExamples(NamedTuple):
    triples: Triples
    truths: NDArray[np.bool_]
    scores: NDArray[np.float64]
    """[triples, 2]: of the tail and of the head."""

    def labelled(self) -> LabelledScores:
        return LabelledScores(self.triples[:, 1], self.scores.mean(axis=1), self.truths)


class _Examples(NamedTuple):
    """True and false triples to tell apart."""

    triples: Triples
    truths: NDArray[np.bool_]
    are_generated: bool


class Evaluator:
    """Its methods are collective, and give every worker the same result."""

    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        predictor_on: Callable[[Splits | None], Predictor],
        thresholds: NDArray[np.float64] | None = None,
        left_out: Triples | None = None,
    ) -> None:
        """predictor_on: gives the model with paths through those splits, or for None through all that it answers with.

        thresholds: [relations], if they are not to be fitted on the graph's validation triples.
        left_out: held-out triples that an earlier model was trained on.
        """
        self._graph, self._predictor_on, self._given_thresholds = graph, cache(predictor_on), thresholds
        self._most, self._seed = config.eval.max_triples, config.seed
        self._scope, self._whole = EvaluationScope(graph, config.eval, left_out), EvaluationScope(graph, None, left_out)
        self._validation_scores: NDArray[np.float64] | None = None

    def split(self, split: str, on_progress: OnProgress = ignore_progress) -> Evaluation | None:
        """None if the split has nothing within the evaluation scope."""
        graph, scope, available = self._graph, self._scope, self._graph.triple_count(split)
        if scope.is_limited:
            available = sum(len(scope.among(part)) for part in graph.triple_parts(split))
        if not available:
            return None
        true, false = self._sample(scope, *(graph.triple_parts(split, true=truth) for truth in (True, False)))
        if is_all_validation := split == "valid" and not scope.described():
            examples = self._validation
        else:
            examples = self._examples(
                true, false, KnownTriples(graph, WITHOUT_TEST) if split == "valid" else KnownTriples(graph)
            )
        place = _VALID if split == "valid" else _TEST
        found, scores = self._rank(true, examples, lambda triples: np.full(len(triples), place), on_progress)
        if is_all_validation:
            self._validation_scores = scores
        evaluation = self._summed_up(true, found, available, examples, scores)
        if split == "valid":
            evaluation.figures["selection_mrr"] = mean_reciprocal_rank(found["selection"])
        return self._with_left_out(evaluation, graph.triple_parts(split))

    def other_triples(
        self, true: Triples, false: Triples, unknown: Unknown, on_progress: OnProgress = ignore_progress
    ) -> Evaluation | None:
        """Triples from a file. The true ones join the filter. One of a held-out split is ranked as that split is."""
        graph = self._graph
        if not (available := len(self._scope.among(true))):
            return None
        (sample, false), also_true = self._sample(self._scope, [true], [false]), graph.with_mirrors(true)
        examples = self._examples(sample, false, KnownTriples(graph, added=also_true))
        splits = [KnownTriples(graph, [split], truths=[True, False]) for split in ("valid", "test")]

        def place_of(triples: Triples) -> NDArray[np.int64]:
            return np.select([known.contains(triples) for known in splits], [_VALID, _TEST], _OUTSIDE)

        found, scores = self._rank(sample, examples, place_of, on_progress, also_true)
        misses = unknown.thinned(len(sample) / available, self._seed)
        evaluation = self._summed_up(sample, found, available + len(unknown.relations), examples, scores, misses)
        return self._with_left_out(evaluation, [true])

    def validation(self) -> ScoredExamples:
        """True and false triples of all relations, whatever the scope, each scored by a fit that left it out."""
        triples, truths, _ = self._validation
        if self._validation_scores is None:
            self._validation_scores = self._predictor(_VALID).side_scores(triples)
        return ScoredExamples(triples, truths, self._validation_scores)

    def thresholds(self) -> NDArray[np.float64]:
        """[relations], for the whole model's score. NaN without validation data."""
        return self._thresholds_of(self.validation()) if self._given_thresholds is None else self._given_thresholds

    def embedding_thresholds(self) -> NDArray[np.float64]:
        """For the first stage's scores, which are those that exported vectors give."""
        triples, truths, _ = self._validation
        return self._thresholds_of(
            ScoredExamples(triples, truths, Predictor(self._predictor(_VALID).first).side_scores(triples))
        )

    def _thresholds_of(self, examples: ScoredExamples) -> NDArray[np.float64]:
        count = self._graph.relation_count
        return fit_thresholds(examples.labelled(), count) if len(examples.triples) else np.full(count, np.nan)

    def _predictor(self, place: int) -> Predictor:
        if place == _VALID:
            return self._predictor_on(splits_for_ranking(self._graph, "valid")).held_out()
        return self._predictor_on(splits_for_ranking(self._graph, "test") if place == _TEST else None)

    def _sample(self, scope: EvaluationScope, *kinds: Iterable[Triples]) -> list[Triples]:
        return [sample_triples(map(scope.among, parts), self._most, self._seed) for parts in kinds]

    def _rank(
        self,
        triples: Triples,
        examples: _Examples,
        place_of: Callable[[Triples], NDArray[np.int64]],
        on_progress: OnProgress,
        also_true: Triples = _NO_TRIPLES,
    ) -> tuple[dict[str, RankArray], NDArray[np.float64]]:
        """Ranks [triples, 2] of each kind, and the examples' scores."""
        places, example_places = place_of(triples), place_of(examples.triples)
        found: dict[str, RankArray] = {}
        scores = np.empty((len(examples.triples), 2))
        for place in np.union1d(places, example_places).tolist():
            predictor, these, scored = self._predictor(place), places == place, example_places == place
            if not these.any():
                scores[scored] = predictor.side_scores(examples.triples[scored])
                continue
            task = RankingTask(self._graph, triples[these], predictor.first.group, also_true, self._scope)
            outcome = task.rank_and_score(predictor, examples.triples[scored], on_progress, place == _VALID)
            scores[scored], popular = outcome.scores, task.by_popularity()
            kinds = outcome.ranks._asdict() | outcome.by_stage | {"selection": outcome.without_test}
            for kind, ranks in (kinds | {"popular": popular.filtered, "raw popular": popular.raw}).items():
                found.setdefault(kind, np.empty((len(triples), 2)))[these] = ranks
        return found, scores

    def _summed_up(
        self,
        triples: Triples,
        found: dict[str, RankArray],
        available: int,
        examples: _Examples,
        scores: NDArray[np.float64],
        misses: Unknown | None = None,
    ) -> Evaluation:
        graph, misses = self._graph, misses or Unknown()
        in_train, relations = KnownTriples(graph, ["train"]).contains(triples), graph.relations.take(triples[:, 1])
        ranks = {kind: np.vstack([each, np.where(misses.is_asked, np.inf, np.nan)]) for kind, each in found.items()}
        both, count = (ranks["filtered"], ranks["popular"]), len(ranks["filtered"])
        is_novel = np.append(~in_train, np.ones(len(misses.relations), bool))
        categories = relations["category"].fill_null("unseen").to_pylist() + ["unseen"] * len(misses.relations)
        figures = {
            "triples": count,
            "question": self._scope.described(),
            "sampled_from": available if available > count else None,
            "unseen": int(self._unseen(triples).sum()) + len(misses.relations),
            "also_in_train": int(in_train.sum()),
            "filtered": rank_metrics(*both),
            "raw": rank_metrics(ranks["raw"], ranks["raw popular"]),
            "novel": rank_metrics(*(each[is_novel] for each in both)),
            "by_stage": {
                stage: rank_metrics(ranks[stage], ranks["popular"]) if stage in ranks else None for stage in _STAGES
            },
            "by_side": by_side(*both),
            "by_relation": by_group(*both, [*relations["label"].to_pylist(), *misses.relations]),
            "by_category": by_group(*both, categories),
            "lists": by_list(*both, triples),
            "classification": self._classify(examples, scores),
        }
        return Evaluation(figures, triples, Ranks(found["raw"], found["filtered"]), found["popular"], in_train)

    def _with_left_out(self, evaluation: Evaluation, parts: Iterable[Triples]) -> Evaluation:
        if len(self._scope.left_out) and (count := sum(int(self._scope.is_left_out(part).sum()) for part in parts)):
            evaluation.figures["in_earlier_train"] = count
        return evaluation

    def _unseen(self, triples: Triples) -> NDArray[np.bool_]:
        """Whether each triple names an entity or a relation that train lacks."""
        trained = np.zeros(self._graph.entity_count, dtype=bool)
        for part in self._graph.triple_parts("train"):
            trained[part[:, ::2]] = True
        return ~trained[triples[:, ::2]].all(axis=1) | (self._graph.relation_counts()[triples[:, 1], 0] == 0)

    def _classify(self, examples: _Examples, scores: NDArray[np.float64]) -> dict[str, Any] | None:
        """None without thresholds, or without false triples."""
        labelled = ScoredExamples(examples.triples, examples.truths, scores).labelled()
        if not len(scores) or np.isnan((thresholds := self.thresholds())[labelled.relations]).any():
            return None
        return {
            "accuracy": accuracy(labelled, thresholds),
            "true": int(labelled.truths.sum()),
            "false": int((~labelled.truths).sum()),
            "false_triples": "generated" if examples.are_generated else "given",
        }

    @cached_property
    def _validation(self) -> _Examples:
        true, false = self._sample(
            self._whole, *(self._graph.triple_parts("valid", true=truth) for truth in (True, False))
        )
        return self._examples(true, false, KnownTriples(self._graph, WITHOUT_TEST))

    def _examples(self, true: Triples, false: Triples, facts: KnownTriples) -> _Examples:
        """Empty unless there are both kinds. facts: what generated false triples are drawn from, and must not be."""
        if are_generated := bool(len(true) and not len(false)):
            true, false = generate_false_triples(self._graph, true, facts, self._seed)
        triples = np.concatenate([true, false]) if len(true) else _NO_TRIPLES
        return _Examples(triples, np.arange(len(triples)) < len(true), are_generated)
