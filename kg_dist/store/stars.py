"""A graph's `stars/`: its training triples in blocks, each with all that a worker must know about their entities."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from kg_dist.core.paths import AnyPath
from kg_dist.store.checksums import CheckedFiles, Checksums, checksum
from kg_dist.store.files import MANIFEST, durable, open_manifest, write_manifest
from kg_dist.store.graph import PreparedGraph

_KIND = "kg-dist stars"
Int32s = NDArray[np.int32]
Float32s = NDArray[np.float32]


class Lists(NamedTuple):
    """How much of each entity's neighbour list is wanted, or stored."""

    longest: int
    has_relations: bool


class StarBlock(NamedTuple):
    triples: Int32s
    """[triples, 3], star by star."""
    weights: Float32s
    """[triples], or empty if the graph has none."""
    false_triples: Int32s
    """[false triples, 3]: some of those in train that answer the same queries."""
    entities: Int32s
    """[entities], rising: the ends of both."""
    degrees: Float32s
    """[entities]: the summed weight of each one's triples in the whole graph."""
    block_counts: Int32s
    """[entities]: how many blocks hold each."""
    list_lengths: Int32s
    """[entities]"""
    neighbours: Int32s
    """Their lists, end to end."""
    relation_ids: Int32s
    """Like `neighbours`, or empty."""


def write_block(folder: AnyPath, number: int, block: StarBlock) -> Checksums:
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in block._asdict().items()})
    with durable(folder / _file(number)) as stream:
        stream.write(content)
    return {_file(number): checksum(content)}


class Stars:
    def __init__(self, manifest: Mapping, files: CheckedFiles) -> None:
        self._files, self._list_lengths = files, manifest["list_lengths"]
        self.sizes: NDArray[np.int64] = np.array(manifest["sizes"])
        """[blocks]: the triples of each."""

    @classmethod
    def open(cls, folder: AnyPath, graph: PreparedGraph, wanted: Lists) -> Self | None:
        """None unless the folder holds that graph's blocks, with at least those lists."""
        manifest, files = open_manifest(folder / MANIFEST, _KIND, f"Delete {folder}, and repeat the command.")
        if manifest is None or manifest["graph"] != graph.fingerprint:
            return None
        is_enough = manifest["longest"] >= wanted.longest and manifest["has_relations"] >= wanted.has_relations
        return cls(manifest, files) if is_enough else None

    @staticmethod
    def finish(
        folder: AnyPath,
        graph: PreparedGraph,
        lists: Lists,
        sizes: list[int],
        list_lengths: list[int],
        checksums: Checksums,
    ) -> None:
        """list_lengths: over all blocks, how many lists have 0, 1, 2... neighbours."""
        described = {"graph": graph.fingerprint, **lists._asdict(), "sizes": sizes, "list_lengths": list_lengths}
        write_manifest(folder / MANIFEST, _KIND, described | {"checksums": checksums})

    def block(self, number: int) -> StarBlock:
        return StarBlock(**safetensors.numpy.load(self._files.read(_file(number))))

    def rows_per_triple(self, longest: int) -> float:
        """At most, with lists cut to that length. Blocks that train together share some."""
        rows = sum(count * (1 + min(length, longest)) for length, count in enumerate(self._list_lengths))
        return rows / int(self.sizes.sum())


def _file(number: int) -> str:
    return f"block-{number:05d}.safetensors"
