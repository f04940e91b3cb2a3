"""The tasks that do several stages' work on a bucket while it is in memory."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.preparation import leaks, neighbours, pairs, partitions, splits
from kg_dist.preparation.ancestry import Ancestry
from kg_dist.preparation.kinds import TRAIN, VALID
from kg_dist.preparation.scratch import Scratch
from kg_dist.preparation.time_splits import Starts, TimeSplitter
from kg_dist.preparation.twins import SharedPairs


class Settings(NamedTuple):
    """What the tasks on triples need to know."""

    scratch: Scratch
    config: Config
    entity_count: int
    is_symmetric: NDArray[np.bool_]
    """[relations]"""
    split_is_given: bool
    ancestry: Ancestry | None
    period_starts: dict[str, float]
    """By split, where the user gave them."""

    @property
    def time_splitter(self) -> TimeSplitter | None:
        options = self.config.split
        if options.by != "time":
            return None
        return TimeSplitter(self.scratch, options, self.config.prepare.seed, self.is_symmetric, self.ancestry)

    @property
    def is_drawn(self) -> bool:
        """Whether the split is random. In any other, a held-out triple can name something that train lacks."""
        return not self.split_is_given and self.time_splitter is None


class Plan(NamedTuple):
    """What is held out: first by time, and then by a draw from what is left in train."""

    starts: Starts | None = None
    splitter: splits.Splitter | None = None
    quota: splits.Quota | None = None
    fitting: float | None = None
    """The share of train that stands in for validation triples. None if there are some anyway."""
    periods: tuple[float, float] | None = None
    """Under a split by time, when the events of validation and of the test start."""


class Merged(NamedTuple):
    contradicted: int
    """Rows."""
    triples: NDArray[np.int64]
    """[relations]: the true ones that are in train, or yet to be split."""
    has_valid: bool
    shared_pairs: SharedPairs | None
    """Only for a split that is drawn."""

    def joined(self, other: "Merged") -> "Merged":
        shared = self.shared_pairs and other.shared_pairs and self.shared_pairs.joined(other.shared_pairs)
        has_valid = self.has_valid or other.has_valid
        return Merged(self.contradicted + other.contradicted, self.triples + other.triples, has_valid, shared)


def merge_bucket(settings: Settings, bucket: int) -> Merged:
    by_time, relation_count = settings.time_splitter, len(settings.is_symmetric)
    seed = settings.config.prepare.seed
    rows, contradicted = pairs.merge_duplicates(settings.scratch, seed, by_time is not None, bucket)
    if by_time:
        by_time.announce(bucket, rows)
    triples = np.bincount(rows.relation[rows.kind == TRAIN], minlength=relation_count)
    shared = SharedPairs.of(rows, relation_count) if settings.is_drawn else None
    return Merged(contradicted, triples, bool((rows.kind == VALID).any()), shared)


def announce_bucket(settings: Settings, plan: Plan, bucket: int) -> None:
    assert plan.splitter is not None
    plan.splitter.announce(bucket, _before_the_draw(settings, plan, bucket))


def _before_the_draw(settings: Settings, plan: Plan, bucket: int) -> pairs.Rows:
    rows, by_time = _distinct(settings, bucket), settings.time_splitter
    return by_time.assign(plan.starts, rows) if by_time and plan.starts else rows


def _distinct(settings: Settings, bucket: int) -> pairs.Rows:
    return pairs.Rows.of(settings.scratch.load(pairs.DISTINCT, bucket))


def keep_events(settings: Settings, periods: tuple[float, float], bucket: int) -> partitions.StoredEvents:
    return partitions.save_events(settings.scratch, bucket, _distinct(settings, bucket), periods)


def split_bucket(
    settings: Settings, plan: Plan, bucket: int
) -> tuple[partitions.Stored, leaks.Leaks, NDArray[np.int64]]:
    """The last result is each relation's distinct pairs in train."""
    scratch, config, rows = settings.scratch, settings.config, _before_the_draw(settings, plan, bucket)
    if plan.splitter and plan.quota:
        rows = plan.splitter.assign(plan.quota, bucket, rows)
    if config.input.duplicates == "merge":
        rows = rows._replace(copies=np.broadcast_to(np.int64(1), len(rows.copies)))
    if not settings.is_drawn:
        leaks.ask_if_trained(scratch, settings.entity_count, bucket, rows)
    neighbours.send_links(scratch, config.prepare.seed, settings.entity_count, bucket, rows)
    trained = np.bincount(rows.relation[rows.kind == TRAIN], minlength=len(settings.is_symmetric))
    overlaps = leaks.count_overlaps(rows, settings.is_symmetric)
    if plan.fitting:  # The test is answered with those triples back in train.
        whole = rows._replace(kind=np.where(rows.kind == VALID, np.uint8(TRAIN), rows.kind))
        overlaps |= leaks.count_overlaps(whole, settings.is_symmetric)
    return partitions.save_triples(scratch, bucket, rows), overlaps, trained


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
    if not settings.is_drawn:
        leaks.answer_if_trained(scratch, bucket, start, degrees)
    hub = (int(degrees.max()), start + int(degrees.argmax())) if len(degrees) else (0, 0)
    return Linked(ends, neighbours.histogram(degrees), lengths, hub)
