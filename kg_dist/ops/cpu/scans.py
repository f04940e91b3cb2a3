"""Passes over all candidates of a product scorer, on CPUs. No score leaves the cache.

Each query has a lane, so what is kept about it needs no sum across lanes. The queries come as panels
[panels, width, PANEL], and all that belongs to them is padded to whole panels too. Several threads may each take some
of the panels.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu.blocks import PANEL, ROWS, multiply_columns, panel
from kg_dist.ops.cpu.compiling import Floats, Ids, exp, helper, scratch
from kg_dist.ops.cpu.lanes import fma, if_less, item, like, load_like, store, where_less

_CANDIDATES_AT_ONCE = 16 * ROWS
_pass = compiled(error_model="numpy", nogil=True)


class Lists(NamedTuple):
    """Some entities for each query, from a range of `entities` in which they rise."""

    entities: Ids
    cursors: Ids
    """[kinds, queries]: the first entry that the pass has not reached. The pass moves it on."""
    stops: Ids


class Leading(NamedTuple):
    """What `find_leaders` keeps for each query."""

    scores: Floats
    """[kinds, queries, k]: a heap, whose first is the lowest. -inf stands for none."""
    ids: Ids
    lowest: Floats
    """[queries], as are the next two. NaN once any score was not finite."""
    highest: Floats
    powers: NDArray[np.float64]
    """The sum of exp(score - highest)."""


@compiled(error_model="numpy", _nrt=False)
def _score(queries: Floats, at: int, vectors: Floats, first: int, count: int, spare: Floats, scores: Floats) -> None:
    """Fills scores [count, PANEL] for the panel `at`, and the rows of `vectors` from `first` on."""
    width, whole = vectors.shape[1], count - count % ROWS
    asking = (queries, at * width * PANEL, PANEL, 1)
    multiply_columns(panel(), (scores, 0, PANEL, 1), (vectors, first * width, width, 1), asking, whole, width, False)
    if whole < count:  # A whole block of rows would read beyond the vectors.
        for index in range((count - whole) * width):
            spare[index] = item(vectors, (first + whole) * width + index)
        multiply_columns(panel(), (scores, whole * PANEL, PANEL, 1), (spare, 0, width, 1), asking, ROWS, width, False)


@helper
def _next_below(lists: Lists, kind: int, query: int, stop: int) -> int:
    """The query's next entity if it is below `stop`, or else -1."""
    cursor = item(lists.cursors, kind * lists.cursors.shape[1] + query)
    if cursor == item(lists.stops, kind * lists.cursors.shape[1] + query) or item(lists.entities, cursor) >= stop:
        return -1
    lists.cursors[kind, query] = cursor + 1
    return item(lists.entities, cursor)


@_pass
def count_higher(
    queries: Floats, panels: Ids, candidates: Floats, first: int, allowed: NDArray[np.bool_], targets: Floats,
    target_ids: Ids, known: Lists, higher: NDArray[np.float64],
) -> None:  # fmt: skip
    """Adds to higher [1 + kinds, queries] the candidates that beat each target, a tie counting half.

    First all that are allowed, then those that each kind of known answers leaves. NaN if a score is not finite.
    candidates: [n, width], from the id `first` on; allowed: [n]; targets: [queries, width].
    """
    zero, scores, spare = panel(), scratch(_CANDIDATES_AT_ONCE * PANEL), scratch(ROWS * candidates.shape[1])
    one, bars, nets = like(zero, 1.0), scratch(len(targets)), scratch(len(targets))
    for at in panels:  # The targets get the same arithmetic as their rivals, so that equal vectors tie.
        _score(queries, at, targets, at * PANEL, PANEL, spare, scores)
        for lane in range(PANEL):
            bars[at * PANEL + lane] = scores[lane * PANEL + lane]
    for start in range(0, len(candidates), _CANDIDATES_AT_ONCE):
        count = min(_CANDIDATES_AT_ONCE, len(candidates) - start)
        for at in panels:
            _score(queries, at, candidates, start, count, spare, scores)
            for query in range(at * PANEL, (at + 1) * PANEL):
                # An encoder may have rounded the target otherwise among the candidates.
                own = item(target_ids, query) - first - start
                if 0 <= own < count:
                    scores[own * PANEL + query - at * PANEL] = bars[query]
            bar, net, broken = load_like(zero, bars, at * PANEL), load_like(zero, nets, at * PANEL), zero
            for row in range(count):
                if allowed[np.uint64(start + row)]:
                    score = load_like(zero, scores, row * PANEL)
                    net = if_less(bar, score, net + one, if_less(score, bar, net - one, net))
                    broken = fma(score, zero, broken)
            store(nets, at * PANEL, fma(bar, zero, net + broken))
            for kind in range(len(known.cursors)):
                for query in range(at * PANEL, (at + 1) * PANEL):
                    entity = _next_below(known, kind, query, first + start + count)
                    while entity >= 0:
                        if entity != target_ids[query] and allowed[entity - first]:
                            rival = item(scores, (entity - first - start) * PANEL + query - at * PANEL)
                            higher[1 + kind, query] -= (rival > bars[query]) + 0.5 * (rival == bars[query])
                        entity = _next_below(known, kind, query, first + start + count)
    rivals = 0
    for is_allowed in allowed:
        rivals += is_allowed
    for at in panels:
        for query in range(at * PANEL, (at + 1) * PANEL):
            own = target_ids[query] - first
            for kind in range(len(higher)):
                higher[kind, query] += (nets[query] + rivals - (0 <= own < len(allowed) and allowed[own])) / 2


@helper
def _replace_lowest(leading: Leading, kind: int, query: int, score: np.float32, entity: int) -> None:
    """Of equal scores, the highest id counts as the lowest. Entities come in rising order."""
    scores, ids, place = leading.scores[kind, query], leading.ids[kind, query], 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores):
            left, right = item(scores, child), item(scores, child + 1)
            child += (right < left) | ((right == left) & (item(ids, child + 1) > item(ids, child)))
        if item(scores, child) >= score:
            break
        scores[place], ids[place], place = item(scores, child), item(ids, child), child
    scores[place], ids[place] = score, entity


@helper
def _lower(left: Any, right: Any) -> Any:
    return if_less(right, left, right, left)


@_pass
def find_top_candidates(
    queries: Floats, panels: Ids, candidates: Floats, first: int, allowed: NDArray[np.bool_], left_out: Lists,
    leading: Leading,
) -> None:  # fmt: skip
    """Brings `leading` up to date. Only `lowest` counts those that are left out.

    candidates: [n, width], from the id `first` on; allowed: [kinds, n], those that may enter each heap.
    """
    zero, scores, spare = panel(), scratch(_CANDIDATES_AT_ONCE * PANEL), scratch(ROWS * candidates.shape[1])
    padded, sums, rescaled = len(leading.lowest), scratch(PANEL), scratch(PANEL)
    bars = scratch(len(allowed) * padded)
    for index in range(len(bars)):
        bars[index] = leading.scores[index // padded, index % padded, 0]
    for start in range(0, len(candidates), _CANDIDATES_AT_ONCE):
        count = min(_CANDIDATES_AT_ONCE, len(candidates) - start)
        for at in panels:
            _score(queries, at, candidates, start, count, spare, scores)
            lowest, broken = load_like(zero, leading.lowest, at * PANEL), zero
            for row in range(count):
                score = load_like(zero, scores, row * PANEL)
                lowest, broken = _lower(lowest, score), fma(score, zero, broken)
            store(leading.lowest, at * PANEL, lowest + broken)
            for kind in range(len(left_out.cursors)):
                for query in range(at * PANEL, (at + 1) * PANEL):
                    entity = _next_below(left_out, kind, query, first + start + count)
                    while entity >= 0:
                        scores[(entity - first - start) * PANEL + query - at * PANEL] = -np.inf
                        entity = _next_below(left_out, kind, query, first + start + count)

            highest = before = load_like(zero, leading.highest, at * PANEL)
            for row in range(count):
                score = load_like(zero, scores, row * PANEL)
                highest = if_less(highest, score, score, highest)
                for kind in range(len(allowed)):
                    entering = where_less(load_like(zero, bars, kind * padded + at * PANEL), score)
                    while entering and allowed[kind, start + row]:
                        lane, entering = np.int64(trailing_zeros(entering)), entering & (entering - np.uint64(1))
                        query = at * PANEL + lane
                        _replace_lowest(leading, kind, query, scores[row * PANEL + lane], first + start + row)
                        bars[kind * padded + query] = leading.scores[kind, query, 0]
            powers = zero
            for row in range(count):
                powers = powers + exp(load_like(zero, scores, row * PANEL) - highest)
            store(leading.highest, at * PANEL, highest)
            store(sums, 0, powers)
            store(rescaled, 0, exp(before - highest))
            for place in range(PANEL):
                own = np.uint64(at * PANEL + place)
                leading.powers[own] = leading.powers[own] * rescaled[place] + sums[place]
