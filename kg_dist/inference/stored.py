"""A stored model's parts, ready to use. Those that are large stay on disk, and are read a file at a time."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from kg_dist.evaluation.vectors import Vectors
from kg_dist.kernels.catalogue import EAGER, Kernels
from kg_dist.models.catalogue import build_scorer
from kg_dist.models.scorer import Scorer
from kg_dist.store.model import VECTORS, StoredModel
from kg_dist.training import memory
from kg_dist.training.group import Group
from kg_dist.training.table import ShardedTable

Part = TypeVar("Part")


def load_scorer(stored: StoredModel, kernels: Kernels = EAGER) -> Scorer:
    scorer = build_scorer(stored.config, stored.graph.relation_counts(), kernels)
    scorer.load_state_dict(stored.scorer_state())
    return scorer.eval().requires_grad_(False)


def load_vectors(stored: StoredModel, scorer: Scorer) -> Vectors:
    vectors = _StoredVectors(stored, scorer.width)
    return ShardedTable.holding(vectors) if vectors.is_small else vectors


def kept_if_small(read: Callable[[], Iterable[Part]], size: int) -> Callable[[], Iterable[Part]]:
    """size: of all the parts, in bytes."""
    return functools.cache(lambda: list(read())) if size <= memory.KEPT_BYTES else read


class _StoredVectors(Vectors):
    def __init__(self, stored: StoredModel, width: int) -> None:
        super().__init__(Group(), stored.graph.entity_count, width)
        self._files = stored.vector_files

    def take(self, ids: Tensor) -> Tensor:
        return self._files.take(VECTORS, ids) if len(ids) else torch.empty(0, self.width)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        return ((first, tensors[VECTORS]) for first, tensors in self._files.blocks(0, self.count))
