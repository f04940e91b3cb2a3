"""Batches of training triples, streamed from their partitions."""

import math
from collections.abc import Iterator

import numpy as np

from kg_dist.core.hashing import Purpose, generator
from kg_dist.store.graph import PreparedGraph, Triples, even_share, join_triples


def steps_per_epoch(graph: PreparedGraph, batch_size: int) -> int:
    return math.ceil(graph.triple_count("train") / batch_size)


def shuffled_batches(graph: PreparedGraph, batch_size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[Triples]:
    """Every training triple once, in whole batches but for the last; the same on every worker.

    Partitions are random samples, so it is enough to shuffle their order and each one's rows.
    skip: batches to leave out. The partitions that hold only those are not read.
    """
    waiting, to_pass = join_triples([]), skip * batch_size
    for part in generator(seed, Purpose.SHUFFLE, epoch).permutation(graph.partitions).tolist():
        first, stop = even_share(graph.triple_count("train"), part, graph.partitions)
        if to_pass >= stop - first:
            to_pass -= stop - first
            continue
        order = generator(seed, Purpose.SHUFFLE, epoch, 1 + part).permutation(stop - first)
        waiting, to_pass = np.concatenate([waiting, graph.triple_part("train", part)[order[to_pass:]]]), 0
        while len(waiting) >= batch_size:
            yield waiting[:batch_size]
            waiting = waiting[batch_size:]
    if len(waiting):
        yield waiting
