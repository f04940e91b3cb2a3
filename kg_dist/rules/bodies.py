"""A rule's body, the relation ids along a path, as one number.

Its digits, in the base 2 * relations + 1, are each step's relation id plus one. So a longer body has a higher code, and
the bodies that continue one have consecutive codes.
"""

import numpy as np

from kg_dist.graph.queries import Ids


def code_base(inverses: Ids) -> int:
    return len(inverses) + 1


def steps_of(code: int, base: int) -> list[int]:
    return [*steps_of(code // base, base), code % base - 1] if code else []


def first_steps(codes: Ids, base: int) -> Ids:
    """The relation id that each body begins with."""
    while (codes >= base).any():
        codes = np.where(codes >= base, codes // base, codes)
    return codes - 1


def with_prefixes(codes: Ids, base: int) -> Ids:
    """Sorted: those bodies and every beginning of one."""
    levels = [codes]
    while len(levels[-1]):
        levels.append(levels[-1][levels[-1] >= base] // base)
    return np.unique(np.concatenate(levels))


def walked_backwards(codes: Ids, inverses: Ids) -> Ids:
    """The bodies of the same paths, from their other end."""
    base, reverse = code_base(inverses), np.zeros_like(codes)
    while codes.any():
        reverse = np.where(codes, reverse * base + inverses[codes % base - 1] + 1, reverse)
        codes = codes // base
    return reverse
