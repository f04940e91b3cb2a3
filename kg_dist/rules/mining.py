"""Finds the rules, by walking from a sample of anchors twice: to count each rule's support, and then its pairs.

Anchors are taken in rounds until the work that `limits.py` allows is done. Counts are whole numbers and the rounds do
not depend on the workers, so any number of them finds the same rules.

Where triples have weights, a pair counts by the relative weight of its best path, and towards a support by that of its
own triple too. Such counts are in small units, and so still whole numbers.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kg_dist.distributed.group import Group
from kg_dist.graph.edges import Edges
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import end_of, pair_key, relation_of
from kg_dist.graph.queries import Ids
from kg_dist.rules.bodies import code_base
from kg_dist.rules.kernels import (
    Features,
    cell_of,
    edge_range_end,
    kernel,
    key_at,
    leads_to,
    lower_bound,
    row_of,
)
from kg_dist.rules.limits import mining_limits
from kg_dist.rules.supports import estimate_supports
from kg_dist.rules.table import UNSEEN_PAIRS, Rules
from kg_dist.rules.threads import on_threads
from kg_dist.rules.walks import ReachedEntities, Walker

LEAST_SUPPORT = 2
MOST_ANCHORS = 100_000
_FEWEST_KEPT_PER_RELATION = 200
_BUDGET_FOR_EVERYTHING, _PILOT_ANCHORS = 2**21, 256
_MOST_UNSUMMED = 2**19
_FIRST_ROUND, _LARGEST_ROUND = 8, 4096
_RELATIONS_PER_ANCHOR = 64
_UNITS_PER_PAIR = 2**20


class _Tally(NamedTuple):
    supports: Ids
    """[2, n]: sorted keys, body * base + relation id, and their counts."""
    cooccurrences: Ids
    paths: int
    cut: int


def mine_rules(
    graph: GraphIndex, length: int, budget: int, group: Group, on_progress: Callable[[int, int], None]
) -> Rules:
    """Collective. on_progress: takes the steps done and the most there can be."""
    anchors, linked, has_loops = _choose_anchors(graph)
    limits = mining_limits(int(graph.edges.offsets[-1]) // 2, budget)
    most_paths: float = limits.sampled_paths
    if len(anchors) == linked and _can_walk_everything(graph, length, anchors, limits.exact_paths):
        budget, most_paths = max(budget, _BUDGET_FOR_EVERYTHING), math.inf
    total, rounds = _merged([]), []
    for these in _rounds(anchors):
        mine = these[group.rank :: group.size]
        tallies = on_threads(partial(_count_supports, graph, length, budget, mine), len(mine))
        total = _merged([total, *group.gather(_merged(tallies))])
        rounds.append(these)
        on_progress(sum(map(len, rounds)), 2 * len(anchors))
        if total.paths > most_paths or total.supports.shape[1] > limits.candidates:
            break

    keys, supports = total.supports.compress(total.supports[1] >= LEAST_SUPPORT * _unit(graph), axis=1)
    pairs, walked, done = np.zeros((2, len(keys)), np.int64), sum(map(len, rounds)), 0
    for these in rounds:
        mine = these[group.rank :: group.size]
        pairs += sum(on_threads(partial(_count_pairs, graph, length, budget, keys, mine), len(mine)))
        on_progress(walked + (done := done + len(these)), 2 * walked)
    pairs = sum(group.gather(pairs), np.zeros_like(pairs))

    bodies, relation_ids = np.divmod(keys, code_base(graph.inverses))
    kept = _most_confident(relation_ids, bodies, supports / (UNSEEN_PAIRS * _unit(graph) + pairs[0]), limits.rules)
    in_pairs = (supports[kept] / _unit(graph)).round().astype(np.int64)
    columns = relation_ids[kept], bodies[kept], supports[kept], in_pairs, pairs[0, kept], pairs[1, kept]
    rules = Rules(
        *columns, total.cooccurrences, has_loops, np.array([walked, total.cut, linked]), np.array([_unit(graph)])
    )
    if rules.are_exact:
        return rules
    estimates = estimate_supports(graph, rules, anchors[:walked], length, budget, limits.checked_triples, group)
    return replace(rules, whole_supports=estimates)


def _unit(graph: GraphIndex) -> int:
    return 1 if graph.relative_weights is None else _UNITS_PER_PAIR


def _choose_anchors(graph: GraphIndex) -> tuple[Ids, int, Ids]:
    """In an order that gives every relation id its turn, so that rare ones get rules too.

    Also returns the number of entities that have an edge, and which relation ids have loops.
    """
    turns = np.full(graph.entity_count, graph.entity_count)
    seen, has_loops = np.zeros((2, len(graph.inverses)), np.int64)
    _take_turns(graph.edges, turns, seen, has_loops)
    linked = int((turns < graph.entity_count).sum())
    return np.argsort(turns, kind="stable")[: min(linked, MOST_ANCHORS)], linked, has_loops


def _can_walk_everything(graph: GraphIndex, length: int, anchors: Ids, most_paths: int) -> bool:
    """Judged by the paths of a few anchors."""
    pilots, walker = anchors[:: -(-len(anchors) // _PILOT_ANCHORS)], Walker(graph, length, _BUDGET_FOR_EVERYTHING)
    total = 0
    for anchor in pilots.tolist():
        paths, is_whole = walker.walk(anchor)
        total += int(paths.starts[-1])
        if not is_whole or total * len(anchors) > most_paths * len(pilots):
            return False
    return True


def _rounds(anchors: Ids) -> Iterator[Ids]:
    first = 0
    while first < len(anchors):
        size = min(max(_FIRST_ROUND, first // 2), _LARGEST_ROUND)
        yield anchors[first : first + size]
        first += size


def _merged(tallies: list[_Tally]) -> _Tally:
    return _Tally(
        _summed(tally.supports for tally in tallies),
        _summed(tally.cooccurrences for tally in tallies),
        sum(tally.paths for tally in tallies),
        sum(tally.cut for tally in tallies),
    )


def _summed(counted: Iterable[Ids]) -> Ids:
    """Arrays [2, n] of keys and counts, as one with each key once."""
    keys, counts = np.concatenate([np.empty((2, 0), np.int64), *counted], axis=1)
    order = np.argsort(keys, kind="stable")
    keys[:], counts[:] = keys[order], counts[order]
    del order
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    return np.stack([keys[firsts], np.add.reduceat(counts, firsts)])


def _count_supports(graph: GraphIndex, length: int, budget: int, anchors: Ids, positions: range) -> _Tally:
    walker, counters = Walker(graph, length, budget), np.zeros_like(graph.inverses)
    found = np.empty((2, budget + len(counters)), np.int64)
    supports, cooccurrences, paths_walked, cut, unsummed = [], [], 0, 0, 0
    for anchor in anchors[positions].tolist():
        paths, is_whole = walker.walk(anchor)
        reached, row = walker.reached(paths), graph.row(anchor)
        units = graph.row_relative_weights(anchor) * _unit(graph)
        links = np.full(len(reached.entities), -1), np.empty_like(row)
        count, has_capacity = _supports(reached, row, units, *links, counters, found)
        supports.append(found[:, :count].copy())
        # Anchors repeat each other's rules, so summing on the way keeps memory near that of the distinct ones.
        if (unsummed := unsummed + count) > max(_MOST_UNSUMMED, supports[0].shape[1]):
            supports, unsummed = [_summed(supports)], 0
        own = np.unique(relation_of(row))
        given = own if len(own) <= _RELATIONS_PER_ANCHOR else np.roll(own, anchor)[:_RELATIONS_PER_ANCHOR]
        cooccurrences.append(pair_key(own[:, None], given).ravel())
        paths_walked, cut = paths_walked + int(paths.starts[-1]), cut + (not (is_whole and has_capacity))
    both = np.unique(np.concatenate([np.empty(0, np.int64), *cooccurrences]), return_counts=True)
    return _Tally(_summed(supports), np.stack(both), paths_walked, cut)


def _count_pairs(graph: GraphIndex, length: int, budget: int, keys: Ids, anchors: Ids, positions: range) -> Ids:
    """[2, rules]: the pairs reached from anchors that have an answer, and from all."""
    walker, pairs = Walker(graph, length, budget), np.zeros((2, len(keys)), np.int64)
    answered = np.zeros(len(graph.inverses), np.float32)
    for anchor in anchors[positions].tolist():
        relation_ids = relation_of(graph.row(anchor))
        np.maximum.at(answered, relation_ids, graph.row_relative_weights(anchor))
        _add_pairs(walker.reached(walker.walk(anchor)[0]), keys, answered, _unit(graph), pairs)
        answered[relation_ids] = 0
    return pairs


def _most_confident(relation_ids: Ids, bodies: Ids, confidences: np.ndarray, most: int) -> Ids:
    """The positions of the rules to keep, by relation id and then body. Relation ids take turns to keep their next."""
    order = np.lexsort([-confidences, relation_ids])
    places = np.arange(len(order)) - relation_ids[order].searchsorted(relation_ids[order])
    turns = int(np.bincount(places).cumsum().searchsorted(most, side="right"))
    kept = order[places < max(_FEWEST_KEPT_PER_RELATION, turns)]
    return kept[np.lexsort([bodies[kept], relation_ids[kept]])]


@kernel
def _take_turns(edges: Edges, turns: Ids, seen: Ids, has_loops: Ids) -> None:
    """An entity's turn is the fewest entities before it that have one of its relation ids."""
    for entity in range(len(turns)):
        start, stop = row_of(edges, entity)
        while start < stop:
            relation_id, end = relation_of(key_at(edges, start)), edge_range_end(edges, start, stop)
            turns[entity] = min(turns[entity], seen[relation_id])
            seen[relation_id] += 1
            has_loops[relation_id] |= leads_to(edges, start, end, entity) >= 0
            start = end


@kernel
def _supports(
    reached: ReachedEntities, row: Ids, units: Features, first_link: Ids, next_link: Ids, counters: Ids, found: Ids
) -> tuple[int, bool]:
    """Fills `found` with keys and their supports from this anchor. Returns how many, and whether that is all.

    units: what each edge of its row adds.
    """
    base, count = len(counters) + 1, 0
    for edge in range(len(row)):
        slot = reached.table[cell_of(reached.table, len(reached.table) - 1, reached.entities, end_of(row[edge]))]
        if slot >= 0:
            next_link[edge], first_link[slot] = first_link[slot], edge
    for body in range(1, len(reached.codes)):
        if count + len(counters) > found.shape[1]:
            return count, False
        first, code = count, reached.codes[body]
        for entry in range(reached.starts[body], reached.starts[body + 1]):
            edge = first_link[reached.slots[entry]]
            while edge >= 0:
                relation_id, added = relation_of(row[edge]), int(units[edge] * reached.relative_weights[entry])
                edge = next_link[edge]
                if added and code != relation_id + 1:  # A relation is no rule for itself.
                    if not counters[relation_id]:
                        found[0, count] = code * base + relation_id
                        count += 1
                    counters[relation_id] += added
        for at in range(first, count):
            relation_id = found[0, at] - code * base
            found[1, at], counters[relation_id] = counters[relation_id], 0
    return count, True


@kernel
def _add_pairs(reached: ReachedEntities, keys: Ids, answered: Features, unit: int, pairs: Ids) -> None:
    """answered: [relation ids], the relative weight of the anchor's heaviest answer, or 0 without one."""
    base = len(answered) + 1
    for body in range(1, len(reached.codes)):
        lowest, ends = reached.codes[body] * base, 0.0
        for entry in range(reached.starts[body], reached.starts[body + 1]):
            ends += unit * reached.relative_weights[entry]
        rule = lower_bound(keys, 0, len(keys), lowest)
        while rule < len(keys) and keys[rule] < lowest + base:
            pairs[0, rule] += math.ceil(ends * answered[keys[rule] - lowest])
            pairs[1, rule] += math.ceil(ends)
            rule += 1
