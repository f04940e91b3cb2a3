"""Neighbourhood routing on CPUs, forward and backward, compiled by Numba.

Layout. Every component is padded with zeros to `span` floats, and every neighbour list to `slots` entries, both
multiples of eight. Empty slots point at a last, all-zero row of `units`, so they add nothing. The arrays:

    units     [rows + 1, parts, K, span]        the rows with each component scaled to length 1
    states    [seed_nodes, parts, T + 1, K, span]  p before each round, and after the last
    weights   [seed_nodes, parts, T, K, slots]     w of each round, times the neighbour weight
    lengths   [seed_nodes, parts, T, K]            the length that each round divided by

Each float is written by one thread, in a fixed order, so results do not depend on the number of threads.
"""

from typing import Any

import numpy as np
from numba import prange

from kg_dist.ops.cpu.compiling import Floats, Ids, exp, helper, kernel, prefetch_floats
from kg_dist.ops.cpu.lanes import LANES, fma, item, load, splat, store, total, totals
from kg_dist.ops.reference.routing import SHORTEST

# Four vectors at a time share the loads of their factor and address.
_RUN = 4 * LANES
_SHORTEST = np.float32(SHORTEST)


@helper
def _dot(left: Floats, left_at: int, right: Floats, right_at: int, span: int) -> float:
    sums = splat(0.0)
    for j in range(0, span, LANES):
        sums = fma(load(left, left_at + j), load(right, right_at + j), sums)
    return total(sums)


@helper
def _make_unit(array: Floats, at: int, span: int) -> np.float32:
    """Scale one component to length 1, in place; returns what it was divided by."""
    length = max(np.sqrt(_dot(array, at, array, at, span)), _SHORTEST)
    factor = splat(np.float32(1.0) / length)
    for j in range(0, span, LANES):
        store(array, at + j, load(array, at + j) * factor)
    return length


@helper
def _undo_unit(gradient: Floats, at: int, unit: Floats, unit_at: int, length: float, span: int) -> None:
    """Turn the gradient of `_make_unit`'s result into that of its argument, in place."""
    along = splat(_dot(gradient, at, unit, unit_at, span) if length > _SHORTEST else np.float32(0.0))
    factor = splat(np.float32(1.0) / length)
    for j in range(0, span, LANES):
        store(gradient, at + j, (load(gradient, at + j) - along * load(unit, unit_at + j)) * factor)


@helper
def _eight_dots(units: Floats, starts: Ids, first: int, component: int, vector: Floats, at: int, span: int) -> Any:
    """One component of `vector` times that component of the eight neighbours from `first` on."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
    for j in range(0, span, LANES):
        piece, offset = load(vector, at + j), component + j
        s0 = fma(piece, load(units, item(starts, first) + offset), s0)
        s1 = fma(piece, load(units, item(starts, first + 1) + offset), s1)
        s2 = fma(piece, load(units, item(starts, first + 2) + offset), s2)
        s3 = fma(piece, load(units, item(starts, first + 3) + offset), s3)
        s4 = fma(piece, load(units, item(starts, first + 4) + offset), s4)
        s5 = fma(piece, load(units, item(starts, first + 5) + offset), s5)
        s6 = fma(piece, load(units, item(starts, first + 6) + offset), s6)
        s7 = fma(piece, load(units, item(starts, first + 7) + offset), s7)
    return totals((s0, s1, s2, s3, s4, s5, s6, s7))


@helper
def _add_mix(
    units: Floats, starts: Ids, first: int, count: int, component: int, factors: Floats, at: int, sums: Floats, to: int,
    span: int,
) -> None:  # fmt: skip
    """Adds one component of `count` neighbours, each times its factor, to a component of `sums`."""
    wide = span - span % _RUN
    for j in range(0, wide, _RUN):
        run = _load_run(sums, to + j)
        for i in range(count):
            run = _fma_run(splat(item(factors, at + i)), units, item(starts, first + i) + component + j, run)
        _store_run(sums, to + j, run)
    for j in range(wide, span, LANES):
        even, odd = load(sums, to + j), splat(0.0)
        for i in range(0, count, 2):
            even = fma(splat(item(factors, at + i)), load(units, item(starts, first + i) + component + j), even)
            odd = fma(splat(item(factors, at + i + 1)), load(units, item(starts, first + i + 1) + component + j), odd)
        store(sums, to + j, even + odd)


@helper
def _load_run(array: Floats, at: int) -> Any:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)


@helper
def _fma_run(factor: Any, array: Floats, at: int, run: Any) -> Any:
    a, b, c, d = _load_run(array, at)
    return fma(factor, a, run[0]), fma(factor, b, run[1]), fma(factor, c, run[2]), fma(factor, d, run[3])


@helper
def _store_run(array: Floats, at: int, run: Any) -> None:
    store(array, at, run[0])
    store(array, at + LANES, run[1])
    store(array, at + 2 * LANES, run[2])
    store(array, at + 3 * LANES, run[3])


@helper
def _places_in_use(starts: Ids, first: int, slots: int, padding: int) -> int:
    """The places up to the last real neighbour, in whole vectors."""
    count = slots
    while count and starts[first + count - 1] == padding:
        count -= 1
    return (count + LANES - 1) // LANES * LANES


@helper
def _prefetch(units: Floats, starts: Ids, place: int, column: int, width: int) -> int:
    """Ask for the next two neighbours' rows, and return the place after them. More would overflow the queue."""
    for ahead in range(place, min(place + 2, len(starts))):
        prefetch_floats(units, item(starts, ahead) + column, width)
    return place + 2


@kernel
def unit_components(embeddings: Floats, units: Floats, row_lengths: Floats) -> None:
    """embeddings: [rows * parts * K, size]; fills `units` with them and `row_lengths` with their lengths."""
    size, span, flat = embeddings.shape[1], units.shape[3], units.reshape(-1)
    flat[len(embeddings) * span :] = 0
    for component in prange(len(embeddings)):
        at = np.int64(component) * span
        store(flat, at + span - LANES, splat(0.0))
        _copy(embeddings, np.int64(component) * size, flat, at, size - size % LANES)
        for j in range(size - size % LANES, size):
            flat[at + j] = embeddings[component, j]
        row_lengths[component] = _make_unit(flat, at, span)


@helper
def _copy(source: Floats, source_at: int, target: Floats, target_at: int, count: int) -> None:
    for j in range(0, count, LANES):
        store(target, target_at + j, load(source, source_at + j))


@kernel
def route_forward(
    units: Floats, own: Ids, starts: Ids, weight: float, sharpness: float, states: Floats, weights: Floats,
    lengths: Floats,
) -> None:  # fmt: skip
    """Fills `states`, `weights` and `lengths`.

    own: [seed_nodes] and starts: [seed_nodes * slots] are offsets into `units`.
    """
    seed_nodes, parts, rounds, components, slots = weights.shape
    span = units.shape[3]
    width, padding = components * span, units.size - units[0].size
    flat_weights, flat_lengths = weights.reshape(-1), lengths.reshape(-1)
    for job in prange(seed_nodes * parts):
        seed_node, part = divmod(np.int64(job), parts)
        first, coming, column = seed_node * slots, (seed_node + 1) * slots, part * width
        count = _places_in_use(starts, first, slots, padding)
        state = np.int64(job) * (rounds + 1) * width
        _copy(units, own[seed_node] + column, states, state, width)
        for step in range(np.int64(job) * rounds, (np.int64(job) + 1) * rounds):
            shares = step * components * slots
            for i in range(0, count, LANES):
                sums = splat(0.0)
                for k in range(components):
                    scores = _eight_dots(units, starts, first + i, column + k * span, states, state + k * span, span)
                    powers = exp(scores * splat(sharpness))
                    store(weights, shares + k * slots + i, powers)
                    sums = sums + powers
                factor = splat(weight) / sums
                for k in range(components):
                    at = shares + k * slots + i
                    store(weights, at, load(weights, at) * factor)
            state += width
            _copy(units, own[seed_node] + column, states, state, width)
            for k in range(components):
                if coming < first + 2 * slots:
                    coming = _prefetch(units, starts, coming, column, width)
                component, at = k * span, shares + k * slots
                _add_mix(
                    units, starts, first, count, column + component, flat_weights, at, states, state + component, span
                )
            for k in range(components):
                flat_lengths[step * components + k] = _make_unit(states, state + k * span, span)


@kernel
def route_backward(
    units: Floats, starts: Ids, weight: float, sharpness: float, states: Floats, weights: Floats, lengths: Floats,
    state_gradients: Floats, score_gradients: Floats,
) -> None:  # fmt: skip
    """Walks each seed_node's rounds backwards.

    state_gradients (shaped like `states`) comes with the output's gradient in its last place. It leaves with the
    gradient of each round's sum before scaling, and that of the starting p in its first place.
    score_gradients (shaped like `weights`) receives the gradient of each product of p and a neighbour.
    """
    seed_nodes, parts, rounds, components, slots = weights.shape
    span = units.shape[3]
    width, padding = components * span, units.size - units[0].size
    flat_scores, flat_lengths = score_gradients.reshape(-1), lengths.reshape(-1)
    # `weights` holds the softmax times `weight`; where that is 0, so is every gradient below.
    unweight = 1.0 / weight if weight else 0.0
    for job in prange(seed_nodes * parts):
        seed_node, part = divmod(np.int64(job), parts)
        first, coming, column = seed_node * slots, (seed_node + 1) * slots, part * width
        count = _places_in_use(starts, first, slots, padding)
        state = (np.int64(job) * (rounds + 1) + rounds) * width
        for step in range((np.int64(job) + 1) * rounds - 1, np.int64(job) * rounds - 1, -1):
            shares = step * components * slots
            for k in range(components):
                at = state + k * span
                _undo_unit(state_gradients, at, states, at, flat_lengths[step * components + k], span)
            for i in range(0, count, LANES):
                mean = splat(0.0)
                for k in range(components):
                    at = k * span
                    upstream = _eight_dots(units, starts, first + i, column + at, state_gradients, state + at, span)
                    store(score_gradients, shares + k * slots + i, upstream)
                    mean = fma(upstream, load(weights, shares + k * slots + i), mean)
                mean = mean * splat(unweight)
                for k in range(components):
                    at = shares + k * slots + i
                    centred = load(score_gradients, at) - mean
                    store(score_gradients, at, centred * load(weights, at) * splat(sharpness))
            state -= width
            for j in range(0, width, LANES):
                store(state_gradients, state + j, splat(0.0))
            for k in range(components):
                if coming < first + 2 * slots:
                    coming = _prefetch(units, starts, coming, column, width)
                component, at, to = column + k * span, shares + k * slots, state + k * span
                _add_mix(units, starts, first, count, component, flat_scores, at, state_gradients, to, span)


@kernel
def collect_gradients(
    units: Floats, own: Ids, starts: Ids, states: Floats, weights: Floats, state_gradients: Floats,
    score_gradients: Floats, threads: int, unit_gradients: Floats,
) -> None:  # fmt: skip
    """Adds what `route_backward` found to the zeroed `unit_gradients`. Each thread takes a range of rows."""
    seed_nodes, parts, rounds, components, slots = weights.shape
    rows, span, row_size = len(units) - 1, units.shape[3], units[0].size
    width = components * span
    for thread in prange(threads):
        low = np.int64(thread) * rows // threads * row_size
        high = (np.int64(thread) + 1) * rows // threads * row_size
        for job in range(seed_nodes * parts):
            seed_node, part = divmod(job, parts)
            column, state = part * width, job * (rounds + 1) * width
            if low <= own[seed_node] < high:
                for j in range(0, width, LANES):
                    sums = load(unit_gradients, own[seed_node] + column + j)
                    for t in range(rounds + 1):
                        sums = sums + load(state_gradients, state + t * width + j)
                    store(unit_gradients, own[seed_node] + column + j, sums)
            for i in range(slots):
                target, coming = starts[seed_node * slots + i], starts[min(seed_node * slots + i + 4, len(starts) - 1)]
                if low <= coming < high:
                    prefetch_floats(unit_gradients, coming + column, width)
                if not low <= target < high:
                    continue
                for t in range(rounds):
                    share = (job * rounds + t) * components * slots + i
                    _add_round(
                        unit_gradients, target + column, states, state_gradients, state + t * width, weights,
                        score_gradients, share, components, slots, span,
                    )  # fmt: skip


@helper
def _add_round(
    sums: Floats, to: int, states: Floats, state_gradients: Floats, before: int, weights: Floats,
    score_gradients: Floats, share: int, components: int, slots: int, span: int,
) -> None:  # fmt: skip
    """Adds what a neighbour earned in one round, as a factor of its scores and as a message."""
    after, wide = before + components * span, span - span % _RUN
    for k in range(components):
        as_score, as_message = splat(item(score_gradients, share + k * slots)), splat(item(weights, share + k * slots))
        j = k * span
        while j < k * span + wide:
            run = _fma_run(as_score, states, before + j, _load_run(sums, to + j))
            _store_run(sums, to + j, _fma_run(as_message, state_gradients, after + j, run))
            j += _RUN
        while j < (k + 1) * span:
            rest = fma(as_score, load(states, before + j), load(sums, to + j))
            store(sums, to + j, fma(as_message, load(state_gradients, after + j), rest))
            j += LANES


@kernel
def unit_components_backward(
    units: Floats, row_lengths: Floats, unit_gradients: Floats, embedding_gradients: Floats
) -> None:
    """The reverse of `unit_components`: fills embedding_gradients [rows * parts * K, size]."""
    size, span, flat = embedding_gradients.shape[1], units.shape[3], unit_gradients.reshape(-1)
    for component in prange(len(embedding_gradients)):
        at = np.int64(component) * span
        _undo_unit(flat, at, units, at, row_lengths[component], span)
        _copy(flat, at, embedding_gradients, np.int64(component) * size, size - size % LANES)
        for j in range(size - size % LANES, size):
            embedding_gradients[component, j] = flat[at + j]
