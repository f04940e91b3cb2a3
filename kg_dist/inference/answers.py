"""The best completions of triples that lack one part, by id. It passes over the candidates once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.inference.stored import Loaded, vectors_of
from kg_dist.models.scorer import Scorer
from kg_dist.sampling.queries import Ids
from kg_dist.store.graph import Triples

_SCORES_AT_ONCE = 2**22


class Wanted(NamedTuple):
    k: int
    include_known: bool
    allowed: NDArray[np.bool_] | None = None
    """[entities], or None for all. It does not limit relations."""


class Answers(NamedTuple):
    """A row for each answer, by query and then best first."""

    queries: Ids
    triples: Triples
    scores: NDArray[np.float32]
    ranks: Ids
    known: NDArray[np.bool_]


def best_answers(model: Loaded, scorer: Scorer, queries: Triples, missing: int, wanted: Wanted) -> Answers:
    """queries: [n, 3], whose column `missing` is ignored."""
    asking, known = model.facts.completions(queries, missing)
    k = min(wanted.k, model.relations.count if missing == 1 else model.entities.count)
    scores, best = np.full((len(queries), k), -np.inf, dtype=np.float32), np.zeros((len(queries), k), dtype=np.int64)
    for run, first, block in (_for_relations if missing == 1 else _for_entities)(model, scorer, queries, missing):
        values = block.numpy()
        if wanted.allowed is not None and missing != 1:
            values[:, ~wanted.allowed[first : first + values.shape[1]]] = -np.inf
        if not wanted.include_known:
            pairs = slice(*np.searchsorted(asking, [run.start, run.stop]))
            here = (first <= known[pairs]) & (known[pairs] < first + values.shape[1])
            values[asking[pairs][here] - run.start, known[pairs][here] - first] = -np.inf
        top, places = (part.numpy() for part in block.topk(min(k, values.shape[1]), dim=1))
        if first == 0:
            scores[run, : top.shape[1]], best[run, : top.shape[1]] = top, places
            continue
        top, places = np.hstack([scores[run], top]), np.hstack([best[run], places + first])
        order = np.argsort(-top, axis=1, kind="stable")[:, :k]
        scores[run], best[run] = np.take_along_axis(top, order, axis=1), np.take_along_axis(places, order, axis=1)
    rows, columns = np.nonzero(scores > -np.inf)
    triples = queries[rows]
    triples[:, missing] = best[rows, columns]
    is_known = np.zeros(len(rows), dtype=bool)
    if wanted.include_known:
        is_known = np.isin(rows << 32 | triples[:, missing], asking << 32 | known)
    return Answers(rows, triples, scores[rows, columns], columns + 1, is_known)


def _for_entities(model: Loaded, scorer: Scorer, queries: Triples, missing: int) -> Iterator[tuple[slice, int, Tensor]]:
    """Gives a run of the queries, the first id of some candidates, and their scores [queries, candidates]."""
    directed = torch.from_numpy(queries[:, 1] + scorer.relation_count * (missing == 0))
    asking = scorer.queries(vectors_of(model.vectors, queries[:, 2 - missing]), directed)
    views = scorer.views(directed).numpy()
    starts = [0, *(np.flatnonzero(np.diff(views)) + 1).tolist(), len(views)]
    for first, block in model.vectors.blocks():
        at_once = max(1, _SCORES_AT_ONCE // max(1, len(block)))
        for start, stop in zip(starts, starts[1:] if len(block) else (), strict=False):
            seen = scorer.viewing(int(views[start]))(block)
            for run in (slice(at, min(at + at_once, stop)) for at in range(start, stop, at_once)):
                yield run, first, scorer.compare_all(asking[run], seen)


def _for_relations(model: Loaded, scorer: Scorer, queries: Triples, _: int) -> Iterator[tuple[slice, int, Tensor]]:
    count, ends = scorer.relation_count, vectors_of(model.vectors, queries[:, ::2])
    at_once = max(1, _SCORES_AT_ONCE // (count * scorer.width))
    for start in range(0, len(queries), at_once):
        pairs = ends[start : start + at_once].repeat_interleave(count, dim=0)
        scores = scorer.whole_triples(pairs[:, 0], torch.arange(len(pairs)) % count, pairs[:, 1]).view(-1, count)
        yield slice(start, start + len(scores)), 0, scores
