"""Counts the labels that look alike but stay apart, such as those that differ in letter case."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.core.labels import folded_labels
from kg_dist.preparation.scratch import Scratch, arrays
from kg_dist.store.lineage import hash_labels

FOLDED = "folded"


class LookAlikes(NamedTuple):
    labels: int
    """Those that look like another."""
    example: tuple[int, ...]
    """The ids of two that look alike, or none."""

    @classmethod
    def among(cls, labels: pa.Array) -> Self:
        """labels: by id."""
        return cls.of_hashes(_hashes(labels), np.arange(len(labels)))

    @classmethod
    def of_hashes(cls, hashes: NDArray[np.uint64], ids: NDArray[np.int64]) -> Self:
        rising = np.sort(hashes)
        repeats = np.flatnonzero(rising[1:] == rising[:-1])
        example = sorted(ids[hashes == rising[repeats[0]]].tolist())[:2] if len(repeats) else ()
        return cls(len(np.union1d(repeats, repeats + 1)), tuple(example))

    def joined(self, other: "LookAlikes") -> "LookAlikes":
        return LookAlikes(self.labels + other.labels, self.example or other.example)


def send_folded(scratch: Scratch, bucket: int, labels: pa.Array) -> None:
    """labels: a bucket's entities, in the order of their ids."""
    hashes = _hashes(labels)
    places = np.arange(len(labels), dtype=np.uint32)
    scratch.send(FOLDED, bucket, {"hash": hashes, "place": places}, scratch.by_hash(hashes))


def find_look_alikes(scratch: Scratch, first_ids: Sequence[int], bucket: int) -> LookAlikes:
    """first_ids: of each bucket of labels."""
    received = list(scratch.receive(FOLDED, bucket))
    hashes, places = arrays(pa.Table.from_batches(received), "hash", "place")
    return LookAlikes.of_hashes(hashes, np.repeat(first_ids[: len(received)], list(map(len, received))) + places)


def _hashes(labels: pa.Array) -> NDArray[np.uint64]:
    return hash_labels(folded_labels(labels), 0)
