"""What a model and its ancestors were trained on, so that no later run is tested on it. Needs Arrow and NumPy only."""

import io
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.core.hashing import splitmix64
from kg_dist.core.labels import normalised_labels
from kg_dist.core.paths import AnyPath, locate
from kg_dist.store.checksums import CheckedFiles, Checksums, checksum
from kg_dist.store.files import MANIFEST, durable, open_manifest, read_manifest
from kg_dist.store.graph import PreparedGraph, Triples, join_triples

LINEAGE = "lineage.npy"
_LABELS_AT_ONCE = 2**15

Hashes = NDArray[np.uint64]


def hash_labels(labels: pa.Array | pa.ChunkedArray, seed: int) -> Hashes:
    """XXH3, whose definition is fixed. Polars' own hash may change between its versions."""
    binary = labels.cast(pa.large_binary())
    slices = (binary.slice(start, _LABELS_AT_ONCE) for start in range(0, len(labels), _LABELS_AT_ONCE))
    texts = itertools.chain.from_iterable(part.to_numpy(zero_copy_only=False).tolist() for part in slices)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts, itertools.repeat(seed)), np.uint64, len(labels))


def label_keys(labels: pa.Array | pa.ChunkedArray) -> Hashes:
    """What stands for each label in a lineage. It follows no seed, and is the same for all its spellings."""
    return hash_labels(normalised_labels(labels), 0)


class LabelKeys(NamedTuple):
    """The `label_keys` of a graph, by id."""

    entities: Hashes
    relations: Hashes

    @classmethod
    def of_graph(cls, graph: PreparedGraph) -> Self:
        entities = np.concatenate([label_keys(part["label"]) for part in graph.entity_parts()])
        return cls(entities, label_keys(graph.relations["label"]))

    def of_triples(self, triples: Triples) -> Hashes:
        """Lineages store these, so the formula must never change."""
        heads, relations, tails = triples.T
        state = splitmix64(self.entities[heads])
        return splitmix64(splitmix64(state ^ self.relations[relations]) ^ self.entities[tails])


@dataclass(frozen=True, eq=False)
class Lineage:
    """A set of triples by label, in 8 bytes each."""

    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    """Rising and distinct."""

    @classmethod
    def of_graph(cls, graph: PreparedGraph, split: str = "train", keys: LabelKeys | None = None) -> "Lineage":
        """The true triples of that split. keys: the graph's, if they are at hand."""
        return _joined(map((keys or LabelKeys.of_graph(graph)).of_triples, graph.triple_parts(split)))

    @classmethod
    def of_labels(cls, heads: pa.Array, relations: pa.Array, tails: pa.Array) -> "Lineage":
        keys = LabelKeys(np.concatenate([label_keys(heads), label_keys(tails)]), label_keys(relations))
        return _joined([keys.of_triples(np.arange(len(heads))[:, None] + np.array([0, 0, len(heads)]))])

    @classmethod
    def of_origin(cls, location: str) -> "Lineage":
        """location: as in `train.init_from`. Nothing is known of plain vectors."""
        return _of_origin(location, frozenset())

    @classmethod
    def read(cls, files: CheckedFiles) -> "Lineage":
        return cls(np.load(io.BytesIO(files.read(LINEAGE)))) if files.has(LINEAGE) else cls()

    def write(self, folder: AnyPath) -> Checksums:
        if not len(self):
            return {}
        np.save(content := io.BytesIO(), self.hashes)
        with durable(folder / LINEAGE) as stream:
            stream.write(content.getvalue())
        return {LINEAGE: checksum(content.getvalue())}

    def __len__(self) -> int:
        return len(self.hashes)

    def union(self, other: "Lineage") -> "Lineage":
        return _joined([self.hashes, other.hashes])

    def without(self, other: "Lineage") -> "Lineage":
        return Lineage(self.hashes[~other.holds(self.hashes)])

    def holds(self, hashes: Hashes) -> NDArray[np.bool_]:
        if not len(self):
            return np.zeros(len(hashes), bool)
        return self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes

    def gives_away(self, triples: Triples, keys: LabelKeys, twin_classes: NDArray[np.integer]) -> NDArray[np.bool_]:
        """[triples]: whether it holds each, or any triple between the same ends under a twin of its relation."""
        is_held, classes = self.holds(keys.of_triples(triples)), twin_classes[triples[:, 1]]
        open_cases = np.flatnonzero(~is_held & (classes >= 0))
        for twin_class in np.unique(classes := classes[open_cases]):
            members = open_cases[classes == twin_class]
            twins = triples[members]
            for relation in np.flatnonzero(twin_classes == twin_class):
                twins[:, 1] = relation
                is_held[members] |= self.holds(keys.of_triples(twins)) | self.holds(keys.of_triples(twins[:, ::-1]))
        return is_held

    def trained_among(self, graph: PreparedGraph, split: str) -> Triples:
        """The true triples of that split which this gives away. What the graph's own train holds is not counted."""
        if not len(self):
            return join_triples([])
        keys, classes = LabelKeys.of_graph(graph), graph.twin_classes()
        own = Lineage.of_graph(graph, keys=keys)
        earlier = self.without(own)
        return join_triples(
            [
                part[earlier.gives_away(part, keys, classes) & ~own.holds(keys.of_triples(part))]
                for part in graph.triple_parts(split)
            ]
        )


def _joined(parts: Iterable[Hashes]) -> Lineage:
    hashes = np.concatenate([np.empty(0, np.uint64), *parts])
    hashes.sort()
    return Lineage(np.delete(hashes, np.flatnonzero(hashes[1:] == hashes[:-1])))


def _of_origin(location: str, descendants: frozenset[str]) -> Lineage:
    """descendants: the models that led here. A path that was noted long ago may now hold one of them."""
    if export := _export_around(locate(location)):
        return Lineage.read(export)
    from kg_dist.store.origins import open_origin  # It imports torch.

    if isinstance(model := open_origin(location), list) or str(model.folder) in descendants:
        return Lineage()
    lineage = Lineage.of_graph(model.graph).union(Lineage.read(model.checked))
    if ancestor := (read_manifest(model.folder / MANIFEST, "kg-dist model") or {}).get("unrecorded_ancestor"):
        try:
            return lineage.union(_of_origin(ancestor, descendants | {str(model.folder)}))
        except UserError:  # It is gone.
            return lineage
    return lineage


def _export_around(path: AnyPath) -> CheckedFiles | None:
    """path: an export, its folder of entities, or a file in either."""
    folder = path.parent if path.is_file() else path
    for place in (folder, folder.parent) if folder.name == "entities" else (folder,):
        manifest, files = open_manifest(place / "export.json", "kg-dist export", "Export the model again.")
        if manifest:
            return files
    return None
