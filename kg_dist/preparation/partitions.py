"""From buckets to Parquet partitions. Buckets are ranges of one order, so the files do not show how many there were."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg_dist.core.hashing import Purpose, hash_ids, pack
from kg_dist.preparation.ids import ENTITIES, UNLINKED
from kg_dist.preparation.kinds import KINDS, TRAIN
from kg_dist.preparation.neighbours import NEIGHBOURS
from kg_dist.preparation.pairs import Rows
from kg_dist.preparation.scratch import Column, Scratch
from kg_dist.store.graph import COLUMNS, SPLITS, GraphWriter, shard_range

ROW_GROUP = 2**17
_EVENTS = "events"


class Stored(NamedTuple):
    """Each [kinds]."""

    sizes: list[int]
    checksums: list[int]
    weights: list[float]
    """Their sum; 0 without weights."""
    periods: list[tuple[float, float]]
    """The first and the last time; NaN without times."""


class StoredEvents(NamedTuple):
    sizes: list[int]
    """[splits]"""
    checksum: int


class Sizes(NamedTuple):
    """The rows of each bucket."""

    entities: Sequence[int]
    unlinked: Sequence[int]
    neighbours: Sequence[int]
    triples: Sequence[Sequence[int]]
    """For each kind."""
    has_details: bool
    events: Sequence[int]
    """Empty unless the split is by time."""


def save_triples(scratch: Scratch, bucket: int, rows: Rows) -> Stored:
    """Each as often as it has copies, which share its weight."""
    stored = Stored([], [], [], [])
    for kind in range(len(KINDS)):
        chosen = np.flatnonzero(rows.kind == kind)
        chosen = np.repeat(chosen, rows.copies[chosen])
        head, relation, tail = (column[chosen] for column in rows[:3])
        columns: dict[str, Column] = dict(zip(COLUMNS, (head, relation, tail), strict=True))
        content: list[Column] = [pack(head, tail), relation]
        if rows.weight is not None:
            columns["weight"] = (rows.weight[chosen] / rows.copies[chosen]).astype(np.float32)
            content.append(columns["weight"].view(np.uint32))
        if rows.time is not None:
            columns["time"] = rows.time[chosen]
        scratch.save_rows(f"kind {kind}", bucket, columns)
        stored.sizes.append(len(chosen))
        stored.checksums.append(int(hash_ids(0, Purpose.PARTITION, *content).sum()))
        stored.weights.append(float(np.sum(columns.get("weight", 0), dtype=np.float64)))
        first, last = (extreme.reduce(columns.get("time", []), initial=np.nan) for extreme in (np.fmin, np.fmax))
        stored.periods.append((first, last))
    return stored


def save_events(scratch: Scratch, bucket: int, rows: Rows, periods: tuple[float, float]) -> StoredEvents:
    """rows: merged by moment, and not yet split."""
    true = rows.take(rows.kind == TRAIN)
    assert true.time is not None
    columns = {name: column for name, column in true.columns().items() if name not in ("kind", "copies")}
    scratch.save_rows(_EVENTS, bucket, columns)
    hashes = hash_ids(0, Purpose.PARTITION, pack(true.head, true.tail), true.relation, true.time.view(np.uint64))
    splits = np.searchsorted(periods, true.time, side="right")
    return StoredEvents(np.bincount(splits, minlength=len(SPLITS)).tolist(), int(hashes.sum()))


def write_partition(scratch: Scratch, writer: GraphWriter, sizes: Sizes, partitions: int, part: int) -> None:
    def row_groups(name: str, bucket_sizes: Sequence[int], number: str | None = None) -> Iterator[pa.Table]:
        """This partition's equal share of the rows. number: a column to add, which counts them over all partitions."""
        first, last = shard_range(sum(bucket_sizes), part, partitions)
        for start in range(first, last, ROW_GROUP):
            stop = min(start + ROW_GROUP, last)
            table = read_rows(scratch, name, bucket_sizes, start, stop)
            yield table.append_column(number, pa.array(np.arange(start, stop))) if number else table

    writer.entities(part, row_groups(ENTITIES, sizes.entities, "id"))
    if sizes.has_details:
        writer.details(part, row_groups(ENTITIES, sizes.entities, "id"))
    if any(sizes.unlinked):
        writer.unlinked_entities(part, row_groups(UNLINKED, sizes.unlinked))
    writer.neighbours(part, row_groups(NEIGHBOURS, sizes.neighbours, "entity"))
    if sizes.events:
        writer.events(part, row_groups(_EVENTS, sizes.events))
    for kind, (split, true) in enumerate(KINDS):
        if true or any(sizes.triples[kind]):
            writer.triples(split, true, part, row_groups(f"kind {kind}", sizes.triples[kind]))


def read_rows(scratch: Scratch, name: str, bucket_sizes: Sequence[int], start: int, stop: int) -> pa.Table:
    """A range of rows, counted over all buckets."""
    firsts = list(itertools.accumulate(bucket_sizes, initial=0))
    buckets = range(bisect_right(firsts, start) - 1, bisect_right(firsts, stop - 1))
    parts = (scratch.load_rows(name, b, max(0, start - firsts[b]), stop - firsts[b]) for b in buckets)
    return pa.concat_tables(parts).combine_chunks()
