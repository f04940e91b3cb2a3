"""Batches of training triples, streamed from their partitions."""

import math
from collections.abc import Iterator

import numpy as np

from kg_dist.hashing import Purpose, generator
from kg_dist.store.graph import PreparedGraph, Triples, join_triples


def steps_per_epoch(graph: PreparedGraph, batch_size: int) -> int:
    return math.ceil(graph.triple_count("train") / batch_size)


def shuffled_batches(graph: PreparedGraph, batch_size: int, seed: int, epoch: int) -> Iterator[Triples]:
    """Every training triple once, in whole batches but for the last; the same on every worker.

    Partitions are random samples, so it is enough to shuffle their order and each one's rows.
    """
    random = generator(seed, Purpose.SHUFFLE, epoch)
    waiting = join_triples([])
    for part in random.permutation(graph.partitions):
        triples = graph.triple_part("train", part)
        waiting = np.concatenate([waiting, triples[random.permutation(len(triples))]])
        while len(waiting) >= batch_size:
            yield waiting[:batch_size]
            waiting = waiting[batch_size:]
    if len(waiting):
        yield waiting
