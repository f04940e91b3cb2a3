"""All the figures for one set of triples, in the layout of `metrics.json`."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.evaluation.classification import Judged, accuracy, fit_thresholds
from kg_dist.evaluation.false_triples import generate_false_triples
from kg_dist.evaluation.known import KnownAnswers
from kg_dist.evaluation.metrics import by_group, by_side, rank_metrics
from kg_dist.evaluation.ranking import NOT_FINITE, Ranker
from kg_dist.evaluation.samples import sample_split, sample_triples
from kg_dist.evaluation.vectors import Vectors
from kg_dist.models.scorer import Scorer
from kg_dist.sampling.queries import Queries
from kg_dist.store.graph import PreparedGraph, Triples, join_triples

_TRIPLES_AT_ONCE = 8192
_NO_TRIPLES = join_triples([])


class Evaluator:
    """Its methods are collective, and give every worker the same result."""

    def __init__(self, config: Config, graph: PreparedGraph, scorer: Scorer, vectors: Vectors) -> None:
        self._graph, self._scorer, self._vectors = graph, scorer, vectors
        self._most, self._seed = config.eval.max_triples, config.seed

    def split(self, split: str) -> dict[str, Any] | None:
        """None if the split is empty."""
        if not (available := self._graph.triple_count(split)):
            return None
        true, false = self._sample(split)
        judged = self._validation if split == "valid" else self._judge(true, false, _NO_TRIPLES)
        return self._rank(true, available, _NO_TRIPLES) | {"classification": self._classify(judged, not len(false))}

    def other_triples(self, true: Triples, false: Triples) -> dict[str, Any]:
        """Triples from outside the graph's splits. The true ones join the filter."""
        sample, false = (sample_triples([triples], self._most, self._seed) for triples in (true, false))
        also_true = self._graph.with_mirrors(true)
        classification = self._classify(self._judge(sample, false, also_true), not len(false))
        return self._rank(sample, len(true), also_true) | {"classification": classification}

    def _sample(self, split: str) -> list[Triples]:
        return [sample_split(self._graph, split, self._most, self._seed, true) for true in (True, False)]

    def _rank(self, triples: Triples, available: int, also_true: Triples) -> dict[str, Any]:
        graph = self._graph
        ranks = Ranker(graph, triples, self._vectors.group, also_true).rank(self._scorer, self._vectors)
        queries = Queries.one_side(triples, graph.relation_count, ask_head=False)
        in_train = KnownAnswers(graph, queries, graph.fact_parts("train")).contains(queries.answers)
        relations = graph.relations.take(triples[:, 1])
        return {
            "triples": len(triples),
            "sampled_from": available if available > len(triples) else None,
            "unseen": int(self._unseen(triples).sum()),
            "also_in_train": int(in_train.sum()),
            "filtered": rank_metrics(ranks.filtered),
            "raw": rank_metrics(ranks.raw),
            "novel": None if in_train.all() else rank_metrics(ranks.filtered[~in_train]),
            "by_side": by_side(ranks.filtered),
            "by_relation": by_group(ranks.filtered, relations["label"].to_pylist()),
            "by_category": by_group(ranks.filtered, relations["category"].fill_null("unseen").to_pylist()),
        }

    def _unseen(self, triples: Triples) -> NDArray[np.bool_]:
        """Whether each triple names an entity or a relation that train lacks."""
        trained = np.zeros(self._graph.entity_count, dtype=bool)
        for part in self._graph.triple_parts("train"):
            trained[part[:, ::2]] = True
        return ~trained[triples[:, ::2]].all(axis=1) | (self._graph.relation_counts()[triples[:, 1], 0] == 0)

    def _classify(self, judged: Judged | None, generated: bool) -> dict[str, Any] | None:
        """None without validation data to fit thresholds on, or without false triples."""
        if judged is None or self._validation is None:
            return None
        return {
            "accuracy": accuracy(judged, fit_thresholds(self._validation, self._graph.relation_count)),
            "true": int(judged.truths.sum()),
            "false": int((~judged.truths).sum()),
            "false_triples": "generated" if generated else "given",
        }

    @cached_property
    def _validation(self) -> Judged | None:
        true, false = self._sample("valid")
        return self._judge(true, false, _NO_TRIPLES) if len(true) else None

    def _judge(self, true: Triples, false: Triples, also_true: Triples) -> Judged | None:
        if not len(false):
            true, false = generate_false_triples(self._graph, true, also_true, self._seed)
        if not len(false):
            return None
        triples = np.concatenate([true, false])
        return Judged(triples[:, 1], self._score(triples), np.arange(len(triples)) < len(true))

    @torch.no_grad()
    def _score(self, triples: Triples) -> NDArray[np.float64]:
        ids = torch.from_numpy(triples).to(self._vectors.group.device)
        ends, places = self._vectors.lookup(ids[:, ::2])
        pieces = [
            self._scorer.whole_triples(ends[pairs[:, 0]], relations, ends[pairs[:, 1]])
            for pairs, relations in zip(places.split(_TRIPLES_AT_ONCE), ids[:, 1].split(_TRIPLES_AT_ONCE), strict=True)
        ]
        scores = torch.cat(pieces).double().cpu().numpy()
        if not np.isfinite(scores).all():
            raise UserError(NOT_FINITE)
        return scores
