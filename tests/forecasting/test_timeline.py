"""The index of events and what is counted from it, against plain loops."""

import itertools
from collections import Counter

import numpy as np
import pytest

from kg_dist.forecasting.recency import TIME_INPUTS, Recency
from kg_dist.forecasting.rules_by_age import RulesByAge
from kg_dist.forecasting.timeline import AGES, Timeline, TimeScales
from kg_dist.graph.events import Events
from kg_dist.graph.queries import Queries

DRAWN = np.random.default_rng(0).integers([6, 2, 6, 30], size=(200, 4))
EVENTS = Events(DRAWN[:, :3], DRAWN[:, 3].astype(float))
DIRECTED = {(h, r, t, day) for h, r, t, day in DRAWN.tolist()} | {(t, r + 2, h, day) for h, r, t, day in DRAWN.tolist()}
SCALES = TimeScales(np.array([1.0, 4, 16]), np.array([1.0, 3, 4, 16, 24]), np.ones(1))
TIMELINE = Timeline.of(EVENTS, 2, SCALES.half_lives)


def bodies(anchor, now):
    """Each partner, with the rules that its latest events of each kind set off."""
    latest = {(r, b): day for a, r, b, day in sorted(DIRECTED, key=lambda row: row[3]) if a == anchor and day < now}
    return [(b, r * AGES + sum(now - day > limit for limit in SCALES.age_limits)) for (r, b), day in latest.items()]


def test_rules_are_counted_by_replaying_the_events_before_a_time():
    right, tried = Counter(), Counter()
    for anchor, relation_id, now in {(a, r, day) for a, r, _, day in DIRECTED if day < 20}:
        for partner, body in bodies(anchor, now):
            tried[relation_id, body] += 1
            right[relation_id, body] += (anchor, relation_id, partner, now) in DIRECTED
    rules = RulesByAge.counted(TIMELINE, SCALES.age_limits, 4, 20)
    keys = zip(np.repeat(range(4), np.diff(rules.offsets)), rules.bodies, strict=True)
    found = dict(zip(keys, zip(rules.right, rules.tried, strict=True), strict=True))
    assert found == {key: (count, tried[key]) for key, count in right.items() if count} and len(found) > 30


@pytest.mark.parametrize("now", [0, 7, 12.5, 31])
def test_the_features_count_only_what_came_before(now):
    rules = RulesByAge.counted(TIMELINE, SCALES.age_limits, 4, 20)
    recency, asked = Recency.of(TIMELINE, SCALES, rules), np.array(list(itertools.product(range(6), range(4), [0])))
    inputs = recency.inputs(Queries(*asked.T), np.full(len(asked), float(now)), np.tile(range(6), (len(asked), 1)))
    for (at, (anchor, relation_id, _)), answer in itertools.product(enumerate(asked.tolist()), range(6)):

        def faded(half_life, *wanted):
            fitting = (row for row in DIRECTED if all(w in (None, part) for w, part in zip(wanted, row, strict=False)))
            return sum(0.5 ** ((now - row[3]) / half_life) for row in fitting if row[3] < now)

        own = slice(*rules.offsets[relation_id : relation_id + 2])
        confidences = dict(zip(rules.bodies[own], rules.right[own] / (10 + rules.tried[own]), strict=True))
        expected = {
            "the triple's events: medium": faded(4, anchor, relation_id, answer),
            "the pair's events: long": faded(16, anchor, None, answer),
            "the reverse triple's events": faded(4, answer, relation_id, anchor),
            "recently an answer of the relation: short": faded(1, None, relation_id, answer),
            "recent events: long": faded(16, answer),
            "anchor's recent answers: medium": faded(4, anchor, relation_id),
            "rule by age: best": max(
                [0, *(confidences.get(body, 0) for b, body in bodies(anchor, now) if b == answer)]
            ),
        }
        found = {name: inputs[at, answer, TIME_INPUTS.index(name)].exp().item() - 3e-3 for name in expected}
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("unit", [1e-3, 1, 86_400e6])
def test_the_time_scales_follow_the_datas_unit(unit):
    plain, scaled = TimeScales.of(EVENTS), TimeScales.of(EVENTS._replace(times=EVENTS.times * unit))
    assert np.concatenate(scaled) == pytest.approx(np.concatenate(plain) * unit)
    assert np.concatenate(TimeScales.of(EVENTS.take(slice(1)))).min() > 0
