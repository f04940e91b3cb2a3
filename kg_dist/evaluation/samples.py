"""Seeded samples of triples, which do not depend on their order or their partitions."""

from collections.abc import Iterable

import numpy as np

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.graph.scope import EvaluationScope
from kg_dist.store.graph import PreparedGraph, Triples, join_triples


def sample_triples(parts: Iterable[Triples], most: int, seed: int) -> Triples:
    """The `most` triples with the lowest hashes; all, if there are no more."""
    kept = join_triples([])
    for part in parts:
        if len(kept) == most:
            limit = hash_ids(seed, Purpose.EVALUATION_SAMPLE, *kept[-1:].T)
            part = part[hash_ids(seed, Purpose.EVALUATION_SAMPLE, *part.T) < limit]
        kept = np.concatenate([kept, part])
        kept = kept[np.argsort(hash_ids(seed, Purpose.EVALUATION_SAMPLE, *kept.T))[:most]]
    return kept


def sample_split(
    graph: PreparedGraph, split: str, most: int, seed: int, true: bool = True, scope: EvaluationScope | None = None
) -> Triples:
    parts = graph.triple_parts(split, true=true)
    return sample_triples(map(scope.among, parts) if scope else parts, most, seed)
