"""Exact ranks of heads and tails among all entities. Each worker counts the rivals in its own shard."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.evaluation.known import KnownAnswers
from kg_dist.hashing import splitmix64
from kg_dist.models.scorer import Scorer
from kg_dist.sampling.queries import Queries
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples
from kg_dist.training.group import Group
from kg_dist.training.table import ShardedTable, shard_range

QUERIES_AT_ONCE = 256
CANDIDATES_AT_ONCE = 4096
NOT_FINITE = "The model gives scores that are NaN or infinite. Train again with a lower train.lr or model.scale."


class Ranks(NamedTuple):
    """Each [triples, 2]: the tail's rank, then the head's. Ties share their mean rank."""

    raw: NDArray[np.float64]
    filtered: NDArray[np.float64]


class Ranker:
    """Ranks the same triples as often as asked; what to filter out is found once."""

    def __init__(self, graph: PreparedGraph, triples: Triples, group: Group, also_true: Triples | None = None) -> None:
        """Filters the graph's true triples of every split, and `also_true`."""
        queries = Queries.both_sides(triples, graph.relation_count)
        # In order of relation, TranSparse projects the candidates for few relations at a time.
        self._order = np.argsort(queries.directed, kind="stable")
        self._queries = queries.take(self._order)
        self._group = group
        true_parts = chain(graph.fact_parts(*SPLITS), [] if also_true is None else [also_true])
        shard = shard_range(graph.entity_count, group.rank, group.size)
        self._known = KnownAnswers(graph, self._queries, true_parts, shard)

    @torch.no_grad()
    def rank(self, scorer: Scorer, vectors: ShardedTable) -> Ranks:
        """Collective."""
        runs = [slice(start, start + QUERIES_AT_ONCE) for start in range(0, len(self._order), QUERIES_AT_ONCE)]
        keys = torch.cat([_vector_keys(block) for block in vectors.rows.split(CANDIDATES_AT_ONCE)])
        rivals = self._group.sum(torch.cat([self._count_rivals(scorer, vectors, keys, run) for run in runs], dim=1))
        if rivals.isnan().any():
            raise UserError(NOT_FINITE)
        raw, filtered = 1 + rivals.cpu().numpy()[:, np.argsort(self._order)]
        return Ranks(raw.reshape(-1, 2), filtered.reshape(-1, 2))

    def _count_rivals(self, scorer: Scorer, vectors: ShardedTable, keys: Tensor, run: slice) -> Tensor:
        """[2, queries]: this shard's entities that beat the answer, a tie counting half; all, then the unknown."""
        device = self._group.device
        anchors, directed, answers = (torch.from_numpy(column).to(device) for column in self._queries.take(run))
        known_places, known_entities = (torch.from_numpy(column).to(device) for column in self._known.pairs(run))
        count = len(answers)
        anchor_vectors, answer_vectors = vectors.lookup(torch.cat([anchors, answers])).split(count)
        answer_keys = _vector_keys(answer_vectors)
        has_twin = torch.isin(keys, answer_keys)
        raw = torch.zeros(count, dtype=torch.float64, device=device)
        known = torch.zeros_like(raw)
        for offset in range(0, len(vectors.rows), CANDIDATES_AT_ONCE):
            candidates = vectors.rows[offset : offset + CANDIDATES_AT_ONCE]
            first, last = vectors.start + offset, vectors.start + offset + len(candidates) - 1
            # The answers ride along with every block, so that they get the same arithmetic as their rivals.
            scores = scorer.against_all(anchor_vectors, directed, torch.cat([answer_vectors, candidates]))
            gaps = scores[:, count:] - scores.diagonal()[:, None]
            raw += gaps.sum() * 0  # Carries a NaN or an infinity, which the signs would lose, to every worker.
            outcomes = gaps.sign_()
            # Equal vectors must tie, but a matrix product may round the columns at its edge differently.
            twins = has_twin[offset : offset + len(candidates)].nonzero()[:, 0]
            outcomes[:, twins] *= keys[offset + twins] != answer_keys[:, None]
            here = ((first <= answers) & (answers <= last)).nonzero()[:, 0]
            outcomes[here, answers[here] - first] = -1
            raw += (outcomes.sum(dim=1) + len(candidates)) / 2
            here = (first <= known_entities) & (known_entities <= last)
            places = known_places[here]
            known.index_add_(0, places, (outcomes[places, known_entities[here] - first].double() + 1) / 2)
        return torch.stack([raw, raw - known])


def _vector_keys(vectors: Tensor) -> Tensor:
    """[n, width] to [n]: a 64-bit hash of each vector's bits."""
    weights = splitmix64(np.arange(vectors.shape[1], dtype=np.uint64)).view(np.int64) | 1
    return (vectors.view(torch.int32) * torch.from_numpy(weights).to(vectors.device)).sum(dim=1)
