"""How several ids are packed into one 64-bit key, which sorts as they would.

A pair has 32 bits for each of its ids. An edge is the pair of its relation id and the rest: 31 bits for the entity at
its end, and one that says whether it is mirrored.

The functions take numbers or arrays. They are plain Python, so using them does not import Numba; `rules/kernels.py`
lets kernels inline them.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = TypeVar("Integers", int, NDArray[np.int64])

PAIR_IDS = 2**32
"""The low id of a pair is below this."""


def pair_key(high: Any, low: Any) -> Any:
    return high << 32 | low


def high_of(key: Integers) -> Integers:
    return key >> 32


def low_of(key: Integers) -> Integers:
    return key & (PAIR_IDS - 1)


def first_key(high: Integers) -> Integers:
    """The lowest key of a pair with that high id, or of an edge with that relation id."""
    return high << 32


def edge_key(relation_id: Any, end: Any, is_mirrored: Any) -> Any:
    """is_mirrored: the edge follows a triple of a symmetric relation from its tail to its head."""
    return pair_key(relation_id, end << 1 | is_mirrored)


def relation_of(edge: Integers) -> Integers:
    return high_of(edge)


def end_of(edge: Integers) -> Integers:
    return low_of(edge) >> 1


def is_mirrored(edge: int) -> bool:
    return edge & 1 == 1


def unmirrored(edge: Integers) -> Integers:
    """The same for an edge and its mirror image, and the lower of their keys."""
    return edge & ~1
