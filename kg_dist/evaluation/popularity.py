"""What a model must beat: guessing each relation's most frequent answers, whatever the other end is."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.evaluation.known import KnownAnswers, locate
from kg_dist.hashing import pack
from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph

_QUERIES_AT_ONCE = 1024


def popular_rivals(
    graph: PreparedGraph,
    queries: Queries,
    known: KnownAnswers,
    shard: tuple[int, int],
    allowed: NDArray[np.bool_] | None,
) -> NDArray[np.float64]:
    """[2, queries]: the shard's entities that are more popular than the answer, a tie counting half; all, then unknown.

    known: the queries' answers in that shard. allowed: [entities], the candidates, among which every answer is.
    """
    keys, counts = _answer_counts(graph, np.unique(queries.directed))

    def popularity(directed: Ids, entities: Ids) -> Ids:
        places, found = locate(keys, directed * graph.entity_count + entities)
        return np.append(counts, 0)[places] * found

    def competes(entities: Ids) -> NDArray[np.bool_]:
        inside = (shard[0] <= entities) & (entities < shard[1])
        return inside if allowed is None else inside & allowed[entities]

    directed, entities = np.divmod(keys, graph.entity_count)
    ladder = np.sort(pack(directed, counts)[competes(entities)])
    bars = popularity(queries.directed, queries.answers)
    above, from_bar = (np.searchsorted(ladder, pack(queries.directed, bars + step)) for step in (1, 0))
    end = np.searchsorted(ladder, pack(queries.directed + 1, 0 * bars))
    size = shard[1] - shard[0] if allowed is None else allowed[slice(*shard)].sum()
    rivals = (end - above + np.where(bars, end - from_bar, size)) / 2
    raw = rivals - competes(queries.answers) / 2
    # The answer is one of the known, so this also takes out its tie with itself.
    for first in range(0, len(bars), _QUERIES_AT_ONCE):
        places, others = known.pairs(run := slice(first, first + _QUERIES_AT_ONCE))
        outcomes = np.sign(popularity(queries.directed[run][places], others) - bars[run][places])
        rivals[run] -= np.bincount(places, (outcomes + 1) / 2 * competes(others), len(bars[run]))
    return np.stack([raw, rivals])


def _answer_counts(graph: PreparedGraph, wanted: Ids) -> tuple[Ids, Ids]:
    """Sorted keys, directed relation * entities + answer, and how often each is in train."""
    keys = []
    for part in graph.training_sample():
        _, directed, answers = Queries.both_sides(part, graph.relation_count)
        keys.append((directed * graph.entity_count + answers)[np.isin(directed, wanted)])
    return np.unique(np.concatenate(keys), return_counts=True)
