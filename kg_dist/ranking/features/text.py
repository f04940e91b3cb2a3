"""What the text vectors say about each candidate of a shortlist."""

import numpy as np
import torch
from torch import Tensor

from kg_dist.graph.edges import Edges
from kg_dist.graph.keys import end_of
from kg_dist.graph.queries import Ids
from kg_dist.ops.caching import compiled
from kg_dist.ranking.features.base import Listed
from kg_dist.ranking.retrievers.text import TextRanker
from kg_dist.rules.kernels import Features, edge_range_of, key_at, row_of
from kg_dist.rules.threads import on_threads

_MOST_COMPARED = 12


class TextFeatures:
    names = (
        "text's score: log-softmax",
        "text's score",
        "text's cosine with the anchor",
        *(
            f"{which}: {form}"
            for which in (
                "text's cosine with the anchor's answers",
                "text's cosine with the anchor's neighbours",
                "anchor's text's cosine with the candidate's anchors",
                "anchor's text's cosine with the candidate's neighbours",
            )
            for form in ("mean", "highest")
        ),
    )

    def __init__(self, ranker: TextRanker) -> None:
        self._ranker = ranker

    def inputs(self, listed: Listed) -> Tensor:
        queries, candidates, graph = listed[:3]
        found, relation_ids = torch.empty(*candidates.shape, len(self.names)), graph.as_walked(queries.relation_ids)
        vectors = self._ranker.evidence.vectors.numpy(), self._ranker.query_vectors(queries).numpy()
        given = graph.edges, *vectors, np.ascontiguousarray(candidates), relation_ids, graph.inverses[relation_ids]
        on_threads(lambda some: _fill(*given, some.start, some.step, found.numpy()), len(candidates))
        is_other = torch.from_numpy(candidates != candidates[:, :1])
        found[..., 0] = found[..., 1] - found[..., 1].where(is_other, -30).logsumexp(dim=1, keepdim=True)
        return found


@compiled(fastmath=True, forceinline=True, _nrt=False)
def _product(one: Features, other: Features) -> np.float32:
    total = np.float32(0)
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@compiled(fastmath=True, forceinline=True, _nrt=False)
def _mean_and_highest(edges: Edges, vectors: Features, own: int, start: int, stop: int) -> tuple[float, float]:
    """Of an entity's cosines with the ends of edges that are spread evenly over that range."""
    total, highest, count = 0.0, -0.1, 0
    for edge in range(start, stop, max(1, (stop - start + _MOST_COMPARED - 1) // _MOST_COMPARED)):
        other = end_of(key_at(edges, edge))
        if other != own:
            cosine = float(_product(vectors[own], vectors[other]))
            total, highest, count = total + cosine, max(highest, cosine), count + 1
    return total / max(1, count), highest


@compiled(fastmath=True, nogil=True, _nrt=False)
def _fill(
    edges: Edges,
    vectors: Features,
    queries: Features,
    candidates: Ids,
    relation_ids: Ids,
    opposites: Ids,
    first: int,
    step: int,
    found: Features,
) -> None:
    for query in range(first, len(candidates), step):
        anchor = candidates[query, 0]
        answers, neighbours = edge_range_of(edges, anchor, relation_ids[query]), row_of(edges, anchor)
        for at in range(candidates.shape[1]):
            row, candidate = found[query, at], candidates[query, at]
            if at and candidate == anchor:
                for column in range(len(row)):
                    row[column] = found[query, 0, column]
                continue
            row[1], row[2] = _product(queries[query], vectors[candidate]), _product(vectors[anchor], vectors[candidate])
            row[3], row[4] = _mean_and_highest(edges, vectors, candidate, answers[0], answers[1])
            row[5], row[6] = _mean_and_highest(edges, vectors, candidate, neighbours[0], neighbours[1])
            start, stop = edge_range_of(edges, candidate, opposites[query])
            row[7], row[8] = _mean_and_highest(edges, vectors, anchor, start, stop)
            start, stop = row_of(edges, candidate)
            row[9], row[10] = _mean_and_highest(edges, vectors, anchor, start, stop)
