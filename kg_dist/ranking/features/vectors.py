"""What the embedding says about each candidate of a shortlist."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.graph.blocks import compact
from kg_dist.graph.edges import Edges
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import end_of
from kg_dist.graph.queries import Ids
from kg_dist.ops.caching import compiled
from kg_dist.ranking.features.base import Listed
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.rules.kernels import Features, edge_range_of, kernel, key_at
from kg_dist.rules.threads import on_threads

KNOWN_ANSWERS, KNOWN_ANCHORS = 16, 4
_CENTRED_ON = 4096
_FLOATS_AT_ONCE = 2**19
_NO_LIKENESS = -0.2


class VectorFeatures:
    names = (
        "embedding's score from the other side",
        "cosine with the anchor",
        "mean cosine with the anchor's answers",
        "highest cosine with the anchor's answers",
        "anchor's mean cosine with the candidate's anchors",
        "anchor's highest cosine with the candidate's anchors",
    )

    def __init__(self, ranker: EmbeddingRanker) -> None:
        self._ranker = ranker

    def inputs(self, listed: Listed) -> Tensor:
        queries, candidates, graph = listed[:3]
        (count, length), half = candidates.shape, self._ranker.relation_count
        opposite = (queries.relation_ids + half) % (2 * half)
        answers = first_answers(graph, queries.anchors, queries.relation_ids, KNOWN_ANSWERS)
        anchors = first_answers(graph, candidates.ravel(), opposite.repeat(length), KNOWN_ANCHORS).reshape(count, -1)
        wanted = np.hstack([queries.anchors[:, None], candidates, answers, anchors])
        ids, positions = compact(wanted.clip(0).ravel())
        vectors, rows = self._ranker.vectors.take(torch.from_numpy(ids)), positions.reshape(wanted.shape)
        found, directions = torch.empty(count, length, len(self.names)), normalize(vectors - self._centre).numpy()
        existing, cosines = np.where(wanted >= 0, rows, -1), found.numpy()
        on_threads(lambda some: _cosines(directions, existing, some.start, some.step, cosines), count)
        at_once, score = max(1, _FLOATS_AT_ONCE // (length * vectors.shape[1])), self._ranker.score_listed
        pieces = (torch.tensor(column).split(at_once) for column in (opposite, rows[:, 0], rows[:, 1 : 1 + length]))
        for scores, inverse, own, others in zip(found.split(at_once), *pieces, strict=True):
            repeated = inverse.repeat_interleave(length), own.repeat_interleave(length)[:, None]
            scores[..., 0] = score(repeated[0], vectors, others.flatten(), repeated[1]).view(-1, length)
        return found

    @cached_property
    def _centre(self) -> Tensor:
        """All vectors share a large common part, which would hide their differences."""
        vectors = self._ranker.vectors
        return vectors.take(torch.arange(min(vectors.count, _CENTRED_ON))).mean(dim=0)


def first_answers(graph: GraphIndex, anchors: Ids, relation_ids: Ids, most: int) -> Ids:
    """[queries, most]: known answers, then -1. Ids are in random order, so the first are a sample."""
    ends = np.full((len(anchors), most), -1)
    _first_ends(graph.edges, np.ascontiguousarray(anchors), graph.as_walked(relation_ids), ends)
    return ends


@kernel
def _first_ends(edges: Edges, anchors: Ids, relation_ids: Ids, ends: Ids) -> None:
    for query in range(len(anchors)):
        start, stop = edge_range_of(edges, anchors[query], relation_ids[query])
        for at in range(min(stop - start, ends.shape[1])):
            ends[query, at] = end_of(key_at(edges, start + at))


@compiled(fastmath=True, forceinline=True, _nrt=False)
def _mean_and_highest(directions: Features, own: int, others: Ids) -> tuple[float, float]:
    """Of one row's cosines with the others, up to the first -1."""
    total, highest, count = 0.0, -1.0, 0
    for other in others:
        if other < 0:
            break
        cosine = np.float32(0)
        for at in range(directions.shape[1]):
            cosine += directions[own, at] * directions[other, at]
        total, highest, count = total + float(cosine), max(highest, float(cosine)), count + 1
    return (total / count, highest) if count else (0.0, _NO_LIKENESS)


@compiled(fastmath=True, nogil=True, _nrt=False)
def _cosines(directions: Features, rows: Ids, first: int, step: int, found: Features) -> None:
    """rows: [queries, m], of the anchor, the candidates, the known answers, and then each candidate's known anchors."""
    length = found.shape[1]
    for query in range(first, len(rows), step):
        anchor, answers = rows[query, 0], rows[query, 1 + length : 1 + length + KNOWN_ANSWERS]
        for at in range(length):
            row, start = found[query, at], 1 + length + KNOWN_ANSWERS + at * KNOWN_ANCHORS
            row[1], _ = _mean_and_highest(directions, anchor, rows[query, 1 + at : 2 + at])
            row[2], row[3] = _mean_and_highest(directions, rows[query, 1 + at], answers)
            row[4], row[5] = _mean_and_highest(directions, anchor, rows[query, start : start + KNOWN_ANCHORS])
