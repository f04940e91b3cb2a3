"""How much mining may do. It grows with the graph's triples, between a floor and a ceiling."""

from typing import NamedTuple

_USUAL_BUDGET = 2**15


class Limits(NamedTuple):
    exact_paths: int
    """A graph with no more paths than this is walked whole. That is worth more work than a larger sample would be."""
    sampled_paths: int
    """Any other is sampled until this many have been walked."""
    candidates: int
    """Walking also stops once this many rules have held for some pair. They take most of the memory."""
    rules: int
    """Those that are kept. Far more rules than triples can only be the same facts, spelt in many ways."""
    checked_triples: int
    """The sample from which supports are estimated, if the budget cut the walks."""


def mining_limits(triples: int, budget: int) -> Limits:
    effort = max(1, budget / _USUAL_BUDGET)
    return Limits(
        exact_paths=_between(2**25, 4500 * triples * effort, 600_000_000),
        sampled_paths=int(_between(2**25, 2000 * triples, 150_000_000) * effort),
        candidates=_between(2**20, 32 * triples * effort, 8_000_000),
        rules=_between(2**17, 16 * triples, 1_000_000),
        checked_triples=_between(512, triples / 40, 8192),
    )


def _between(lowest: int, value: float, highest: int) -> int:
    return int(min(max(lowest, value), highest))
