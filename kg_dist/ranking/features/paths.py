"""What the paths from a query's anchor say about candidates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.edges import Edges
from kg_dist.graph.keys import end_of, low_of
from kg_dist.graph.queries import Ids
from kg_dist.rules.kernels import (
    Features,
    Floats,
    cell_of,
    edge_range_of,
    kernel,
    key_at,
    leads_to,
    position_in,
)
from kg_dist.rules.table import RulesOfRelation
from kg_dist.rules.walks import ReachedEntities

PATH_FEATURES = (
    "confidence", "second confidence", "third confidence",
    "confidence at length 1", "confidence at length 2", "confidence at length 3", "confidence at length 4 or more",
    "confidence over all anchors", "rules", "noisy or", "confidence by paths", "confidence by weight",
    "repeated confidence", "direct links", "paths of length 2", "weight of length 2", "weight of longer paths",
)  # fmt: skip
_BY_LENGTH, _OVER_ALL, _RULES, _NOISY_OR, _BY_PATHS, _BY_WEIGHT, _REPEATED, _DIRECT, _PATHS, _WEIGHT = 3, *range(7, 16)


class Strengths(NamedTuple):
    """How the rules alone order the entities of a `ReachedEntities`."""

    values: Floats
    """[entities]: the highest confidence, with the next two breaking ties. 0 for a known answer, or without a rule."""
    best: Floats
    """[entities, 3]: those confidences."""
    rules: Ids
    """[bodies]: the position of each among the relation's bodies, or -1 if it is no rule."""


def strengths(
    edges: Edges, anchor: int, relation_id: int, reached: ReachedEntities, rules: RulesOfRelation, shortest_code: int
) -> Strengths:
    """shortest_code: bodies with a lower one are ignored."""
    count = len(reached.entities)
    found = Strengths(np.empty(count), np.zeros((count, 3)), np.full(len(reached.codes), -1))
    _strengths(edges, anchor, relation_id, reached, rules, shortest_code, found)
    return found


@kernel
def _strengths(
    edges: Edges,
    anchor: int,
    relation_id: int,
    reached: ReachedEntities,
    rules: RulesOfRelation,
    shortest: int,
    found: Strengths,
) -> None:
    best = found.best
    for body in range(1, len(reached.codes)):
        rule = position_in(rules.bodies, 0, len(rules.bodies), reached.codes[body])
        if rule >= 0 and rules.confidences[rule, 0] > 0 and reached.codes[body] >= shortest:
            found.rules[body] = rule
            for entry in range(reached.starts[body], reached.starts[body + 1]):
                slot, confidence = reached.slots[entry], rules.confidences[rule, 0] * reached.relative_weights[entry]
                for place in range(3):
                    best[slot, place], confidence = (
                        max(best[slot, place], confidence),
                        min(best[slot, place], confidence),
                    )
    for slot in range(len(best)):
        found.values[slot] = best[slot, 0] + 1e-4 * best[slot, 1] + 1e-8 * best[slot, 2]
    start, stop = edge_range_of(edges, anchor, relation_id)
    if stop - start <= len(best):
        for edge in range(start, stop):
            slot = reached.table[
                cell_of(reached.table, len(reached.table) - 1, reached.entities, end_of(key_at(edges, edge)))
            ]
            if slot >= 0:
                found.values[slot] = 0
    else:
        for slot in range(len(best)):
            if leads_to(edges, start, stop, reached.entities[slot]) >= 0:
                found.values[slot] = 0


@kernel
def propose(reached: ReachedEntities, values: Floats, allowed: NDArray[np.bool_], listed: Ids, proposals: Ids) -> None:
    """Fills `proposals` with the strongest entities that are not `listed`, and then with -1.

    allowed: [entities of the graph], or empty for all. Of equally strong entities, those reached first are taken.
    """
    for entity in listed:
        slot = reached.table[cell_of(reached.table, len(reached.table) - 1, reached.entities, entity)]
        if slot >= 0:
            values[slot] = -abs(values[slot])
    count = 0
    for slot in range(len(values)):
        lowest = values[proposals[count - 1]] if count == len(proposals) else 0.0
        if values[slot] > lowest and (not len(allowed) or allowed[reached.entities[slot]]):
            count = min(count + 1, len(proposals))
            at = count - 1
            while at and values[proposals[at - 1]] < values[slot]:
                proposals[at], at = proposals[at - 1], at - 1
            proposals[at] = slot
    for at in range(len(proposals)):
        proposals[at] = reached.entities[proposals[at]] if at < count else -1
    for slot in range(len(values)):
        values[slot] = abs(values[slot])


def add_path_features(
    reached: ReachedEntities,
    found: Strengths,
    rules: RulesOfRelation,
    shortest_code: int,
    candidates: Ids,
    features: Features,
) -> None:
    """candidates: [n], or -1 for none. features: [n, PATH_FEATURES and more], all 0 so far."""
    _path_features(reached, found, rules, shortest_code, candidates, np.full(len(reached.entities), -1), features)


@kernel
def _path_features(
    reached: ReachedEntities,
    found: Strengths,
    rules: RulesOfRelation,
    shortest: int,
    candidates: Ids,
    rows: Ids,
    features: Features,
) -> None:
    for row in range(len(candidates)):
        slot = reached.table[cell_of(reached.table, len(reached.table) - 1, reached.entities, candidates[row])]
        if slot >= 0:
            rows[slot] = row
            for place in range(3):
                features[row, place] = found.best[slot, place]
    base = len(rules.type_compatibilities) + 1
    for body in range(1, len(reached.codes)):
        code, rule, length = reached.codes[body], found.rules[body], 0
        if code < shortest:
            continue
        while code:
            code, length = code // base, length + 1
        for entry in range(reached.starts[body], reached.starts[body + 1]):
            row = rows[reached.slots[entry]]
            if row < 0:
                continue
            paths, weight, relative_weight = (
                reached.counts[entry],
                reached.weights[entry],
                reached.relative_weights[entry],
            )
            if length <= 2:
                features[row, _DIRECT if length == 1 else _PATHS] += paths * relative_weight
            if length >= 2:
                features[row, _WEIGHT + (length > 2)] += weight
            if rule >= 0:
                confidence, column = rules.confidences[rule, 0] * relative_weight, _BY_LENGTH + min(length, 4) - 1
                features[row, column] = max(features[row, column], confidence)
                features[row, _OVER_ALL] = max(features[row, _OVER_ALL], rules.confidences[rule, 1] * relative_weight)
                features[row, _RULES] += relative_weight
                features[row, _NOISY_OR] -= math.log1p(-confidence)
                features[row, _BY_PATHS] += confidence * math.log(paths)
                features[row, _BY_WEIGHT] += confidence * weight
                features[row, _REPEATED] = max(features[row, _REPEATED], confidence * min(paths, 5))


@kernel
def rank_by_rules(
    reached: ReachedEntities, values: Floats, allowed: NDArray[np.bool_], known: Ids, target: int, others: int
) -> float:
    """The target's filtered rank by its strength alone. All that no rule reaches tie.

    allowed: as for `propose`. known: entries of `KnownAnswers`, for the answers to leave out and the target.
    others: how many other candidates remain.
    """
    mask = len(reached.table) - 1
    slot = reached.table[cell_of(reached.table, mask, reached.entities, target)]
    own, higher, equal = values[slot] if slot >= 0 else 0.0, 0, 0
    for slot in range(len(values)):
        if values[slot] >= own and (not len(allowed) or allowed[reached.entities[slot]]):
            higher, equal = higher + (values[slot] > own), equal + (values[slot] == own)
    for entry in known:
        slot = reached.table[cell_of(reached.table, mask, reached.entities, low_of(entry))]
        if slot >= 0 and (not len(allowed) or allowed[reached.entities[slot]]):
            higher, equal = higher - (values[slot] > own), equal - (values[slot] == own)
    return 1 + higher + (equal if own else others - higher) / 2
