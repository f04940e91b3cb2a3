"""Which of a graph's triples a model answers with, which it is tested with, and which entities it has learnt."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.store.graph import SPLITS, PreparedGraph

Splits = tuple[str, ...]

TRAIN: Splits = ("train",)


def answering_splits(graph: PreparedGraph) -> Splits:
    """Every fact that the user gave, except for a test split of their own."""
    return _filled(graph, ("train", "valid") if graph.manifest["split"] == "given" else SPLITS)


def splits_for_ranking(graph: PreparedGraph, split: str) -> Splits:
    """What paths go through while that split is ranked. What only stands in for validation triples is train's."""
    return _filled(graph, ("train", "valid")) if split == "test" and graph.manifest["valid_is_from_train"] else TRAIN


def trained_entities(graph: PreparedGraph) -> NDArray[np.bool_] | None:
    """[entities]: whether each has a training triple. None if all have."""
    if not graph.manifest["degrees"]["none"]:
        return None
    is_trained = np.zeros(graph.entity_count, bool)
    for part in graph.triple_parts("train"):
        is_trained[part[:, ::2]] = True
    return is_trained


def _filled(graph: PreparedGraph, splits: Splits) -> Splits:
    return tuple(split for split in splits if graph.triple_count(split) or graph.triple_count(split, true=False))
