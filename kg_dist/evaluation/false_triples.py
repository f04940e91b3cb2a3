"""Plausible false triples for classification, where the data brings none."""

import numpy as np

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import sorted_distinct
from kg_dist.store.graph import PreparedGraph, Triples

_ATTEMPTS_PER_SIDE = 16
_LARGEST_POOL, _SMALLEST_POOL, _ALL_POOLS = 10_000, 64, 2**20


def generate_false_triples(
    graph: PreparedGraph, triples: Triples, facts: KnownTriples, seed: int
) -> tuple[Triples, Triples]:
    """Swap each triple's head or tail for an entity seen in that place of that relation, never making one of `facts`.

    Returns the true triples for which that worked, and a false one for each. In a relation that links nearly all its
    heads to nearly all its tails it may not work; leaving those out keeps true and false in balance.
    """
    queries = Queries.both_sides(triples, graph.relation_count)
    pools = _pools(graph, np.unique(queries.relation_ids), facts, seed)
    starts = np.searchsorted(pools, queries.relation_ids * graph.entity_count)
    sizes = np.searchsorted(pools, (queries.relation_ids + 1) * graph.entity_count) - starts
    answers, swaps, waiting = facts.answers(queries), np.full(len(starts), -1), np.arange(len(starts))
    for attempt in range(_ATTEMPTS_PER_SIDE):
        draws = hash_ids(seed, Purpose.FALSE_TRIPLES, *queries.take(waiting), attempt)
        proposals = (
            pools[starts[waiting] + (draws % sizes[waiting].astype(np.uint64)).astype(np.int64)] % graph.entity_count
        )
        is_known = answers.take(waiting).contains(proposals)
        swaps[waiting[~is_known]], waiting = proposals[~is_known], waiting[is_known]

    tails, heads = swaps.reshape(-1, 2).T
    tail_works, head_works = tails >= 0, heads >= 0
    coin = hash_ids(seed, Purpose.FALSE_TRIPLES, *triples.T) % np.uint64(2) == 1
    swap_head = head_works & (coin | ~tail_works)
    false = triples.copy()
    false[swap_head, 0] = heads[swap_head]
    false[~swap_head, 2] = tails[~swap_head]
    return triples[tail_works | head_works], false[tail_works | head_works]


def _pools(graph: PreparedGraph, wanted: Ids, facts: KnownTriples, seed: int) -> Ids:
    """Sorted keys, relation id * entities + answer, for the `wanted` relation ids.

    The keys with the lowest hashes stand for a very large pool.
    """
    largest = min(_LARGEST_POOL, max(_SMALLEST_POOL, _ALL_POOLS // max(1, len(wanted))))
    # No key with a hash above its relation's limit can enter a pool any more.
    limits = np.zeros(2 * graph.relation_count, dtype=np.uint64)
    limits[wanted] = np.iinfo(np.uint64).max
    pools = np.empty(0, dtype=np.int64)
    for part in facts.parts():
        entering = [pools]
        for relation_ids, answers in ((part[:, 1], part[:, 2]), (part[:, 1] + graph.relation_count, part[:, 0])):
            keys = relation_ids * graph.entity_count + answers
            entering.append(keys[hash_ids(seed, Purpose.FALSE_TRIPLES, keys) < limits[relation_ids]])
        pools = sorted_distinct(np.concatenate(entering))
        bounds = pools.searchsorted(np.arange(len(limits) + 1) * graph.entity_count)
        hashes = hash_ids(seed, Purpose.FALSE_TRIPLES, pools)
        for full in np.flatnonzero(np.diff(bounds) >= largest).tolist():
            limits[full] = np.partition(hashes[bounds[full] : bounds[full + 1]], largest - 1)[largest - 1]
        pools = pools[hashes <= limits.repeat(np.diff(bounds))]
    return pools
