"""What the path kernels share: how they are compiled, how they read edges, and a hash table of ids.

A kernel allocates nothing and holds no lock, so threads run several side by side, each on buffers of its own.
"""

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph import keys
from kg_dist.graph.edges import Edges
from kg_dist.graph.keys import edge_key, end_of, first_key, relation_of
from kg_dist.graph.queries import Ids
from kg_dist.ops.caching import compiled, inline_in_kernels

Floats = NDArray[np.float64]
Features = NDArray[np.float32]

kernel = compiled(error_model="numpy", nogil=True, _nrt=False)
helper = compiled(error_model="numpy", forceinline=True, _nrt=False)
inline_in_kernels(keys)


@helper
def lower_bound(values: Ids, start: int, stop: int, wanted: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if values[middle] < wanted else (start, middle)
    return start


@helper
def position_in(values: Ids, start: int, stop: int, wanted: int) -> int:
    """Among sorted values; -1 if it is not there."""
    at = lower_bound(values, start, stop, wanted)
    return at if at < stop and values[at] == wanted else -1


@helper
def row_of(edges: Edges, entity: int) -> tuple[int, int]:
    """The range of its edges' numbers, for `key_at`."""
    slot = edges.slots[entity] if len(edges.slots) else 0
    if slot:
        return len(edges.keys) + edges.changed_offsets[slot - 1], len(edges.keys) + edges.changed_offsets[slot]
    if entity + 1 >= len(edges.offsets):
        return 0, 0
    return edges.offsets[entity], edges.offsets[entity + 1]


@helper
def key_at(edges: Edges, edge: int) -> int:
    return edges.keys[edge] if edge < len(edges.keys) else edges.changed_keys[edge - len(edges.keys)]


@helper
def first_from(edges: Edges, start: int, stop: int, key: int) -> int:
    """The first edge of that range whose key is no lower. It gallops, since the edge is usually near the start."""
    step = 1
    while start + step <= stop and key_at(edges, start + step - 1) < key:
        start, step = start + step, 2 * step
    stop = min(stop, start + step - 1)
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if key_at(edges, middle) < key else (start, middle)
    return start


@helper
def edge_range_end(edges: Edges, start: int, stop: int) -> int:
    """An edge range is the edges of one row that have the same relation id. This one begins at `start`."""
    return first_from(edges, start + 1, stop, first_key(relation_of(key_at(edges, start)) + 1))


@helper
def edge_range_of(edges: Edges, entity: int, relation_id: int) -> tuple[int, int]:
    """The edges that lead to the known answers of that query."""
    start, stop = row_of(edges, entity)
    start = first_from(edges, start, stop, first_key(relation_id))
    return start, first_from(edges, start, stop, first_key(relation_id + 1))


@helper
def leads_to(edges: Edges, start: int, stop: int, entity: int) -> int:
    """The edge of that edge range that ends at the entity, or -1."""
    if start == stop:
        return -1
    edge = first_from(edges, start, stop, edge_key(relation_of(key_at(edges, start)), entity, False))
    return edge if edge < stop and end_of(key_at(edges, edge)) == entity else -1


@helper
def emptied(table: Ids, entries: int) -> int:
    """Clears enough of a hash table for that many entries, and returns the mask of that part."""
    size = 16
    while size < 2 * entries:
        size *= 2
    for cell in range(size):
        table[cell] = -1
    return size - 1


@helper
def cell_of(table: Ids, mask: int, values: Ids, wanted: int) -> int:
    """The table holds positions in `values`. Returns the cell that holds the wanted one's, or else the -1 for it."""
    cell = ((wanted * 0x2545F4914F6CDD1D) >> 36) & mask
    while table[cell] >= 0 and values[table[cell]] != wanted:
        cell = (cell + 1) & mask
    return cell


def new_table(entries: int) -> Ids:
    return np.empty(16 + 4 * entries, np.int64)
