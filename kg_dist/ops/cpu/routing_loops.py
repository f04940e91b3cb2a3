"""Neighbourhood routing on CPUs, forward and backward, compiled by Numba.

Memory is what limits it, so the forward pass keeps nothing, and the backward pass repeats it. A job is one part of one
seed node. It copies its neighbours into a `Workspace` that fits the first-level cache, and does all rounds there. They
are not scaled to length 1: their inverse lengths go into the factors instead.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu.compiling import (
    Floats,
    Ids,
    add_floats,
    exp,
    helper,
    kernel,
    prefetch_floats,
    scratch,
    shard_kernel,
    shard_of,
)
from kg_dist.ops.cpu.lanes import WIDE_LANES, fma, if_less, item, load_first, square_root, store, store_first, total
from kg_dist.ops.cpu.lanes import load_wide as load
from kg_dist.ops.cpu.lanes import splat_wide as splat
from kg_dist.ops.cpu.tiles import (
    TILE,
    add_weighted_rows,
    fma_tile,
    gather_tile,
    load_tile,
    row_totals,
    splat_rows,
    store_tile,
    zero_tile,
)
from kg_dist.ops.reference.routing import SHORTEST

_SHORTEST, _ONE = np.float32(SHORTEST), np.float32(1.0)


class Routing(NamedTuple):
    embeddings: Floats
    """[rows, parts, K, size]"""
    seed_nodes: Ids
    neighbours: Ids
    """[seed nodes, fanout]"""
    rounds: int
    weight: float
    sharpness: float
    """The whole factor on the scores."""


class Workspace(NamedTuple):
    """Flat arrays. A component is padded with zeros to whole vectors, and a list of neighbours to groups of sixteen."""

    components: int
    size: int
    vectors: int
    """Of one component."""
    groups: int
    starts: Ids
    """[groups, 16]: where each neighbour starts in the embeddings. An empty slot repeats the seed node."""
    is_real: Floats
    messages: Floats
    """[groups, K, vectors, 16, 16]: tiles, with a row for each neighbour."""
    inverse_lengths: Floats
    """[groups, K, 16], as are the next two. 0 for an empty slot."""
    factors: Floats
    along: Floats
    """The product of each unit message and its gradient."""
    cosines: Floats
    """[T, groups, K, 16], as are the next two."""
    routing_weights: Floats
    """The softmax, times the neighbour weight."""
    score_gradients: Floats
    states: Floats
    """[T + 1, K, vectors, 16]: p before each round, and after the last."""
    state_gradients: Floats
    """Like `states`: the gradient of each one's sum, before it was scaled."""
    lengths: Floats
    """[T + 1, K]: what each state was divided by."""


@compiled()
def _workspace(routing: Routing) -> Workspace:
    (_, _, components, size), rounds = routing.embeddings.shape, routing.rounds
    vectors, groups = -(-size // WIDE_LANES), -(-routing.neighbours.shape[1] // WIDE_LANES)
    slots, states = groups * WIDE_LANES, (rounds + 1) * components
    each, span = components * slots, vectors * WIDE_LANES
    return Workspace(
        components, size, vectors, groups, np.empty(slots, np.int64), scratch(slots), scratch(each * span),
        scratch(each), scratch(each), scratch(each), scratch(rounds * each), scratch(rounds * each),
        scratch(rounds * each), scratch(states * span), scratch(states * span), scratch(states),
    )  # fmt: skip


@helper
def _component(space: Workspace, state: int, k: int) -> int:
    """Where it starts in `states` and `state_gradients`."""
    return (state * space.components + k) * space.vectors * WIDE_LANES


@helper
def _slots(space: Workspace, step: int, group: int, k: int) -> int:
    """Where a group's sixteen numbers start, for one component and round."""
    return ((step * space.groups + group) * space.components + k) * WIDE_LANES


@helper
def _tile(space: Workspace, group: int, k: int, vector: int) -> int:
    return ((group * space.components + k) * space.vectors + vector) * TILE


@helper
def _scale(space: Workspace, state: int, k: int, squares: Any) -> None:
    """Brings one component of a state to length 1. squares: a vector that adds up to its squared length."""
    length = max(np.sqrt(total(squares)), _SHORTEST)
    space.lengths[np.uint64(state * space.components + k)] = length
    for vector in range(space.vectors):
        at = _component(space, state, k) + vector * WIDE_LANES
        store(space.states, at, load(space.states, at) * splat(_ONE / length))


@helper
def _undo_scale(space: Workspace, state: int, k: int) -> None:
    """Turns the gradient of `_scale`'s result into that of its argument."""
    gradients, first, products = space.state_gradients, _component(space, state, k), splat(0.0)
    length, stop = item(space.lengths, state * space.components + k), _component(space, state, k + 1)
    for at in range(first, stop, WIDE_LANES):
        products = fma(load(gradients, at), load(space.states, at), products)
    along = splat(total(products) if length > _SHORTEST else np.float32(0.0))
    for at in range(first, stop, WIDE_LANES):
        store(gradients, at, (load(gradients, at) - along * load(space.states, at)) * splat(_ONE / length))


@helper
def _unit_dots(space: Workspace, group: int, k: int, other: Floats, state: int) -> Any:
    """Component k of a group's unit messages, times that of `states` or `state_gradients`."""
    sums = zero_tile()
    for vector in range(space.vectors):
        piece = load(other, _component(space, state, k) + vector * WIDE_LANES)
        sums = fma_tile(load_tile(space.messages, _tile(space, group, k, vector)), piece, sums)
    return row_totals(sums) * load(space.inverse_lengths, _slots(space, 0, group, k))


@helper
def _add_mix(space: Workspace, groups: int, k: int, vector: int, sums: Any) -> Any:
    """Adds one vector of each message, times its entry of `factors`."""
    for group in range(groups):
        factors = splat_rows(space.factors, _slots(space, 0, group, k))
        sums = add_weighted_rows(factors, load_tile(space.messages, _tile(space, group, k, vector)), sums)
    return sums


@helper
def _read_padded(space: Workspace, k: int, source: Floats, start: int, target: Floats, state: int) -> Any:
    """Copies one component of the row at `start`. Returns a vector that adds up to its squared length."""
    squares = splat(0.0)
    for j in range(0, space.size, WIDE_LANES):
        piece = load_first(source, start + k * space.size + j, space.size - j)
        store(target, _component(space, state, k) + j, piece)
        squares = fma(piece, piece, squares)
    return squares


@helper
def _write_unpadded(space: Workspace, source: Floats, state: int, target: Floats, start: int) -> None:
    for k in range(space.components):
        for j in range(0, space.size, WIDE_LANES):
            store_first(
                target, start + k * space.size + j, space.size - j, load(source, _component(space, state, k) + j)
            )


@helper
def _load_job(routing: Routing, job: int, space: Workspace) -> int:
    """Returns the number of groups up to the last real neighbour."""
    parts, fanout, width = routing.embeddings.shape[1], routing.neighbours.shape[1], space.components * space.size
    seed_node, part, groups = job // parts, job % parts, 0
    own = (routing.seed_nodes[seed_node] * parts + part) * width
    for slot in range(len(space.starts)):
        neighbour = item(routing.neighbours, seed_node * fanout + slot) if slot < fanout else -1
        space.starts[slot] = (neighbour * parts + part) * width if neighbour >= 0 else own
        space.is_real[slot] = neighbour >= 0
        groups = slot // WIDE_LANES + 1 if neighbour >= 0 else groups
    for k in range(space.components):
        _scale(space, 0, k, _read_padded(space, k, routing.embeddings, own, space.states, 0))
        for group in range(groups):
            squares, first = zero_tile(), group * WIDE_LANES
            for vector in range(space.vectors):
                j = vector * WIDE_LANES
                tile = gather_tile(routing.embeddings, k * space.size + j, space.size - j, space.starts, first)
                store_tile(space.messages, _tile(space, group, k, vector), WIDE_LANES, tile)
                squares = fma_tile(tile, tile, squares)
            lengths = square_root(row_totals(squares))
            lengths = if_less(lengths, splat(_SHORTEST), splat(_SHORTEST), lengths)
            store(space.inverse_lengths, _slots(space, 0, group, k), load(space.is_real, first) / lengths)
    return groups


@helper
def _prefetch(routing: Routing, seed_node: int, part: int, slot: int) -> int:
    """Asks for two of a later job's neighbours, and returns the slot after them. More would overflow the queue."""
    (_, parts, components, size), fanout = routing.embeddings.shape, routing.neighbours.shape[1]
    if seed_node < len(routing.seed_nodes):
        for at in range(seed_node * fanout + slot, seed_node * fanout + min(slot + 2, fanout)):
            prefetch_floats(
                routing.embeddings, (item(routing.neighbours, at) * parts + part) * components * size, components * size
            )
    return slot + 2


@helper
def _route(routing: Routing, job: int, groups: int, space: Workspace) -> None:
    """Fills the workspace, up to the last state."""
    (next_seed_node, next_part), asked = divmod(job + 1, routing.embeddings.shape[1]), 0
    for step in range(routing.rounds):
        for group in range(groups):
            sums = splat(0.0)
            for k in range(space.components):
                asked = _prefetch(routing, next_seed_node, next_part, asked)
                cosines = _unit_dots(space, group, k, space.states, step)
                powers = exp(cosines * splat(routing.sharpness))
                store(space.cosines, _slots(space, step, group, k), cosines)
                store(space.routing_weights, _slots(space, step, group, k), powers)
                sums = sums + powers
            factor = splat(routing.weight) / sums
            for k in range(space.components):
                routing_weights, at = (
                    load(space.routing_weights, _slots(space, step, group, k)) * factor,
                    _slots(space, 0, group, k),
                )
                store(space.routing_weights, _slots(space, step, group, k), routing_weights)
                store(space.factors, at, routing_weights * load(space.inverse_lengths, at))
        for k in range(space.components):
            squares = splat(0.0)
            for vector in range(space.vectors):
                own = load(space.states, _component(space, 0, k) + vector * WIDE_LANES)
                mixed = _add_mix(space, groups, k, vector, own)
                store(space.states, _component(space, step + 1, k) + vector * WIDE_LANES, mixed)
                squares = fma(mixed, mixed, squares)
            _scale(space, step + 1, k, squares)


@helper
def _route_backwards(routing: Routing, groups: int, space: Workspace) -> None:
    """From the gradient of the last state to that of the seed node's own row, in the first.

    It leaves in `shares`, `score_gradients` and `along` what `_write_message_gradients` needs.
    """
    gradients, width = space.state_gradients, _component(space, 1, 0)
    # Where the weight is 0, so is every share.
    unweight = splat(1.0 / routing.weight if routing.weight else 0.0)
    for step in range(routing.rounds - 1, -1, -1):
        for k in range(space.components):
            _undo_scale(space, step + 1, k)
        for group in range(groups):
            mean = splat(0.0)
            for k in range(space.components):
                upstream = _unit_dots(space, group, k, gradients, step + 1)
                store(space.factors, _slots(space, 0, group, k), upstream)
                mean = fma(upstream, load(space.routing_weights, _slots(space, step, group, k)), mean)
            for k in range(space.components):
                at, now = _slots(space, 0, group, k), _slots(space, step, group, k)
                upstream, routing_weights, inverse = (
                    load(space.factors, at),
                    load(space.routing_weights, now),
                    load(space.inverse_lengths, at),
                )
                on_scores = (upstream - mean * unweight) * routing_weights * splat(routing.sharpness)
                along = load(space.along, at) if step < routing.rounds - 1 else splat(0.0)
                store(space.along, at, fma(on_scores, load(space.cosines, now), fma(routing_weights, upstream, along)))
                store(space.factors, at, on_scores * inverse)
                store(space.score_gradients, now, on_scores * inverse)
                store(space.routing_weights, now, routing_weights * inverse)
        for k in range(space.components):
            for vector in range(space.vectors):
                mixed = _add_mix(space, groups, k, vector, splat(0.0))
                store(gradients, _component(space, step, k) + vector * WIDE_LANES, mixed)
    for step in range(routing.rounds):
        add_floats(gradients, 0, _ONE, gradients, (step + 1) * width, width)
    for k in range(space.components):
        _undo_scale(space, 0, k)


@helper
def _write_message_gradients(rounds: int, groups: int, space: Workspace, staged: Floats, row: int) -> None:
    """To the rows of `staged` from `row` on. Each component overwrites the padding of the one before."""
    for group in range(groups):
        for k in range(space.components):
            at = _slots(space, 0, group, k)
            inverse = load(space.inverse_lengths, at)
            radial = splat(0.0) - load(space.along, at) * inverse * inverse
            store(space.factors, at, if_less(inverse, splat(_ONE / _SHORTEST), radial, splat(0.0)))
            for vector in range(space.vectors):
                messages, j = load_tile(space.messages, _tile(space, group, k, vector)), vector * WIDE_LANES
                sums = fma_tile(splat_rows(space.factors, at), messages, zero_tile())
                for step in range(rounds):
                    before = load(space.states, _component(space, step, k) + j)
                    sums = fma_tile(splat_rows(space.score_gradients, _slots(space, step, group, k)), before, sums)
                    after = load(space.state_gradients, _component(space, step + 1, k) + j)
                    sums = fma_tile(splat_rows(space.routing_weights, _slots(space, step, group, k)), after, sums)
                store_tile(
                    staged, (row + group * WIDE_LANES) * staged.shape[1] + k * space.size + j, staged.shape[1], sums
                )


@shard_kernel
def _do_jobs(routing: Routing, start: int, first: int, stop: int, routed: Floats, staged: Floats, targets: Ids) -> None:
    """Those from start + first up to start + stop."""
    space, parts, places = _workspace(routing), routed.shape[1], targets.shape[1]
    width = space.components * space.size
    for index in range(first, stop):
        job = start + index
        groups = _load_job(routing, job, space)
        _route(routing, job, groups, space)
        if not places:
            _write_unpadded(space, space.states, routing.rounds, routed, job * width)
            continue
        for k in range(space.components):
            _read_padded(space, k, routed, job * width, space.state_gradients, routing.rounds)
        _route_backwards(routing, groups, space)
        _write_unpadded(space, space.state_gradients, 0, staged, index * places * staged.shape[1])
        _write_message_gradients(routing.rounds, groups, space, staged, index * places + 1)
        targets[index, 0] = (routing.seed_nodes[job // parts] * parts + job % parts) * width
        for slot in range(len(space.starts)):
            targets[index, 1 + slot] = space.starts[slot] if space.is_real[slot] else -1


@shard_kernel
def _add_staged(staged: Floats, targets: Ids, jobs: int, low: int, high: int, sums: Floats) -> None:
    """For a range of the rows of `sums`."""
    width, step, mine, count = sums.shape[1], staged.shape[1], np.empty(targets.size + 1, np.int64), 0
    for place in range(jobs * targets.shape[1]):
        mine[count] = place
        count += (low * width <= item(targets, place)) & (item(targets, place) < high * width)
    for index in range(count):
        place, coming = item(mine, index), item(mine, min(index + 4, count - 1))
        prefetch_floats(sums, item(targets, coming), width)
        add_floats(sums, item(targets, place), _ONE, staged, place * step, width)


@kernel
def run_routing(routed: Floats, staged: Floats, targets: Ids, sums: Floats, threads: int, *fields: Any) -> None:
    """fields: those of a `Routing`. targets: [jobs at once, places]. Without places, it fills `routed`.

    With places, `routed` is the result's gradient, and the embeddings' is added to sums [rows * parts, K * size]. Jobs
    share neighbours, so a few at a time put their gradients in `staged`, and where those belong in `targets`. Each
    thread then adds up a range of rows in order, so the number of threads changes no bit.
    """
    jobs = routed.shape[0] * routed.shape[1]
    for start in range(0, jobs, len(targets)):
        count = min(len(targets), jobs - start)
        for thread in prange(threads):
            first, stop = shard_of(count, thread, threads)
            _do_jobs(Routing(*fields), start, first, stop, routed, staged, targets)
        for thread in prange(threads):
            low, high = shard_of(len(sums), thread, threads)
            _add_staged(staged, targets, count, low, high, sums)
