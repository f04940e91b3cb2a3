"""A split by time: the latest triples are the test, and those before them the validation.

A triple's time is that of its first copy. Each split starts at a moment, so no moment is divided. The repeats are
kept apart from the triples, as events.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import SplitOptions
from kg_dist.core.errors import UserError
from kg_dist.preparation.ancestry import Ancestry
from kg_dist.preparation.kinds import FALSE, TRAIN
from kg_dist.preparation.pairs import Rows, merged, starts_run
from kg_dist.preparation.scratch import Scratch, arrays
from kg_dist.store.graph import twin_classes

log = logging.getLogger(__name__)

MOMENTS = "moments"
_BITS_PER_ROUND = 16
_SIGN = np.uint64(2**63)

Keys = NDArray[np.uint64]
"""Times as integers in the same order, so that a search can fix some of their bits at a time."""
Count = Callable[[int], NDArray[np.int64]]
OverBuckets = Callable[[Count], Iterable[NDArray[np.int64]]]


class Starts(NamedTuple):
    """The first key of each held-out split."""

    valid: int
    test: int


@dataclass(frozen=True)
class TimeSplitter:
    scratch: Scratch
    options: SplitOptions
    seed: int
    is_symmetric: NDArray[np.bool_]
    ancestry: Ancestry | None

    def announce(self, bucket: int, rows: Rows) -> None:
        """rows: merged by moment. Saves the times of the bucket's true triples."""
        true = rows.take(rows.kind == TRAIN)
        self.scratch.save(MOMENTS, bucket, {"key": np.sort(self._earliest(true)[0])})

    def find_starts(self, over_buckets: OverBuckets, given: Mapping[str, float]) -> Starts:
        """given: by split. Any other is the moment that comes nearest to its share, with something on both sides."""
        count_before, starts, start = partial(self._count_before, over_buckets), {}, 2**64 - 1
        total = left = int(count_before(np.array([start], np.uint64))[0])
        for split, fraction in (("test", self.options.test), ("valid", self.options.valid)):
            if split in given:
                start = int(_keys_of(np.array([given[split]]))[0])
                left = int(count_before(np.array([start], np.uint64))[0])
            elif fraction and left:
                wanted = max(0, left - max(1, round(total * fraction)))
                possible = [cut for cut in _cuts_around(wanted, count_before) if 0 < cut[0] < left]
                if possible:
                    left, start = min(possible, key=lambda cut: abs(cut[0] - wanted))
                else:
                    log.warning("The %s split is empty: the triples have too few different times.", split)
            starts[split] = start
        if starts["valid"] > starts["test"]:
            raise UserError("split.valid_from is later than the test's start. Give a later split.test_from.")
        if given and total and not left:
            raise UserError("No triple comes before the held-out periods. Give split.valid_from a later time.")
        return Starts(**starts)

    def count_train(self, starts: Starts, over_buckets: OverBuckets) -> int:
        return int(self._count_before(over_buckets, np.array([starts.valid], np.uint64))[0])

    def time_at(self, rank: int, over_buckets: OverBuckets) -> float:
        """That of the triple which has so many before it."""
        return time_of(_cuts_around(rank, partial(self._count_before, over_buckets))[0][1])

    def assign(self, starts: Starts, rows: Rows) -> Rows:
        """A copy from a later split is dropped, or its weight would tell train about the future."""
        bounds, parts = np.array(starts, np.uint64), []
        for kind in (TRAIN, TRAIN + FALSE):
            these = rows.take(rows.kind == kind)
            earliest, units = self._earliest(these)
            splits = bounds.searchsorted(_keys(these), side="right")
            is_in_time = splits == bounds.searchsorted(earliest, side="right")[units]
            if self.ancestry and kind == TRAIN:
                earlier = self.ancestry.earlier_splits(self.scratch, these, twin_classes([], self.is_symmetric))
                splits[earlier == TRAIN] = TRAIN
            parts.append(these._replace(kind=(kind + splits).astype(np.uint8)).take(is_in_time).columns())
        rows = merged(Rows(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]}), self.seed)
        # A triple that has occurred by then is no false one. Its true copies are sorted before the others.
        is_first = starts_run(rows.head, rows.relation, rows.tail)
        first_kinds = rows.kind[is_first][is_first.cumsum() - 1].astype(np.int64)
        return rows.take(rows.kind < first_kinds + FALSE)

    def _count_before(self, over_buckets: OverBuckets, keys: Keys) -> NDArray[np.int64]:
        return sum(over_buckets(partial(_count_in_bucket, self.scratch, keys)), np.zeros(len(keys), np.int64))

    def _earliest(self, rows: Rows) -> tuple[Keys, NDArray[np.int64]]:
        """The first time of each unit, and each row's unit: a triple, or both directions of a symmetric one."""
        is_first = starts_run(rows.pair(), rows.relation, rows.is_reversed() & ~self.is_symmetric[rows.relation])
        return np.minimum.reduceat(_keys(rows), np.flatnonzero(is_first)), is_first.cumsum() - 1


def _keys(rows: Rows) -> Keys:
    assert rows.time is not None
    return _keys_of(rows.time)


def _keys_of(times: NDArray[np.float64]) -> Keys:
    bits = times.view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def time_of(key: int) -> float:
    """Infinite for the start of a split that is empty."""
    bits = np.uint64(key)
    return float(np.fmin((bits ^ _SIGN if bits >= _SIGN else ~bits).view(np.float64), np.inf))


def _count_in_bucket(scratch: Scratch, keys: Keys, bucket: int) -> NDArray[np.int64]:
    return arrays(scratch.load(MOMENTS, bucket), "key")[0].searchsorted(keys)


def _cuts_around(rank: int, count_before: Callable[[Keys], NDArray[np.int64]]) -> list[tuple[int, int]]:
    """Just before and just after the moment of the triple with that rank: the triples before each cut, and its key."""
    moment = 0
    for shift in range(64 - _BITS_PER_ROUND, -1, -_BITS_PER_ROUND):
        probes = np.uint64(moment) + (np.arange(2**_BITS_PER_ROUND, dtype=np.uint64) << np.uint64(shift))
        moment = int(probes[count_before(probes).searchsorted(rank, side="right") - 1])
    keys = [moment, moment + 1]
    return list(zip(count_before(np.array(keys, np.uint64)).tolist(), keys, strict=True))
