"""The stage that builds a large model's vector index, and widens its search until validation queries find enough."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kg_dist.core.events import Note, Report, stage_progress
from kg_dist.distributed.group import Group
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.models.products import ProductScorer
from kg_dist.models.scorer import Scorer
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.top import Top
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import VECTOR_INDEX
from kg_dist.training.job import TrainingJob
from kg_dist.training.stages.draft import Draft

if TYPE_CHECKING:
    from kg_dist.ranking.retrievers.vector_index import VectorIndex

LEAST_RECALLS = {10: 0.99, 100: 0.95}
"""Of the exact best so many."""
FIRST_DEPTH, _DEEPEST, _FIRST_PROBES = 1024, 8192, 8
_TRIPLES, _SIMILAR = 256, 32
_OF_CANDIDATES = ("projection", "forward")
"""A scorer that overrides one of these may compare a query with something other than the stored vectors."""


def index_vectors(job: TrainingJob, graph: PreparedGraph, group: Group, report: Report) -> None:
    """Collective, though rank zero does the work."""
    draft = Draft(job, graph, group, after="train")
    described = group.each_or_refusal(lambda: _build(job, graph, draft, report) if group.is_rank_zero else None)[0]
    draft.hand_on("train", vector_index=described)


def _build(job: TrainingJob, graph: PreparedGraph, draft: Draft, report: Report) -> dict[str, Any] | None:
    """Returns what `metrics.json` says of it, or None if the model is to scan its vectors."""
    from kg_dist.ranking.retrievers.indexed import IndexedRanker
    from kg_dist.ranking.retrievers.vector_index import VectorIndex

    exact, seed = draft.embedding_on(Group()), job.config.seed
    scorer, vectors = exact.scorer, exact.vectors
    if not _can_be_indexed(scorer):
        return None
    narrowest = VectorIndex.built(vectors, scorer.is_distance, seed, stage_progress(report, "Indexing the vectors"))
    triples = sample_split(graph, "valid" if graph.triple_count("valid") else "train", _TRIPLES, seed)
    queries = Queries.both_sides(triples, graph.relation_count)
    known = KnownTriples(graph, ["train"]).answers(queries)
    answering = _Recall(exact, lambda ranker, k: [ranker.top_answers(queries, k, known)])
    for index in _ever_wider(narrowest):
        if _is_enough(recalls := answering.of(IndexedRanker(scorer, vectors, index))):
            break
    else:
        report(Note("A vector index would miss too many answers, so each query will score every entity."))
        return None
    entities = queries.anchors[:_SIMILAR].tolist()
    likeness = _Recall(exact, lambda ranker, k: [ranker.most_similar(entity, k) for entity in entities])
    index = replace(index, finds_similar=True)
    index = replace(index, finds_similar=_is_enough(likeness.of(IndexedRanker(scorer, vectors, index))))
    draft.writer.part(VECTOR_INDEX, index.tensors())
    report(Note(f"The vector index finds {recalls[10]:.1%} of the ten best answers to validation queries."))
    settings = {name: getattr(index, name) for name in ("lists", "probes", "depth", "finds_similar")}
    return settings | {f"recall@{k}": recall for k, recall in recalls.items()}


def _can_be_indexed(scorer: Scorer) -> bool:
    """Another distance is searched as the Euclidean one. Its recall shows whether that will do."""
    if isinstance(scorer, ProductScorer):
        return scorer.is_plain_product
    return scorer.is_distance and all(getattr(type(scorer), each) is getattr(Scorer, each) for each in _OF_CANDIDATES)


def _ever_wider(index: "VectorIndex") -> Iterator["VectorIndex"]:
    """First through more lists, and from a quarter of them on for more candidates too."""
    probes, depth = _FIRST_PROBES, FIRST_DEPTH
    while depth <= _DEEPEST:
        yield replace(index, probes=min(probes, index.lists), depth=depth)
        probes, depth = 2 * probes, depth * (2 if 4 * probes >= index.lists else 1)


def _is_enough(recalls: dict[int, float]) -> bool:
    return all(recalls[k] >= least for k, least in LEAST_RECALLS.items())


class _Recall:
    """An answer that ties with the exact k-th is as good as that one."""

    def __init__(self, exact: EmbeddingRanker, ask: Callable[[EmbeddingRanker, int], list[Top]]) -> None:
        self._ask, self._exact = ask, ask(exact, max(LEAST_RECALLS))

    def of(self, ranker: EmbeddingRanker) -> dict[int, float]:
        pairs = list(zip(self._exact, self._ask(ranker, max(LEAST_RECALLS)), strict=True))
        counts = {k: np.sum([_hits(exact, found, k) for exact, found in pairs], axis=0) for k in LEAST_RECALLS}
        return {k: float(hits / max(1, wanted)) for k, (hits, wanted) in counts.items()}


def _hits(exact: Top, found: Top, k: int) -> tuple[int, int]:
    """How many of the best k were found, and how many there are."""
    lowest, is_best = np.full(1 + exact.queries.max(initial=0), np.inf), exact.ranks <= k
    np.minimum.at(lowest, exact.queries[is_best], exact.scores[is_best] - 1e-5 * np.abs(exact.scores[is_best]))
    return int(((found.ranks <= k) & (found.scores >= lowest[found.queries])).sum()), int(is_best.sum())
