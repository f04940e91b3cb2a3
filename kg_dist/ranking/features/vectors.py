"""What the embedding says about each candidate of a shortlist."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.graph.blocks import compact
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ops.caching import compiled
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.rules.graph import PathGraph
from kg_dist.rules.kernels import Features
from kg_dist.rules.threads import on_threads

KNOWN_ANSWERS, KNOWN_ANCHORS = 16, 4
_CENTRED_ON = 4096
_FLOATS_AT_ONCE = 2**19
_NO_LIKENESS = -0.2


class VectorFeatures:
    def __init__(self, ranker: EmbeddingRanker, graph: PathGraph) -> None:
        self._ranker, self._graph = ranker, graph

    def __call__(self, queries: Queries, candidates: Ids) -> Tensor:
        """candidates: [queries, n]. Returns [queries, n, 7]:

        the score; the score from the other side; the cosine with the anchor; the candidate's mean and highest cosine
        with the anchor's known answers; and the anchor's with the candidate's known anchors.
        """
        graph, (count, length), half = self._graph, candidates.shape, len(self._graph.inverses) // 2
        opposite = (queries.relation_ids + half) % (2 * half)
        answers = graph.first_answers(queries.anchors, queries.relation_ids, KNOWN_ANSWERS)
        anchors = graph.first_answers(candidates.ravel(), opposite.repeat(length), KNOWN_ANCHORS).reshape(count, -1)
        wanted = np.hstack([queries.anchors[:, None], candidates, answers, anchors])
        ids, positions = compact(wanted.clip(0).ravel())
        vectors, rows = self._ranker.vectors.take(torch.from_numpy(ids)), positions.reshape(wanted.shape)
        found, directions = torch.empty(count, length, 7), normalize(vectors - self._centre).numpy()
        existing, cosines = np.where(wanted >= 0, rows, -1), found.numpy()
        on_threads(lambda some: _cosines(directions, existing, some.start, some.step, cosines), count)
        at_once, score = max(1, _FLOATS_AT_ONCE // (length * vectors.shape[1])), self._ranker.score_listed
        columns = (queries.relation_ids, opposite, rows[:, 0], rows[:, 1 : 1 + length])
        pieces = (torch.tensor(column).split(at_once) for column in columns)
        for scores, asked, inverse, own, listed in zip(found.split(at_once), *pieces, strict=True):
            scores[..., 0] = score(asked, vectors, own, listed.contiguous())
            repeated = inverse.repeat_interleave(length), own.repeat_interleave(length)[:, None]
            scores[..., 1] = score(repeated[0], vectors, listed.flatten(), repeated[1]).view(-1, length)
        return found

    @cached_property
    def _centre(self) -> Tensor:
        """All vectors share a large common part, which would hide their differences."""
        vectors = self._ranker.vectors
        return vectors.take(torch.arange(min(vectors.count, _CENTRED_ON))).mean(dim=0)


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
            row[2], _ = _mean_and_highest(directions, anchor, rows[query, 1 + at : 2 + at])
            row[3], row[4] = _mean_and_highest(directions, rows[query, 1 + at], answers)
            row[5], row[6] = _mean_and_highest(directions, anchor, rows[query, start : start + KNOWN_ANCHORS])
