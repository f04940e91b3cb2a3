"""Randomness that follows from the seed and an id or step, never from a rank or the order of rows.

Hashes have a fixed definition (SplitMix64), so ids, splits and patterns survive library upgrades.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Purpose(IntEnum):
    """Keeps the draws made from one seed independent. The numbers shape stored data: never change one."""

    SPLIT = 1
    PARTITION = 2
    NEIGHBOUR_ORDER = 3
    NEIGHBOUR_LINK = 4
    ENTITY_ROWS = 5
    RELATION_ROWS = 6
    PATTERN = 7
    SHUFFLE = 8
    NEGATIVES = 9
    RESAMPLE = 10
    DROPOUT = 11
    EVALUATION_SAMPLE = 12
    FALSE_TRIPLES = 13
    MODEL_WEIGHTS = 14
    FOLDS = 15
    RERANKER = 16
    FALSE_ANSWERS = 17
    AUDIT = 18
    STARS = 19
    TEXT = 20
    DUPLICATES = 21
    PROBABILITY = 30


def splitmix64(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output of SplitMix64 for each state."""
    mixed = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_ids(seed: int, purpose: Purpose, *columns: ArrayLike) -> NDArray[np.uint64]:
    """One hash per element of the integer columns, which broadcast against each other."""
    state = splitmix64(np.array([seed], dtype=np.uint64))
    for column in (int(purpose), *columns):
        state = splitmix64(state ^ np.asarray(column).astype(np.uint64, copy=False))
    return state


def pack(high: NDArray[np.integer], low: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Two columns of 32 bits as one, which sorts as they would."""
    packed = high.astype(np.uint64)
    packed <<= np.uint64(32)
    packed |= low.astype(np.uint32, copy=False)
    return packed


def sorted_with_order(keys: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    """Keys that differ mostly in their high bits, as hashes do, in rising order; and where each of those stood.

    Positions ride in place of the lowest bits through a plain sort, which is several times faster than an argsort.
    """
    mask = np.uint64(2 ** len(keys).bit_length() - 1)
    rough = keys << np.uint64(64 - int(keys.max(initial=1)).bit_length())
    rough &= ~mask
    rough |= np.arange(len(keys), dtype=np.uint64)
    rough.sort()
    order = (rough & mask).view(np.int64)
    rising = keys.take(order)
    if (rising[1:] < rising[:-1]).any():
        mended = np.argsort(rising, kind="stable")  # Timsort, which has little to do.
        rising, order = rising.take(mended), order.take(mended)
    return rising, order


def permute_ids(ids: NDArray[np.integer], keys: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """MurmurHash3's 32-bit finaliser. Under one key no two ids give the same, so the order it gives has no ties."""
    mixed = ids.astype(np.uint32) ^ keys
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        mixed ^= mixed >> np.uint32(shift)
        mixed *= np.uint32(factor)
    return mixed ^ (mixed >> np.uint32(16))


def derived_seed(seed: int, purpose: Purpose, *position: int) -> int:
    """A seed for another library's generator. It has 31 bits, the most that DGL takes."""
    return int(hash_ids(seed, purpose, *position)[0]) >> 33


def generator(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    """The generator of one step or epoch."""
    return np.random.default_rng([seed, int(purpose), *position])


def normal_rows(seed: int, purpose: Purpose, start: int, stop: int, width: int) -> NDArray[np.float32]:
    """Standard normal rows [stop - start, width] for those ids. A row is the same in any range that holds it."""
    rows = np.empty((stop - start, width), dtype=np.float32)
    rows_at_once = max(1, 2**20 // width)
    for first in range(start, stop, rows_at_once):
        ids = np.arange(first, min(first + rows_at_once, stop))
        bits = hash_ids(seed, purpose, ids[:, None], np.arange(width))
        # Box-Muller on the two halves of each hash.
        radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 1.0) / 2**32))
        angle = (bits & np.uint64(2**32 - 1)) * (2 * np.pi / 2**32)
        rows[ids - start] = radius * np.cos(angle)
    return rows
