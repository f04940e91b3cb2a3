"""TranSparse's sparse degrees θ and patterns. NumPy only, because `prepare` uses them too."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from kg_dist.core.hashing import Purpose, hash_ids


def sparse_degrees(relation_counts: NDArray[np.int64], theta_min: float) -> NDArray[np.float64]:
    """relation_counts: [relations, 3] of pairs, heads and tails; returns [relations, 3] of θ, θ_head and θ_tail."""
    most_pairs, most_entities = relation_counts[:, 0].max(), relation_counts[:, 1:].max()
    return 1 - (1 - theta_min) * relation_counts / np.array([most_pairs, most_entities, most_entities])


def non_zero_count(theta: float, dim: int) -> int:
    # Rounded first, or (1 - 0.9) * 100² would fall to 999.
    return max(dim, math.floor(round((1 - theta) * dim * dim, 6)))


def band_pattern(theta: float, dim: int) -> NDArray[np.int64]:
    """Flat positions of the non-zeros: the diagonal, then mirrored pairs ever further from it."""
    rows, columns = np.triu_indices(dim, k=1)
    nearest = np.argsort(columns - rows, kind="stable")[: (non_zero_count(theta, dim) - dim) // 2]
    rows, columns = rows[nearest], columns[nearest]
    return np.concatenate([_diagonal(dim), rows * dim + columns, columns * dim + rows])


def scattered_pattern(theta: float, dim: int, seed: int, matrix: int) -> NDArray[np.int64]:
    """Flat positions of the non-zeros: the diagonal, then others drawn from the seed and the matrix's number."""
    others, count = _off_diagonal(dim), non_zero_count(theta, dim) - dim
    if not count:
        return _diagonal(dim)
    chosen = np.argpartition(hash_ids(seed, Purpose.PATTERN, matrix, others), count - 1)[:count]
    return np.concatenate([_diagonal(dim), np.sort(others[chosen])])


@functools.lru_cache(1)
def _off_diagonal(dim: int) -> NDArray[np.int64]:
    return np.flatnonzero(np.arange(dim * dim) % (dim + 1))


def _diagonal(dim: int) -> NDArray[np.int64]:
    return np.arange(dim) * (dim + 1)
