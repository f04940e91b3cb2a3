"""Sorted arrays of ids, and binary search in them."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.keys import pair_key
from kg_dist.graph.queries import Ids
from kg_dist.store.graph import Triples


def find(sorted_keys: Ids, keys: Ids) -> tuple[Ids, NDArray[np.bool_]]:
    """Where each key stands among the sorted ones, and whether it is there at all."""
    places = np.searchsorted(sorted_keys, keys)
    if not len(sorted_keys):
        return places, np.zeros(keys.shape, dtype=bool)
    return places, sorted_keys.take(places, mode="clip") == keys


def matches(sorted_keys: Ids, lowest: Ids, highest: Ids) -> tuple[Ids, Ids]:
    """Every pair of a range of keys, both ends included, and a sorted key in it: the places of both."""
    return all_within(np.searchsorted(sorted_keys, lowest), np.searchsorted(sorted_keys, highest, side="right"))


def all_within(starts: Ids, stops: Ids) -> tuple[Ids, Ids]:
    """Every number in each range: the range's place, and the number."""
    sizes = stops - starts
    ranges = np.repeat(np.arange(len(sizes)), sizes)
    return ranges, np.arange(len(ranges)) + (starts - sizes.cumsum() + sizes)[ranges]


def list_entries(lengths: NDArray[np.int32], lists: Ids, longest: int) -> tuple[NDArray[np.int32], Ids]:
    """For some of the lists that stand end to end, cut to `longest`: their lengths, and where their entries lie."""
    kept = lengths.take(lists).clip(max=longest)
    shifts = (lengths.cumsum() - lengths).take(lists) - (kept.cumsum() - kept)
    return kept, np.arange(kept.sum()) + shifts.repeat(kept)


def are_among(triples: Triples, others: Triples) -> NDArray[np.bool_]:
    if not len(others):
        return np.zeros(len(triples), bool)
    pairs, numbers = np.unique(pair_key(others[:, 0], others[:, 2]), return_inverse=True)
    places, has_pair = find(pairs, pair_key(triples[:, 0], triples[:, 2]))
    return has_pair & find(np.sort(pair_key(numbers, others[:, 1])), pair_key(places, triples[:, 1]))[1]


def sorted_distinct(ids: Ids) -> Ids:
    """Sorts them in place. `np.unique` hashes instead, which is many times slower."""
    ids.sort()
    return ids[np.diff(ids, prepend=-1) != 0]
