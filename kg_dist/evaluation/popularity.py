"""What a model must beat: guessing each relation's most frequent answers, whatever the other end is."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.core.hashing import pack
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import find
from kg_dist.store.graph import PreparedGraph


def count_more_popular(
    graph: PreparedGraph,
    queries: Queries,
    known: KnownAnswers,
    shard: tuple[int, int],
    allowed: NDArray[np.bool_] | None,
) -> NDArray[np.float64]:
    """[2, queries]: the shard's entities that are more popular than the answer, a tie counting half; all, then unknown.

    known: the queries' answers in that shard. allowed: [entities], the candidates, among which every answer is.
    """
    keys, counts = _answer_counts(graph, np.unique(queries.relation_ids))

    def popularity(relation_ids: Ids, entities: Ids) -> Ids:
        positions, found = find(keys, relation_ids * graph.entity_count + entities)
        return np.append(counts, 0)[positions] * found

    def is_candidate(entities: Ids) -> NDArray[np.bool_]:
        inside = (shard[0] <= entities) & (entities < shard[1])
        return inside if allowed is None else inside & allowed[entities]

    relation_ids, entities = np.divmod(keys, graph.entity_count)
    by_count = np.sort(pack(relation_ids, counts)[is_candidate(entities)])
    target_counts = popularity(queries.relation_ids, queries.answers)
    above, from_target = (
        np.searchsorted(by_count, pack(queries.relation_ids, target_counts + step)) for step in (1, 0)
    )
    end = np.searchsorted(by_count, pack(queries.relation_ids + 1, 0 * target_counts))
    size = shard[1] - shard[0] if allowed is None else allowed[slice(*shard)].sum()
    higher = (end - above + np.where(target_counts, end - from_target, size)) / 2
    raw = higher - is_candidate(queries.answers) / 2
    # Queries that ask the same share a list, which a hub makes long. So each list is sorted once, and searched.
    _, firsts, lists = np.unique(known.lists, return_index=True, return_inverse=True)
    positions, others = known.take(firsts).pairs()
    by_list = np.sort(
        pack(positions, popularity(queries.relation_ids[firsts][positions], others))[is_candidate(others)]
    )
    above, from_target = (np.searchsorted(by_list, pack(lists, target_counts + step)) for step in (1, 0))
    # The answer is one of the known, so this also takes out its tie with itself.
    higher -= np.searchsorted(by_list, pack(lists + 1, 0 * target_counts)) - (above + from_target) / 2
    return np.stack([raw, higher])


def _answer_counts(graph: PreparedGraph, wanted: Ids) -> tuple[Ids, Ids]:
    """Sorted keys, relation id * entities + answer, and how often each is in train."""
    keys, is_wanted = [], np.isin(np.arange(2 * graph.relation_count), wanted)
    for part in graph.training_sample():
        _, relation_ids, answers = Queries.both_sides(part, graph.relation_count)
        keys.append((relation_ids * graph.entity_count + answers)[is_wanted[relation_ids]])
    return np.unique(np.concatenate(keys), return_counts=True)
