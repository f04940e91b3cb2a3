"""A triple's split and truth, as one small number."""

from kg_dist.store.graph import SPLITS

TRAIN, VALID, TEST = range(3)
FALSE = 3
"""Added to the split of a false triple."""
KINDS = [(split, true) for true in (True, False) for split in SPLITS]


def kind_of(split: str | None, true: bool) -> int:
    """Triples that are yet to be split count as train."""
    return KINDS.index((split or "train", true))
