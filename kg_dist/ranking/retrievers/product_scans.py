"""Ranks and leaders of a product scorer by the CPU's kernels, which never write the scores out."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.keys import first_key, low_of, pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.models.scorer import Scorer
from kg_dist.ops.cpu.blocks import PANEL
from kg_dist.ops.cpu.compiling import Floats, floats, rounded_up
from kg_dist.ops.cpu.scans import Leading, Lists, count_higher, find_top_candidates
from kg_dist.ranking.top import Allowed, OnProgress, TopCandidates, ignore_progress
from kg_dist.rules.threads import on_threads

# As many as stay in the cache while the candidates pass by.
_QUERIES_AT_ONCE = 2048


def higher_counts(
    scorer: Scorer,
    vectors: Vectors,
    queries: Queries,
    filters: Sequence[KnownAnswers],
    allowed: Allowed,
    on_progress: OnProgress,
) -> NDArray[np.float64]:
    """Collective. [1 + filters, queries]: as `count_higher_ranked`, over this worker's candidates."""
    scan = _Scan(scorer, vectors, queries, filters)
    ends, positions = vectors.lookup(torch.from_numpy(queries.answers))
    counts = [np.zeros((1 + len(filters), len(these))) for these in scan.groups]
    for group, panels, known, first, candidates in scan.passes(on_progress):
        these, mask = scan.groups[group], _masks([allowed], first, len(candidates))[0]
        given = candidates, first, mask, floats(ends[positions[these]]), queries.answers[these], known, counts[group]
        _on_panels(count_higher, panels, given)
    return np.hstack(counts)[:, : len(queries.answers)].copy()  # A collective takes no gaps.


def top_candidates(
    scorer: Scorer, vectors: Vectors, queries: Queries, k: int, left_out: Sequence[KnownAnswers], kinds: list[Allowed]
) -> TopCandidates:
    scan = _Scan(scorer, vectors, queries, left_out)
    kept = [_nothing_yet(len(kinds), len(these), k) for these in scan.groups]
    for group, panels, lists, first, candidates in scan.passes(ignore_progress):
        _on_panels(
            find_top_candidates, panels, (candidates, first, _masks(kinds, first, len(candidates)), lists, kept[group])
        )
    own, fields = slice(len(queries.anchors)), list(zip(*kept, strict=True))
    scores, ids = (np.concatenate(field, axis=1)[:, own] for field in fields[:2])
    lowest, highest, powers = (np.concatenate(field)[own] for field in fields[2:])
    best_first = np.take_along_axis(ids, np.lexsort([ids, -scores]), axis=-1)
    with np.errstate(divide="ignore"):
        return TopCandidates(np.hstack(list(best_first)), highest + np.log(powers), lowest.astype(np.float64))


def _nothing_yet(kinds: int, queries: int, k: int) -> Leading:
    heaps = np.full((kinds, queries, k), -np.inf, np.float32), np.full((kinds, queries, k), -1)
    lowest, highest = (np.full(queries, end, np.float32) for end in (np.inf, np.finfo(np.float32).min))
    return Leading(*heaps, lowest, highest, np.zeros(queries))


def _masks(kinds: list[Allowed], first: int, count: int) -> NDArray[np.bool_]:
    return np.stack([np.ones(count, bool) if kind is None else kind[first : first + count] for kind in kinds])


def _on_panels(kernel: Callable[..., None], panels: Floats, given: tuple[object, ...]) -> None:
    on_threads(lambda some: kernel(panels, np.array(some, dtype=np.int64), *given), len(panels), fewest_per_thread=1)


class _Scan:
    def __init__(self, scorer: Scorer, vectors: Vectors, queries: Queries, lists: Sequence[KnownAnswers]) -> None:
        self._scorer, self._vectors, self._relation_ids, self._lists = scorer, vectors, queries.relation_ids, lists
        self._ends, self._anchors = vectors.lookup(torch.from_numpy(queries.anchors))
        padded = np.arange(rounded_up(len(queries.anchors), PANEL)).clip(max=len(queries.anchors) - 1)
        self.groups: list[Ids] = np.split(padded, range(_QUERIES_AT_ONCE, len(padded), _QUERIES_AT_ONCE))
        """The positions of the queries. The last one fills its panel."""
        self._entities = low_of(np.concatenate([np.empty(0, np.int64), *(each.entries for each in lists)]))

    def passes(self, on_progress: OnProgress) -> Iterator[tuple[int, Floats, Lists, int, Floats]]:
        """For each block of candidates and group of queries: its number, panels and lists, then the block's first id
        and vectors.
        """
        start, size = self._vectors.start, max(1, self._vectors.stop - self._vectors.start)
        for first, block in self._vectors.blocks():
            for group, these in enumerate(self.groups if len(block) else ()):
                yield group, self._panels(these), self._lists_from(these, first), first, floats(block)
                on_progress((first - start + len(block) * (group + 1) / len(self.groups)) / size)

    def _panels(self, these: Ids) -> Floats:
        asked = self._scorer.queries(self._ends[self._anchors[these]], torch.from_numpy(self._relation_ids[these]))
        return floats((asked * self._scorer.scale).unflatten(0, (-1, PANEL)).mT)

    def _lists_from(self, these: Ids, first: int) -> Lists:
        cursors, stops = np.empty((2, len(self._lists), len(these)), np.int64)
        offset = 0
        for kind, (entries, lists) in enumerate(self._lists):
            cursors[kind] = offset + entries.searchsorted(pair_key(lists[these], first))
            stops[kind] = offset + entries.searchsorted(first_key(lists[these] + 1))
            offset += len(entries)
        return Lists(self._entities, cursors, stops)
