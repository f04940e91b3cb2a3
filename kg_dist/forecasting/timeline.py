"""The index of events. Whatever is asked of it at a time sees only what came before that time."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.events import Events, Times
from kg_dist.graph.keys import first_key, low_of, pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import all_within, sorted_distinct
from kg_dist.rules.kernels import helper, kernel, lower_bound

SCALES = ("short", "medium", "long")
_QUANTILES, _LEAST_RATIO = (0.15, 0.55, 0.9), 3
_AGE_STEPS = ((0, 1), (0, 3), (1, 1), (1, 4), (2, 1.5))
"""Where an age ends: which half-life, and its factor."""
AGES = len(_AGE_STEPS) + 1


class TimeScales(NamedTuple):
    """One graph counts in seconds and another in years, so these come from the data."""

    half_lives: Times
    """[SCALES]"""
    age_limits: Times
    """[AGES - 1], rising. Each belongs to the age before it."""
    step: Times
    """[1]: the usual gap between two moments."""

    @classmethod
    def of(cls, events: Events) -> Self:
        """From how long a pair waits for its next event, or where none repeats, an entity."""
        heads, _, tails = events.triples.T
        pairs, steps = pair_key(np.minimum(heads, tails), np.maximum(heads, tails)), np.diff(np.unique(events.times))
        waits = [
            _gaps(pairs, events.times),
            _gaps(np.append(heads, tails), np.tile(events.times, 2)),
            steps,
            np.ones(1),
        ]
        half_lives = np.quantile(next(each for each in waits if len(each)), _QUANTILES, method="lower")
        for at in range(1, len(SCALES)):
            half_lives[at] = max(half_lives[at], _LEAST_RATIO * half_lives[at - 1])
        limits = np.sort([half_lives[scale] * factor for scale, factor in _AGE_STEPS])
        return cls(half_lives, limits, np.quantile(steps if len(steps) else [1.0], [0.5], method="lower"))


def _gaps(keys: Ids, times: Times) -> Times:
    order = np.lexsort([times, keys])
    gaps = np.diff(times[order])[np.diff(keys[order]) == 0]
    return gaps[gaps > 0]


class Series(NamedTuple):
    """Both directions of every event, by some key and then by time."""

    keys: Ids
    times: Times
    relation_ids: Ids
    answers: Ids
    counts: NDArray[np.float32]
    """[events, SCALES]: of its key's events up to each, which fade with those half-lives."""

    @classmethod
    def by(cls, keys: Ids, queries: Queries, times: Times, half_lives: Times) -> tuple[Self, Ids]:
        """Also returns the order."""
        order = np.lexsort([times, keys])
        columns = (column[order] for column in (keys, times, *queries[1:]))
        _count(found := cls._make([*columns, np.ones((len(order), len(SCALES)), np.float32)]), half_lives)
        return found, order

    def between(self, keys: Ids, starts: Times, stops: Times) -> tuple[Ids, Ids]:
        """Each key's events from its start on and before its stop: the key's position, and the event's."""
        bounds = np.empty((2, len(keys)), np.int64)
        for found, times in zip(bounds, (starts, stops), strict=True):
            _places(self, np.ascontiguousarray(keys), np.array(np.broadcast_to(times, len(keys)), np.float64), found)
        return all_within(*bounds)


class Timeline(NamedTuple):
    by_anchor: Series
    by_query: Series
    """Its keys are those of `Queries.keys`."""
    by_relation: Series
    next_times: Times
    """When each event of `by_anchor` occurs again, or infinity."""
    half_lives: Times

    @classmethod
    def of(cls, events: Events, relation_count: int, half_lives: Times | None) -> Self:
        """half_lives: None where nothing is to be counted."""
        half_lives = np.ones(len(SCALES)) if half_lives is None else half_lives
        queries, times = events.both_sides(relation_count)
        order = np.lexsort([times, queries.answers, queries.keys()])
        is_other = np.ones(len(order), bool)
        is_other[1:] = (np.diff(queries.keys()[order]) != 0) | (np.diff(queries.answers[order]) != 0)
        is_distinct = is_other | (np.diff(times[order], prepend=np.nan) != 0)
        queries, times, is_other = queries.take(order[is_distinct]), times[order[is_distinct]], is_other[is_distinct]
        next_times = np.where(np.roll(is_other, -1), np.inf, np.roll(times, -1))
        (by_anchor, order), (by_query, _), (by_relation, _) = (
            Series.by(keys, queries, times, half_lives)
            for keys in (queries.anchors, queries.keys(), queries.relation_ids)
        )
        return cls(by_anchor, by_query, by_relation, next_times[order], half_lives)

    def answers(self, queries: Queries, starts: Times, stops: Times) -> KnownAnswers:
        """Of each query, from its start on and before its stop."""
        asking, places = self.by_query.between(queries.keys(), starts, stops)
        entries = sorted_distinct(pair_key(asking, self.by_query.answers[places]))
        return KnownAnswers(entries, np.arange(len(queries.anchors)))

    def answers_at(self, queries: Queries, times: Times) -> KnownAnswers:
        return self.answers(queries, times, np.nextafter(times, np.inf))

    def latest_times(self, queries: Queries, times: Times) -> Times:
        """When each last had its answer before its time, or NaN."""
        _fill_latest(self, *map(np.array, queries), np.array(times), found := np.full(len(times), np.nan))
        return found

    def activity(self, time: float) -> tuple[Queries, NDArray[np.float64]]:
        """The queries that had an answer before that time, and their counts by the long half-life."""
        series = self.by_query
        is_before = series.times < time
        lasts = np.flatnonzero(is_before & ~np.append(is_before[1:] & (np.diff(series.keys) == 0), False))
        anchors, counts = low_of(series.keys[lasts]), series.counts[lasts, -1]
        fading = np.exp2((series.times[lasts] - time) / self.half_lives[-1])
        return Queries(anchors, series.relation_ids[lasts], anchors), counts * fading


@helper
def range_before(series: Series, key: int, time: float) -> tuple[int, int]:
    """Of that key's events before that time."""
    start = lower_bound(series.keys, 0, len(series.keys), key)
    stop = lower_bound(series.keys, start, len(series.keys), key + 1)
    return start, lower_bound(series.times, start, stop, time)


@helper
def query_key(anchor: int, relation_id: int) -> int:
    return first_key(relation_id) + anchor


@kernel
def _count(series: Series, half_lives: Times) -> None:
    for at in range(1, len(series.keys)):
        if series.keys[at] == series.keys[at - 1]:
            for scale in range(len(half_lives)):
                fading = np.exp2((series.times[at - 1] - series.times[at]) / half_lives[scale])
                series.counts[at, scale] += series.counts[at - 1, scale] * fading


@kernel
def _places(series: Series, keys: Ids, times: Times, found: Ids) -> None:
    for at in range(len(keys)):
        found[at] = range_before(series, keys[at], times[at])[1]


@kernel
def _fill_latest(timeline: Timeline, anchors: Ids, relation_ids: Ids, answers: Ids, times: Times, found: Times) -> None:
    series = timeline.by_query
    for at in range(len(anchors)):
        start, stop = range_before(series, query_key(anchors[at], relation_ids[at]), times[at])
        for event in range(stop - 1, start - 1, -1):
            if series.answers[event] == answers[at]:
                found[at] = series.times[event]
                break
