"""Rules by age: how often an event follows another between the same two entities, by how long ago that last occurred.

A rule's body is the earlier event's relation id times `AGES`, plus its age. It is tried whenever its anchor has an
event of the concluded relation id, and is right if that event has the same answer.
"""

from typing import NamedTuple, Self

import numpy as np

from kg_dist.forecasting.timeline import AGES, Series, Timeline, range_before
from kg_dist.graph.events import Times
from kg_dist.graph.keys import low_of
from kg_dist.graph.queries import Ids
from kg_dist.rules.kernels import Floats, helper, kernel, position_in

MOST_REMEMBERED = 2048
"""Of an anchor's events, the latest."""
_MOST_REPLAYED, _UNSEEN_CASES = 400_000, 10


class RulesByAge(NamedTuple):
    offsets: Ids
    """[relation ids + 1]: where the rules that conclude each begin."""
    bodies: Ids
    right: Ids
    tried: Ids

    @classmethod
    def counted(cls, timeline: Timeline, age_limits: Times, relation_id_count: int, stop: float) -> Self:
        """By replaying the latest events before that time."""
        series = timeline.by_query
        is_first = (np.diff(series.keys, prepend=-1) != 0) | (np.diff(series.times, prepend=np.nan) != 0)
        firsts = np.flatnonzero(is_first)
        ranges = np.column_stack([firsts, np.append(firsts[1:], len(is_first))])[series.times[firsts] < stop]
        ranges = ranges[np.sort(np.argsort(-series.times[ranges[:, 0]], kind="stable")[:_MOST_REPLAYED])]
        bounds, found = series.relation_ids[ranges[:, 0]].searchsorted(np.arange(1, relation_id_count)), []
        for own in np.split(ranges, bounds):
            _replay(timeline, own, age_limits, counts := np.zeros((2, relation_id_count * AGES), np.int64))
            found.append(np.vstack([bodies := np.flatnonzero(counts[0]), counts[:, bodies]]))
        return cls(np.cumsum([0, *(each.shape[1] for each in found)]), *map(np.array, np.hstack(found)))

    def confidences(self) -> Floats:
        return self.right / (_UNSEEN_CASES + self.tried)


@helper
def body_of(series: Series, event: int, time: float, age_limits: Times) -> int:
    age = 0
    while age < len(age_limits) and time - series.times[event] > age_limits[age]:
        age += 1
    return series.relation_ids[event] * AGES + age


@kernel
def _replay(timeline: Timeline, ranges: Ids, age_limits: Times, counts: Ids) -> None:
    """ranges: [queries, 2], each one's events in `by_query`, whose answers rise. counts: [2, bodies]."""
    asked, past = timeline.by_query, timeline.by_anchor
    for query in range(len(ranges)):
        first, last, time = ranges[query, 0], ranges[query, 1], asked.times[ranges[query, 0]]
        start, stop = range_before(past, low_of(asked.keys[first]), time)
        for event in range(max(start, stop - MOST_REMEMBERED), stop):
            if timeline.next_times[event] >= time:
                body = body_of(past, event, time, age_limits)
                counts[0, body] += position_in(asked.answers, first, last, past.answers[event]) >= 0
                counts[1, body] += 1
