"""The tasks that do several stages' work on a bucket while it is in memory."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.preparation import leaks, neighbours, pairs, partitions, splits
from kg_dist.preparation.kinds import TRAIN
from kg_dist.preparation.scratch import Scratch
from kg_dist.preparation.time_splits import Starts, TimeSplitter


class Settings(NamedTuple):
    """What the tasks on triples need to know."""

    scratch: Scratch
    config: Config
    entity_count: int
    is_symmetric: NDArray[np.bool_]
    """[relations]"""
    splitter: splits.Splitter | TimeSplitter | None
    """None if the split is given, or nothing is to be held out."""
    split_is_given: bool

    @property
    def is_by_time(self) -> bool:
        return isinstance(self.splitter, TimeSplitter)

    @property
    def may_lack_entities(self) -> bool:
        """Whether a held-out triple can name something that train lacks."""
        return self.split_is_given or self.is_by_time


def merge_bucket(settings: Settings, bucket: int) -> tuple[int, splits.Orders | None]:
    """Returns the rows that were contradicted, and each relation's last unit."""
    rows, contradicted = pairs.merge_duplicates(
        settings.scratch, settings.config.prepare.seed, settings.is_by_time, bucket
    )
    return contradicted, settings.splitter.announce(bucket, rows) if settings.splitter else None


def split_bucket(
    settings: Settings, quota: splits.Quota | Starts | None, bucket: int
) -> tuple[partitions.Stored, leaks.Leaks, NDArray[np.int64]]:
    """The last result is each relation's distinct pairs in train."""
    scratch, config = settings.scratch, settings.config
    rows = pairs.Rows.of(scratch.load(pairs.DISTINCT, bucket))
    if isinstance(settings.splitter, TimeSplitter) and isinstance(quota, Starts):
        rows = settings.splitter.assign(quota, rows)
    elif isinstance(settings.splitter, splits.Splitter) and isinstance(quota, splits.Quota):
        rows = settings.splitter.assign(quota, bucket, rows)
    if config.input.duplicates == "merge":
        rows = rows._replace(copies=np.broadcast_to(np.int64(1), len(rows.copies)))
    if settings.may_lack_entities:
        leaks.ask_if_trained(scratch, settings.entity_count, bucket, rows)
    neighbours.send_links(scratch, config.prepare.seed, settings.entity_count, bucket, rows)
    trained = np.bincount(rows.relation[rows.kind == TRAIN], minlength=len(settings.is_symmetric))
    return partitions.save_triples(scratch, bucket, rows), leaks.count_overlaps(rows, settings.is_symmetric), trained


class Linked(NamedTuple):
    ends: NDArray[np.int64]
    """[relations, 2]: distinct heads and tails."""
    degrees: Counter[int]
    list_lengths: Counter[int]
    hub: tuple[int, int]
    """The largest degree, and the first id that has it."""

    def joined(self, later: "Linked") -> "Linked":
        hub = later.hub if later.hub[0] > self.hub[0] else self.hub
        return Linked(self.ends + later.ends, self.degrees + later.degrees, self.list_lengths + later.list_lengths, hub)


def link_bucket(settings: Settings, bucket: int) -> Linked:
    scratch, options = settings.scratch, settings.config.prepare
    counts = (settings.entity_count, len(settings.is_symmetric))
    degrees, ends, lengths = neighbours.gather_links(scratch, options.seed, options.fanout, counts, bucket)
    start, _ = scratch.id_range(bucket, settings.entity_count)
    if settings.may_lack_entities:
        leaks.answer_if_trained(scratch, bucket, start, degrees)
    hub = (int(degrees.max()), start + int(degrees.argmax())) if len(degrees) else (0, 0)
    return Linked(ends, neighbours.histogram(degrees), lengths, hub)
