"""Triples in buckets by their two ends, in either direction.

A triple so meets its copies, its reverse and every other link between its ends, while a hub is spread over all buckets.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.core.hashing import Purpose, hash_ids, pack
from kg_dist.preparation.ids import triples_as_ids
from kg_dist.preparation.kinds import FALSE, TRAIN
from kg_dist.preparation.scratch import Column, Scratch, arrays

PAIRED, DISTINCT = "paired", "distinct"


class Rows(NamedTuple):
    """A bucket's triples. Once merged they are in order of pair, relation, direction and kind."""

    head: NDArray[np.int32]
    relation: NDArray[np.int32]
    tail: NDArray[np.int32]
    kind: NDArray[np.uint8]
    copies: NDArray[np.int64]
    weight: NDArray[np.floating] | None = None
    """Of all its copies together."""
    time: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        return cls(**dict(zip(table.column_names, arrays(table, *table.column_names), strict=True)))

    def columns(self) -> dict[str, Column]:
        return {name: column for name, column in self._asdict().items() if column is not None}

    def take(self, which: Column) -> "Rows":
        return Rows(**{name: column[which] for name, column in self.columns().items()})

    def pair(self) -> NDArray[np.uint64]:
        return pack(np.minimum(self.head, self.tail), np.maximum(self.head, self.tail))

    def is_reversed(self) -> NDArray[np.bool_]:
        return self.head > self.tail


def starts_run(*columns: Column) -> NDArray[np.bool_]:
    """Whether each row differs from the one before it."""
    starts = np.ones(len(columns[0]), bool)
    starts[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return starts


def send_triples(scratch: Scratch, seed: int, first_ids: Sequence[int], by_moment: bool, bucket: int) -> None:
    columns = triples_as_ids(scratch, first_ids, bucket)
    rows = Rows(**columns, copies=np.ones(len(columns["head"]), np.int64))
    receivers = scratch.by_hash(_pair_hash(rows, seed))
    if rows.weight is not None:
        # Sums of 32-bit weights are then exact, or nearly, and do not depend on how the rows were dealt.
        rows = rows._replace(weight=rows.weight.astype(np.float64))
    # One row repeated millions of times would otherwise swell its bucket.
    if np.bincount(receivers.astype(np.int64), minlength=1).max() > 2 * len(receivers) / scratch.buckets:
        rows = merged(rows, seed, by_moment)
        receivers = scratch.by_hash(_pair_hash(rows, seed))
    scratch.send(PAIRED, bucket, rows._replace(copies=rows.copies.astype(np.int32)).columns(), receivers)


def merge_duplicates(scratch: Scratch, seed: int, by_moment: bool, bucket: int) -> tuple[Rows, int]:
    """The bucket's distinct triples, and how many rows were dropped from train because they are also marked false."""
    rows = merged(Rows.of(pa.Table.from_batches(scratch.receive(PAIRED, bucket))), seed, by_moment)
    contradicted = 0
    if (is_false := rows.kind == TRAIN + FALSE).any():
        triple = starts_run(rows.head, rows.relation, rows.tail).cumsum()
        if by_moment:  # That an event did not occur says nothing about another time.
            triple = pl.DataFrame({"triple": triple, "time": rows.time}).to_struct().rank("dense").to_numpy()
        dropped = (rows.kind == TRAIN) & np.isin(triple, triple[is_false])
        rows, contradicted = rows.take(~dropped), int(rows.copies[dropped].sum())
    scratch.save(DISTINCT, bucket, rows.columns())
    return rows, contradicted


def _pair_hash(rows: Rows, seed: int) -> NDArray[np.uint64]:
    """No two pairs share one, since SplitMix64 is a permutation."""
    return hash_ids(seed, Purpose.PARTITION, rows.pair())


def merged(rows: Rows, seed: int, by_moment: bool = False) -> Rows:
    """Copies add their weights, and keep their earliest time. by_moment: those of different times stay apart."""
    rest = rows.relation.astype(np.int64) << 4 | rows.is_reversed() << 3 | rows.kind
    columns = {"pair": _pair_hash(rows, seed), "rest": rest} | ({"time": rows.time} if by_moment else {})
    keys = pl.DataFrame(columns).with_row_index("row").sort(list(columns))
    order = keys["row"].to_numpy()
    starts = np.flatnonzero(starts_run(*(keys[name].to_numpy() for name in columns)))
    return rows.take(order[starts])._replace(
        copies=np.add.reduceat(rows.copies[order], starts, dtype=np.int64),
        weight=None if rows.weight is None else np.add.reduceat(rows.weight[order], starts),
        time=None if rows.time is None else np.fmin.reduceat(rows.time[order], starts),
    )
