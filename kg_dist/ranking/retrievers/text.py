"""Ranks candidates by their texts. It proposes some for every shortlist, and leads that of an anchor without links."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import find
from kg_dist.ranking.retrievers.base import FirstStage, Tile
from kg_dist.ranking.top import strike_out
from kg_dist.text.evidence import TextEvidence

_SCORES_AT_ONCE, _FLOATS_AT_ONCE = 2**23, 2**21
_FOR_A_MENTION = 3.0


class TextRanker(FirstStage):
    def __init__(self, evidence: TextEvidence) -> None:
        super().__init__(len(evidence.vectors), len(evidence.network.gates) // 2, Group())
        self.evidence = evidence

    def candidates(self, queries: Queries, k: int, known: KnownAnswers) -> Ids:
        found = []
        for these, first, scores in self.tiles(queries):
            strike_out(scores, known.take(these), first)
            found.append(scores.topk(min(k, self.count), dim=1)[1].numpy())
        return np.concatenate(found)

    def query_vectors(self, queries: Queries) -> Tensor:
        anchors, relation_ids = (torch.tensor(column) for column in queries[:2])
        return self.evidence.network.queries(self.evidence.vectors[anchors], relation_ids)

    def score_candidates(self, queries: Queries, candidates: Ids) -> Tensor:
        vectors, scores = self.evidence.vectors, []
        at_once = max(1, _FLOATS_AT_ONCE // (candidates.shape[1] * vectors.shape[1]))
        for start in range(0, len(candidates), at_once):
            some, own = queries.take(slice(start, start + at_once)), candidates[start : start + at_once]
            products = (torch.embedding(vectors, torch.tensor(own)) @ self.query_vectors(some)[..., None])[..., 0]
            _, is_named = find(self.evidence.mentions.of(some.anchors), pair_key(np.arange(len(own))[:, None], own))
            scores.append(products + _FOR_A_MENTION * torch.from_numpy(is_named))
        return torch.cat([torch.empty(0, candidates.shape[1]), *scores])

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        at_once, positions = max(1, _SCORES_AT_ONCE // self.count), np.arange(len(queries.anchors))
        for these in np.split(positions, range(at_once, len(positions), at_once)):
            scores = self.query_vectors(some := queries.take(these)) @ self.evidence.vectors.T
            named = self.evidence.mentions.of(some.anchors)
            scores.numpy()[high_of(named), low_of(named)] += _FOR_A_MENTION
            yield Tile(these, 0, scores)
