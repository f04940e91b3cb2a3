"""A model's `index/`: its facts and labels, laid out so that a query reads only what concerns it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.core.errors import writing_to
from kg_dist.graph.facts import Splits, answering_splits, trained_entities
from kg_dist.graph.index import GraphIndex, inverse_ids, write_index
from kg_dist.store.arrays import mapped_array
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples
from kg_dist.store.labels import LabelTable, write_labels

_TRAINED = "trained.npy"


class Facts(NamedTuple):
    """A model's triples, by what it does with them. Most models have only the first kind."""

    on_paths: GraphIndex
    off_paths: GraphIndex
    """Further ones that it was given, if it is older than paths through held-out triples."""
    test: GraphIndex
    """A test split of the user's own. They are known, but the model is to know nothing about them."""
    false: GraphIndex
    false_test: GraphIndex

    def with_changes(self, true: Triples, false: Triples, unknown: Triples, entity_count: int) -> "Facts":
        """Whatever those triples were, that is what they are now."""
        none, everything = true[:0], np.concatenate([true, false, unknown])
        overlays = {
            "on_paths": (true, np.concatenate([false, unknown])),
            "false": (false, np.concatenate([true, unknown])),
        }
        return Facts._make(
            index.with_changes(*overlays.get(kind, (none, everything)), entity_count)
            for kind, index in self._asdict().items()
        )


class ModelIndex(NamedTuple):
    facts: Facts
    labels: LabelTable
    trained: NDArray[np.bool_] | None
    """[entities]: whether each has a training triple. None if all have."""

    @classmethod
    def mapped(cls, files: CheckedFiles, graph: PreparedGraph, path_splits: Splits) -> Self:
        indexes = dict.fromkeys(Facts._fields, GraphIndex.empty(graph.entity_count, inverse_ids(graph)))
        for kind, _, true in _filled_kinds(graph, path_splits):
            indexes[kind] = GraphIndex.mapped(files.under(kind), graph, true)
        trained = mapped_array(files, _TRAINED) if graph.manifest["degrees"]["none"] else None
        return cls(Facts(**indexes), LabelTable.mapped(files), trained)


@contextmanager
def written_index(graph: PreparedGraph, path_splits: Splits) -> Iterator[CheckedFiles]:
    """In a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="kg-dist-index-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with writing_to(folder):
            for kind, splits, true in _filled_kinds(graph, path_splits):
                (folder / kind).mkdir()
                write_index(graph, folder / kind, splits, true)
            write_labels(graph.entity_parts(), folder)
            if (trained := trained_entities(graph)) is not None:
                np.save(folder / _TRAINED, trained)
        yield CheckedFiles(folder, None)


def _filled_kinds(graph: PreparedGraph, path_splits: Splits) -> Iterator[tuple[str, Splits, bool]]:
    """The fields of `Facts` that have triples, with their splits and their truth."""
    given = answering_splits(graph)
    off_paths = tuple(split for split in given if split not in path_splits)
    test = tuple(split for split in SPLITS if split not in given)
    kinds = (path_splits, True), (off_paths, True), (test, True), (given, False), (test, False)
    for kind, (splits, true) in zip(Facts._fields, kinds, strict=True):
        if any(graph.triple_count(split, true) for split in splits):
            yield kind, splits, true
