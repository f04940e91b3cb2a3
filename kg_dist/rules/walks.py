"""The paths from one entity, within a budget, and the entities that each body reaches.

A path never visits an entity twice. Its weight is the probability that a random walk along its body takes it: the
product of 1 / (the entity's edges under that relation id) over its steps. Paths are extended a step at a time. When the
paths of some length would exceed the budget, the heaviest are kept, so it is the paths through hubs that go.

Where triples have weights, a path's relative weight is the product of its edges'. It scales its weight afterwards.
"""

from typing import NamedTuple

import numpy as np

from kg_dist.graph.edges import Edges
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import edge_key, end_of, relation_of, unmirrored
from kg_dist.graph.queries import Ids
from kg_dist.rules.bodies import code_base
from kg_dist.rules.kernels import (
    Features,
    Floats,
    cell_of,
    edge_range_end,
    emptied,
    helper,
    kernel,
    key_at,
    leads_to,
    lower_bound,
    new_table,
    position_in,
    row_of,
)

_NO_BODIES = np.empty(0, np.int64)
_WEIGHT_CLASSES = 64


class Paths(NamedTuple):
    """Path 0 is the anchor alone. Those that share a body stand together, and shorter bodies come first."""

    keys: Ids
    """[paths]: the key of the last edge."""
    parents: Ids
    """[paths]: the path without that edge."""
    weights: Floats
    codes: Ids
    """[bodies]"""
    starts: Ids
    """[bodies + 1]: each body's first path."""
    relative_weights: Floats
    """[paths]"""

    def arriving_at(self, end: int) -> tuple[Ids, Ids]:
        """The paths that end at that entity, and the position of each one's body."""
        arrived = 1 + np.flatnonzero(end_of(self.keys[1 : self.starts[-1]]) == end)
        return arrived, self.starts.searchsorted(arrived, side="right") - 1


class ReachedEntities(NamedTuple):
    """An entry for each pair of a body and an entity that it reaches."""

    codes: Ids
    """[bodies]"""
    starts: Ids
    """[bodies + 1]: each body's first entry."""
    slots: Ids
    """[entries]: the entity's position in `entities`."""
    counts: Ids
    """[entries]: of the paths."""
    weights: Floats
    """[entries]: their sum."""
    entities: Ids
    table: Ids
    """The hash table of `entities`."""
    relative_weights: Floats
    """[entries]: the largest of the paths'."""


class Walker:
    """For one thread. What a method returns is good until its next call."""

    def __init__(self, graph: GraphIndex, length: int, budget: int) -> None:
        """budget: the most paths of each length."""
        self.graph, self.length, self._base = graph, length, code_base(graph.inverses)
        size = length * budget + 2
        self._paths = Paths(_ids(size), _ids(size), np.empty(size), _ids(size), _ids(size), np.empty(size))
        self._edge_ranges, self._by_relation = np.empty((6, budget + 1), np.int64), np.full((2, self._base), -1)
        self._totals = _ids(_WEIGHT_CLASSES)
        most = min(size, graph.entity_count)
        self._reached = ReachedEntities(
            _NO_BODIES, _ids(size), _ids(size), _ids(size), np.empty(size), _ids(most), new_table(most), np.empty(size)
        )
        self._latest = _ids(most)

    def walk(
        self, anchor: int, bodies: Ids = _NO_BODIES, free_length: int | None = None, target: int = -1
    ) -> tuple[Paths, bool]:
        """Also returns whether the budget left nothing out.

        bodies: sorted and with their prefixes. Only these are followed further than `free_length`, if that is given.
        target: an entity at which paths stop, and at which those of the full length must end.
        """
        limits = self.length, self.length if free_length is None else free_length, target
        buffers = self._paths, self._edge_ranges, self._by_relation, self._totals
        count, is_whole = _walk(self.graph.edges, anchor, bodies, *limits, *buffers)
        keys, parents, weights, codes, starts, relative_weights = self._paths
        if self.graph.relative_weights is None:
            relative_weights[: starts[count]] = 1
        else:
            _scale_by_relative_weights(self.graph.edges, self.graph.relative_weights, self._paths, starts[count])
        return Paths(keys, parents, weights, codes[:count], starts[: count + 1], relative_weights), is_whole

    def reached(self, paths: Paths) -> ReachedEntities:
        found = self._reached
        count, mask = _group_by_end(paths, found, self._latest)
        starts, table = found.starts[: len(paths.starts)], found.table[: mask + 1]
        return found._replace(codes=paths.codes, starts=starts, entities=found.entities[:count], table=table)


def _ids(size: int) -> Ids:
    return np.empty(size, np.int64)


@helper
def _weight_class(weight: float) -> int:
    """0 for 1, and one more for each halving: it is read off the exponent's bits."""
    return min(1023 - int(np.float64(weight).view(np.int64) >> 52), _WEIGHT_CLASSES - 1)


@kernel
def _ration(classes: Ids, costs: Ids, count: int, budget: int, totals: Ids) -> bool:
    """Lowers the costs to fit the budget, which goes to the lowest classes first. Returns whether it sufficed."""
    for weight_class in range(len(totals)):
        totals[weight_class] = 0
    for at in range(count):
        totals[classes[at]] += costs[at]
    last = 0
    while last < len(totals) and totals[last] <= budget:
        budget -= totals[last]
        last += 1
    if last == len(totals):
        return True
    for at in range(count):
        if classes[at] == last:
            costs[at] = min(costs[at], budget)
            budget -= costs[at]
        elif classes[at] > last:
            costs[at] = 0
    return False


@helper
def _extend(edges: Edges, first: int, stop: int, paths: Paths, parent: int, weight: float, count: int) -> int:
    """Appends the parent's paths over those edges, but none that returns to an entity. Returns the new count."""
    # A bit for each entity on the path clears most ends without a look at them.
    visited, path = 0, parent
    while path >= 0:
        visited, path = visited | 1 << (end_of(paths.keys[path]) & 63), paths.parents[path]
    for edge in range(first, stop):
        key = key_at(edges, edge)
        path = parent if visited >> (end_of(key) & 63) & 1 else -1
        while path >= 0 and end_of(paths.keys[path]) != end_of(key):
            path = paths.parents[path]
        if path < 0:
            paths.keys[count], paths.parents[count], paths.weights[count] = key, parent, weight
            count += 1
    return count


@kernel
def _walk(
    edges: Edges,
    anchor: int,
    bodies: Ids,
    length: int,
    free_length: int,
    target: int,
    paths: Paths,
    edge_ranges: Ids,
    by_relation: Ids,
    totals: Ids,
) -> tuple[int, bool]:
    """Returns the number of bodies, and whether the budget sufficed."""
    classes, allowances, taken = edge_ranges[0], edge_ranges[1], edge_ranges[2]
    range_paths, range_starts, range_sizes = edge_ranges[3], edge_ranges[4], edge_ranges[5]
    budget, base, is_whole = edge_ranges.shape[1] - 1, by_relation.shape[1], True
    paths.keys[0], paths.parents[0], paths.weights[0] = edge_key(0, anchor, False), -1, 1.0
    paths.codes[0], paths.starts[0], paths.starts[1] = 0, 0, 1
    first_body, body_count = 0, 1
    for depth in range(1, length + 1):
        is_free, first_path, level_end = depth <= free_length, paths.starts[first_body], body_count

        # Looking at an entity's edge ranges is work too, so it has a budget of its own.
        for body in range(first_body, level_end):
            child = lower_bound(bodies, 0, len(bodies), paths.codes[body] * base + 1)
            goes_on = is_free or (child < len(bodies) and bodies[child] // base == paths.codes[body])
            for path in range(paths.starts[body], paths.starts[body + 1]):
                entity = end_of(paths.keys[path])
                start, stop = row_of(edges, entity) if goes_on and entity != target else (0, 0)
                classes[path - first_path] = _weight_class(paths.weights[path])
                allowances[path - first_path] = min(stop - start, base - 1)
        is_whole &= _ration(classes, allowances, paths.starts[level_end] - first_path, budget, totals)

        range_count = 0
        for body in range(first_body, level_end):
            code = paths.codes[body] * base + 1
            low = lower_bound(bodies, 0, len(bodies), code)
            high = lower_bound(bodies, low, len(bodies), code + base - 1)
            for path in range(paths.starts[body], paths.starts[body + 1]):
                allowance = allowances[path - first_path]
                start, stop = row_of(edges, end_of(paths.keys[path])) if allowance else (0, 0)
                while start < stop and allowance:
                    end, allowance = edge_range_end(edges, start, stop), allowance - 1
                    relation_id, first, size = relation_of(key_at(edges, start)), start, end - start
                    if not is_free and position_in(bodies, low, high, code + relation_id) < 0:
                        size = 0
                    elif depth == length and target >= 0:
                        first = leads_to(edges, start, end, target)
                        size = int(first >= 0)
                    if size:
                        range_paths[range_count], range_starts[range_count], taken[range_count] = path, first, size
                        range_sizes[range_count] = end - start
                        range_count += 1
                    start = end
        for at in range(range_count):
            classes[at] = _weight_class(paths.weights[range_paths[at]] / range_sizes[at])
        is_whole &= _ration(classes, taken, range_count, budget, totals)

        # A body's edge ranges are chained by relation id, in the order found, so a new body's paths stand together.
        at, count = 0, paths.starts[level_end]
        next_range, first_range, last_range = allowances, by_relation[0], by_relation[1]
        for body in range(first_body, level_end):
            own_first = at
            while at < range_count and range_paths[at] < paths.starts[body + 1]:
                relation_id, next_range[at] = relation_of(key_at(edges, range_starts[at])), -1
                if first_range[relation_id] < 0:
                    first_range[relation_id] = at
                else:
                    next_range[last_range[relation_id]] = at
                last_range[relation_id] = at
                at += 1
            for opening in range(own_first, at):
                relation_id = relation_of(key_at(edges, range_starts[opening]))
                chained, first_range[relation_id] = first_range[relation_id], -1
                while chained >= 0:
                    parent, first = range_paths[chained], range_starts[chained]
                    weight = paths.weights[parent] / range_sizes[chained]
                    count = _extend(edges, first, first + taken[chained], paths, parent, weight, count)
                    chained = next_range[chained]
                if count > paths.starts[body_count]:
                    paths.codes[body_count] = paths.codes[body] * base + 1 + relation_id
                    body_count += 1
                    paths.starts[body_count] = count
        first_body = level_end
    return body_count, is_whole


@kernel
def _scale_by_relative_weights(edges: Edges, relative_weights: Features, paths: Paths, count: int) -> None:
    """An edge that was added after training has a relative weight of 1."""
    paths.relative_weights[0], edge, stop = 1.0, 0, 0
    for path in range(1, count):
        parent, wanted = paths.parents[path], unmirrored(paths.keys[path])
        # A path usually takes the edge after that of the one before it.
        edge += 1
        if parent != paths.parents[path - 1] or edge >= stop or unmirrored(edges.keys[edge]) != wanted:
            owner, edge, stop = end_of(paths.keys[parent]), 0, 0
            if owner + 1 < len(edges.offsets):
                stop = edges.offsets[owner + 1]
                edge = lower_bound(edges.keys, edges.offsets[owner], stop, wanted)
        is_stored = edge < stop and unmirrored(edges.keys[edge]) == wanted
        paths.relative_weights[path] = paths.relative_weights[parent] * (relative_weights[edge] if is_stored else 1.0)
        paths.weights[path] *= paths.relative_weights[path]


@kernel
def _group_by_end(paths: Paths, reached: ReachedEntities, latest: Ids) -> tuple[int, int]:
    """Returns the number of entities, and the mask of their table. latest: for each entity's last entry."""
    mask = emptied(reached.table, min(paths.starts[-1], len(reached.entities)))
    entities = entries = reached.starts[0] = reached.starts[1] = 0
    for body in range(1, len(paths.codes)):
        for path in range(paths.starts[body], paths.starts[body + 1]):
            entity = end_of(paths.keys[path])
            cell = cell_of(reached.table, mask, reached.entities, entity)
            if reached.table[cell] < 0:
                reached.table[cell], reached.entities[entities], latest[entities] = entities, entity, -1
                entities += 1
            slot = reached.table[cell]
            if latest[slot] < reached.starts[body]:
                latest[slot], reached.slots[entries] = entries, slot
                reached.counts[entries], reached.weights[entries], reached.relative_weights[entries] = 0, 0, 0
                entries += 1
            entry = latest[slot]
            reached.counts[entry] += 1
            reached.relative_weights[entry] = max(reached.relative_weights[entry], paths.relative_weights[path])
            reached.weights[entry] += paths.weights[path]
        reached.starts[body + 1] = entries
    return entities, mask
