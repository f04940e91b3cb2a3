"""What the recent past says about a query's candidates, and which ones it proposes."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.forecasting.rules_by_age import MOST_REMEMBERED, RulesByAge, body_of
from kg_dist.forecasting.timeline import AGES, SCALES, Series, Timeline, TimeScales, query_key, range_before
from kg_dist.graph.events import Times
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import find
from kg_dist.rules.kernels import Features, cell_of, emptied, helper, kernel
from kg_dist.rules.threads import on_threads


def _by_scale(name: str) -> tuple[str, ...]:
    return tuple(f"{name}: {scale}" for scale in SCALES)


_GATHERED = (
    *_by_scale("the triple's events"), "the triple's events: all", "the triple's events: nearness of the last",
    *_by_scale("the pair's events"), "the pair's events: all", "the pair's events: nearness of the last",
    "the reverse triple's events", "rule by age: best", "rule by age: second", "rule by age: third",
    "rule by age: noisy or", "rule by age: with repeats", *_by_scale("partners' partners"), "partners' answers",
    "latest answers of the relation",
)  # fmt: skip
_TRIPLE, _PAIR, _REVERSE, _BEST_RULE, _NOISY_OR, _WITH_REPEATS, _OF_PARTNERS, _PARTNERS_ANSWERS, _LATEST = (
    0, 5, 10, 11, 14, 15, 16, 19, 20,
)  # fmt: skip
_COUNTED = (
    *_by_scale("recently an answer of the relation"), "recently an answer of the relation: nearness of the last",
    *_by_scale("recent events"), "recent events: nearness of the last",
    *_by_scale("anchor's recent answers"), "anchor's recent answers: nearness of the last",
    *_by_scale("anchor's recent events"), "anchor's recent events: nearness of the last",
)  # fmt: skip
_VALUES = (*_GATHERED, *_COUNTED)
_FIRST_COUNTED, _FLOOR = len(_GATHERED), 3e-3
_BESIDE_THE_BEST = [_TRIPLE + 2, _PAIR, _PAIR + 1, _PAIR + 2, _BEST_RULE, _NOISY_OR, _OF_PARTNERS + 2]
_CLOSEST, _OF_EACH_PARTNER, _OF_THE_RELATION = 12, 192, 256
_MOST_GATHERED = MOST_REMEMBERED + 2 * _CLOSEST * _OF_EACH_PARTNER + _OF_THE_RELATION

REPEATING = "repeating the past"
"""The baseline: by the triple's fading counts, then the pair's, then those of the relation's answers."""
_OF_REPEATING = {_TRIPLE + 1: 1, _TRIPLE + 2: 0.3, _PAIR + 1: 0.03, _PAIR + 2: 0.01, _FIRST_COUNTED + 2: 1e-6}
TIME_INPUTS = (REPEATING, *_VALUES, *(f"{_VALUES[at]}, below the best" for at in _BESIDE_THE_BEST))


class _Scratch(NamedTuple):
    """For one thread."""

    table: Ids
    entities: Ids
    sums: Features
    """[entities, _GATHERED]"""
    priorities: NDArray[np.float32]
    closest: Ids
    confidences: NDArray[np.float32]
    """[bodies], of the query's relation id."""


class Recency(NamedTuple):
    """A retriever and a feature group."""

    timeline: Timeline
    age_limits: Times
    rules: RulesByAge
    confidences: NDArray[np.float64]

    @classmethod
    def of(cls, timeline: Timeline, scales: TimeScales, rules: RulesByAge) -> "Recency":
        return cls(timeline, scales.age_limits, rules, rules.confidences())

    def candidates(self, queries: Queries, times: Times, k: int) -> Ids:
        """[queries, k], with -1 for none: past partners, then their partners, then the relation's latest answers."""
        self._each(_propose, queries, times, found := np.full((len(times), k), -1))
        return found

    def inputs(self, queries: Queries, times: Times, candidates: Ids) -> Tensor:
        """candidates: [queries, n], with -1 for none. Returns [queries, n, TIME_INPUTS]."""
        values = torch.zeros(*candidates.shape, len(_VALUES))
        self._each(_describe, queries, times, np.ascontiguousarray(candidates), values.numpy())
        repeating = values[..., [*_OF_REPEATING]] @ torch.tensor([*_OF_REPEATING.values()]) + 1e-12
        compared = values.add_(_FLOOR).log_()[..., _BESIDE_THE_BEST]
        return torch.cat([repeating.log()[..., None], values, compared - compared.amax(dim=1, keepdim=True)], dim=-1)

    def strongest_rule(self, anchor: int, relation_id: int, answer: int, time: float) -> tuple[int, ...] | None:
        """The relation id and the age of the past event that it rests on, and how often it was right and was tried."""
        past, rules = self.timeline.by_anchor, self.rules
        events = past.between(np.array([anchor]), np.array(-np.inf), np.array(time))[1][-MOST_REMEMBERED:]
        events = events[(past.answers[events] == answer) & (self.timeline.next_times[events] >= time)]
        bodies = past.relation_ids[events] * AGES + self.age_limits.searchsorted(time - past.times[events])
        places, is_rule = find(rules.bodies[rules.offsets[relation_id] : rules.offsets[relation_id + 1]], bodies)
        if not len(found := rules.offsets[relation_id] + places[is_rule]):
            return None
        best = found[self.confidences[found].argmax()]
        return *divmod(int(rules.bodies[best]), AGES), int(rules.right[best]), int(rules.tried[best])

    def _each(self, work: object, queries: Queries, times: Times, *arrays: NDArray) -> None:
        given = np.array(queries.anchors), np.array(queries.relation_ids), np.array(times)
        on_threads(lambda some: work(self, self._scratch(), *given, some.start, some.step, *arrays), len(times))  # type: ignore[operator]

    def _scratch(self) -> _Scratch:
        sums = np.empty((_MOST_GATHERED, len(_GATHERED)), np.float32)
        entities, priorities = np.empty(_MOST_GATHERED, np.int64), np.empty(_MOST_GATHERED, np.float32)
        confidences = np.zeros((len(self.rules.offsets) - 1) * AGES, np.float32)
        return _Scratch(
            np.empty(2 ** (2 * _MOST_GATHERED).bit_length(), np.int64),
            entities,
            sums,
            priorities,
            np.empty(_CLOSEST, np.int64),
            confidences,
        )


@helper
def _slot_of(scratch: _Scratch, entity: int, count: int) -> tuple[int, int]:
    """Its row of the sums, and how many rows are then in use."""
    cell = cell_of(scratch.table, len(scratch.table) - 1, scratch.entities, entity)
    if scratch.table[cell] < 0:
        scratch.table[cell], scratch.entities[count] = count, entity
        for column in range(scratch.sums.shape[1]):
            scratch.sums[count, column] = 0
        count += 1
    return scratch.table[cell], count


@helper
def _note_event(sums: Features, slot: int, first: int, age: float, half_lives: Times) -> None:
    for scale in range(len(SCALES)):
        sums[slot, first + scale] += math.exp2(-age / half_lives[scale])
    sums[slot, first + 3] += 1
    sums[slot, first + 4] = max(sums[slot, first + 4], half_lives[0] / (half_lives[0] + age))


@helper
def _best_slots(priorities: NDArray[np.float32], count: int, found: Ids, first: int, stop: int) -> int:
    """Writes those of the highest positive priorities into that range, best first. Returns where they end."""
    end = first
    for slot in range(count if stop > first else 0):
        if priorities[slot] > (priorities[found[end - 1]] if end == stop else 0):
            end = min(end + 1, stop)
            at = end - 1
            while at > first and priorities[found[at - 1]] < priorities[slot]:
                found[at], at = found[at - 1], at - 1
            found[at] = slot
    return end


@kernel
def _gather_own(recency: Recency, scratch: _Scratch, anchor: int, relation_id: int, time: float) -> int:
    """From the anchor's events. Returns how many partners it has."""
    rules, past, half_lives, sums = recency.rules, recency.timeline.by_anchor, recency.timeline.half_lives, scratch.sums
    for rule in range(rules.offsets[relation_id], rules.offsets[relation_id + 1]):
        scratch.confidences[rules.bodies[rule]] = recency.confidences[rule]
    (start, stop), count = range_before(past, anchor, time), 0
    for event in range(stop - 1, max(start, stop - MOST_REMEMBERED) - 1, -1):
        (slot, count), age = _slot_of(scratch, past.answers[event], count), time - past.times[event]
        _note_event(sums, slot, _PAIR, age, half_lives)
        if past.relation_ids[event] == relation_id:
            _note_event(sums, slot, _TRIPLE, age, half_lives)
        elif past.relation_ids[event] == _inverse(rules, relation_id):
            sums[slot, _REVERSE] += math.exp2(-age / half_lives[1])
        confidence = scratch.confidences[body_of(past, event, time, recency.age_limits)]
        sums[slot, _WITH_REPEATS] += confidence
        if recency.timeline.next_times[event] >= time:
            sums[slot, _NOISY_OR] -= math.log1p(-confidence)
            for place in range(_BEST_RULE, _NOISY_OR):
                sums[slot, place], confidence = max(sums[slot, place], confidence), min(sums[slot, place], confidence)
    for rule in range(rules.offsets[relation_id], rules.offsets[relation_id + 1]):
        scratch.confidences[rules.bodies[rule]] = 0
    return count


@helper
def _inverse(rules: RulesByAge, relation_id: int) -> int:
    count = len(rules.offsets) - 1
    return (relation_id + count // 2) % count


@kernel
def _gather(recency: Recency, scratch: _Scratch, anchor: int, relation_id: int, time: float) -> int:
    """Fills the sums, and returns for how many entities."""
    emptied(scratch.table, _MOST_GATHERED)
    past, asked, latest, _, half_lives = recency.timeline
    count, sums, total = _gather_own(recency, scratch, anchor, relation_id, time), scratch.sums, 1e-9
    for slot in range(count):
        scratch.priorities[slot] = sums[slot, _PAIR + 1] + sums[slot, _PAIR + 2] + 1e-3 * sums[slot, _PAIR + 3]
        total += scratch.priorities[slot]
    for at in range(_best_slots(scratch.priorities, count, scratch.closest, 0, _CLOSEST)):
        partner, share = scratch.entities[scratch.closest[at]], scratch.priorities[scratch.closest[at]] / total
        start, stop = range_before(past, partner, time)
        # A busy partner says less about each of its own.
        share /= math.sqrt(1 + past.counts[stop - 1, 1])
        for event in range(stop - 1, max(start, stop - _OF_EACH_PARTNER) - 1, -1):
            slot, count = _slot_of(scratch, past.answers[event], count)
            for scale in range(len(SCALES)):
                sums[slot, _OF_PARTNERS + scale] += share * math.exp2((past.times[event] - time) / half_lives[scale])
        start, stop = range_before(asked, query_key(partner, relation_id), time)
        for event in range(stop - 1, max(start, stop - _OF_EACH_PARTNER) - 1, -1):
            slot, count = _slot_of(scratch, asked.answers[event], count)
            sums[slot, _PARTNERS_ANSWERS] += share * math.exp2((asked.times[event] - time) / half_lives[2])
    start, stop = range_before(latest, relation_id, time)
    for event in range(stop - 1, max(start, stop - _OF_THE_RELATION) - 1, -1):
        slot, count = _slot_of(scratch, latest.answers[event], count)
        sums[slot, _LATEST] += 1 / _OF_THE_RELATION
    return count


@kernel
def _propose(
    recency: Recency,
    scratch: _Scratch,
    anchors: Ids,
    relation_ids: Ids,
    times: Times,
    first: int,
    step: int,
    found: Ids,
) -> None:
    sums, priorities, k = scratch.sums, scratch.priorities, found.shape[1]
    for query in range(first, len(times), step):
        count, row, end = _gather(recency, scratch, anchors[query], relation_ids[query], times[query]), found[query], 0
        for kind, stop in enumerate((k * 5 // 8, k * 7 // 8, k)):
            for slot in range(count):
                own = sums[slot, _NOISY_OR] + sums[slot, _TRIPLE + 2] + 0.02 * sums[slot, _PAIR + 2]
                further = sums[slot, _OF_PARTNERS + 1] + sums[slot, _OF_PARTNERS + 2] + sums[slot, _PARTNERS_ANSWERS]
                priorities[slot] = own + 1e-6 * sums[slot, _PAIR + 3] if kind == 0 else further + own
                priorities[slot] = sums[slot, _LATEST] if kind == 2 else priorities[slot]
            for at in range(end):
                priorities[row[at]] = 0
            end = _best_slots(priorities, count, row, end, stop)
        for at in range(end):
            row[at] = scratch.entities[row[at]]


@helper
def _note_counts(series: Series, key: int, time: float, half_lives: Times, row: Features, first: int) -> None:
    start, stop = range_before(series, key, time)
    if start < stop:
        age = time - series.times[stop - 1]
        for scale in range(len(SCALES)):
            row[first + scale] = series.counts[stop - 1, scale] * math.exp2(-age / half_lives[scale])
        row[first + 3] = half_lives[0] / (half_lives[0] + age)


@kernel
def _describe(
    recency: Recency,
    scratch: _Scratch,
    anchors: Ids,
    relation_ids: Ids,
    times: Times,
    first: int,
    step: int,
    candidates: Ids,
    found: Features,
) -> None:
    past, asked, _, _, half_lives = recency.timeline
    for query in range(first, len(times), step):
        anchor, relation_id, time = anchors[query], relation_ids[query], times[query]
        _gather(recency, scratch, anchor, relation_id, time)
        for at in range(candidates.shape[1]):
            candidate, row = candidates[query, at], found[query, at]
            if candidate < 0:
                continue
            slot = scratch.table[cell_of(scratch.table, len(scratch.table) - 1, scratch.entities, candidate)]
            for column in range(_FIRST_COUNTED * (slot >= 0)):
                row[column] = scratch.sums[slot, column]
            as_answer = query_key(candidate, _inverse(recency.rules, relation_id))
            _note_counts(asked, as_answer, time, half_lives, row, _FIRST_COUNTED)
            _note_counts(past, candidate, time, half_lives, row, _FIRST_COUNTED + 4)
            _note_counts(asked, query_key(anchor, relation_id), time, half_lives, row, _FIRST_COUNTED + 8)
            _note_counts(past, anchor, time, half_lives, row, _FIRST_COUNTED + 12)
