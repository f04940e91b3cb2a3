"""The paths that support a triple: those from its head to its tail whose body is a rule of its relation."""

from typing import NamedTuple

import numpy as np

from kg_dist.graph.keys import end_of, is_mirrored, relation_of
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import find
from kg_dist.rules.applied import AppliedRules
from kg_dist.rules.bodies import code_base, steps_of, walked_backwards, with_prefixes
from kg_dist.rules.walks import Paths, Walker


class Step(NamedTuple):
    relation: int
    is_backwards: bool
    """Whether the fact, as it is stored, points against the path."""


class Reason(NamedTuple):
    rule: int
    """Its position among the rules."""
    entities: tuple[int, ...]
    """From the head to the tail."""
    steps: tuple[Step, ...]
    relative_weight: float = 1.0
    """Less than 1 if it passes triples that weigh less than the mean."""

    def facts(self) -> list[tuple[int, int, int]]:
        pairs = zip(self.entities, self.steps, self.entities[1:], strict=False)
        return [
            (end, step.relation, start) if step.is_backwards else (start, step.relation, end)
            for start, step, end in pairs
        ]


def body_of(applied: AppliedRules, rule: int) -> list[Step]:
    count = len(applied.graph.inverses) // 2
    relation_ids = steps_of(int(applied.rules.bodies[rule]), code_base(applied.graph.inverses))
    return [Step(relation_id % count, relation_id >= count) for relation_id in relation_ids]


def find_reasons(applied: AppliedRules, walker: Walker, head: int, relation: int, tail: int, k: int) -> list[Reason]:
    """The best `k`, by their rule's confidence times their relative weight, then the shorter, then by fewer hubs.

    No path returns to an entity, and a relation is no rule for itself, so none of them uses the triple.
    """
    rules, inverses = applied.rules, applied.graph.inverses
    span = rules.span(relation)
    paths, is_whole = walker.walk(head, rules.of_relation(relation, inverses).bodies, 0, tail)
    found = _best(applied, span, paths, paths.codes, tail, k, from_tail=False)
    if not is_whole:
        # The budget may have run out at a hub, which the tail need not be.
        bodies = with_prefixes(walked_backwards(rules.bodies[span], inverses), code_base(inverses))
        paths, _ = walker.walk(tail, bodies, 0, head)
        found += _best(applied, span, paths, walked_backwards(paths.codes, inverses), head, k, from_tail=True)
    distinct = {reason[:3]: reason for reason in found}.values()
    return sorted(distinct, key=lambda each: (-rules.confidences(each.rule) * each.relative_weight, len(each.steps)))[
        :k
    ]


def _best(
    applied: AppliedRules, span: slice, paths: Paths, bodies: Ids, end: int, k: int, from_tail: bool
) -> list[Reason]:
    """bodies: of the paths, as read from the head."""
    arrived, body_places = paths.arriving_at(end)
    codes = bodies[body_places]
    places, is_rule = find(applied.rules.bodies[span], codes)
    is_rule &= codes >= applied.shortest_code
    arrived, codes, rules = arrived[is_rule], codes[is_rule], span.start + places[is_rule]
    order = np.lexsort(
        [-paths.weights[arrived], codes, -applied.rules.confidences(rules) * paths.relative_weights[arrived]]
    )[:k]
    return [_traced(applied, paths, int(arrived[at]), int(rules[at]), from_tail) for at in order]


def _traced(applied: AppliedRules, paths: Paths, path: int, rule: int, from_tail: bool) -> Reason:
    keys, count, relative_weight = [], len(applied.graph.inverses) // 2, float(paths.relative_weights[path])
    while path >= 0:
        keys.append(int(paths.keys[path]))
        path = paths.parents[path]
    entities = [end_of(key) for key in keys]
    steps = [
        Step(relation_of(key) % count, (relation_of(key) >= count or is_mirrored(key)) != from_tail)
        for key in keys[:-1]
    ]
    direction = 1 if from_tail else -1
    return Reason(rule, tuple(entities[::direction]), tuple(steps[::direction]), relative_weight)
