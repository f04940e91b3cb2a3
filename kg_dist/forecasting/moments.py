"""Which events are asked for, and their queries at their moments."""

import numpy as np

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.graph.events import Events, Times, times_in
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.graph.search import are_among
from kg_dist.store.graph import PreparedGraph, join_triples


def held_out_events(graph: PreparedGraph, events: Events, split: str, scope: EvaluationScope) -> Events:
    """Those of its period, but for a triple that first occurred so late and was trained on all the same."""
    own, start = events.within(*graph.period(split)), graph.period("valid")[0]
    parts = range(graph.partitions)
    late = [graph.triple_part("train", part)[times_in(graph.triple_table("train", part)) >= start] for part in parts]
    return own.take(~are_among(own.triples, join_triples(late)) & scope.asked(own.triples).any(axis=1))


def trained_until(graph: PreparedGraph, events: Events) -> float:
    """The last time of an event that shaped the embedding or the rules."""
    firsts = (times_in(graph.triple_table("train", part)) for part in range(graph.partitions))
    return float(max(each.max(initial=-np.inf) for each in (events.within(*graph.period("train")).times, *firsts)))


def sample_events(events: Events, most: int, seed: int) -> Events:
    hashes = hash_ids(seed, Purpose.EVALUATION_SAMPLE, *events.triples.T, events.times.view(np.uint64))
    return events.take(np.argsort(hashes)[:most])


def distinct_moments(queries: Queries, times: Times) -> tuple[Ids, Ids]:
    """The position of one of each that asks the same at the same time, by anchor; and every query's among those."""
    columns = np.column_stack([queries.anchors, queries.relation_ids, times.view(np.int64)])
    _, firsts, positions = np.unique(columns, return_index=True, return_inverse=True, axis=0)
    return firsts, positions.ravel()
