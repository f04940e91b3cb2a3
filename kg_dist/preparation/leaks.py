"""Held-out triples that train gives away, and those that name something it lacks."""

from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.preparation.kinds import TEST, TRAIN, VALID
from kg_dist.preparation.pairs import Rows, starts_run
from kg_dist.preparation.scratch import Scratch, arrays
from kg_dist.store.graph import SPLITS

HELD_OUT, HELD_OUT_ENDS = "held out", "held-out ends"
LEAKS = ("also_in_train", "reverse_in_train", "reverse_link_in_train", "unseen")

Leaks = Counter[tuple[str, str]]
"""By split and by one of `LEAKS`."""


def count_overlaps(rows: Rows, is_symmetric: NDArray[np.bool_]) -> Leaks:
    pair, is_reversed = rows.pair(), rows.is_reversed()
    is_train, held_out = rows.kind == TRAIN, _held_out(rows)

    def in_train(starts: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """For each held-out row, whether its run has a training triple in its direction, and one in the other."""
        slots = 2 * starts.cumsum() + is_reversed
        is_trained = np.zeros(2 * len(slots) + 2, bool)
        is_trained[slots[is_train]] = True
        return is_trained[slots[held_out]], is_trained[slots[held_out] ^ 1]

    same, reverse = in_train(starts_run(pair, rows.relation))
    return _count(
        rows.take(held_out),
        also_in_train=same | (reverse & is_symmetric[rows.relation[held_out]]),
        reverse_in_train=reverse,
        reverse_link_in_train=in_train(starts_run(pair))[1],
    )


def ask_if_trained(scratch: Scratch, entity_count: int, bucket: int, rows: Rows) -> None:
    rows = rows.take(_held_out(rows))
    scratch.save(HELD_OUT, bucket, rows.columns())
    ends = np.unique(np.concatenate([rows.head, rows.tail]))
    scratch.send(HELD_OUT_ENDS, bucket, {"entity": ends}, scratch.by_id(ends, entity_count), asks=True)


def answer_if_trained(scratch: Scratch, bucket: int, start: int, degrees: NDArray[np.int64]) -> None:
    """degrees: in train, of the entities from the id `start`."""
    received = list(scratch.receive(HELD_OUT_ENDS, bucket))
    (entities,) = arrays(pa.Table.from_batches(received), "entity")
    scratch.answer(HELD_OUT_ENDS, bucket, degrees[entities - start] > 0, received)


def count_unseen(scratch: Scratch, relation_is_trained: NDArray[np.bool_], bucket: int) -> Leaks:
    rows = Rows.of(scratch.load(HELD_OUT, bucket))
    places = np.unique(np.concatenate([rows.head, rows.tail]), return_inverse=True)[1]
    is_trained = scratch.answers(HELD_OUT_ENDS, bucket)[0][places].reshape(2, -1).all(axis=0)
    return _count(rows, unseen=~(is_trained & relation_is_trained[rows.relation]))


def _held_out(rows: Rows) -> NDArray[np.intp]:
    return np.flatnonzero((rows.kind == VALID) | (rows.kind == TEST))


def _count(rows: Rows, **flags: NDArray[np.bool_]) -> Leaks:
    return Counter(
        {
            (SPLITS[kind], name): int(rows.copies[flagged & (rows.kind == kind)].sum())
            for kind in (VALID, TEST)
            for name, flagged in flags.items()
        }
    )
