"""The prepared graph: Parquet tables under a manifest. Needs Arrow and NumPy only."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kg_dist.errors import UserError
from kg_dist.store.files import part_name, read_manifest, write_manifest

Triples = NDArray[np.int64]
"""[triples, 3]: head, relation and tail ids."""

SPLITS = ("train", "valid", "test")
COLUMNS = ("head", "relation", "tail")
_KIND = "kg-dist prepared graph"
_MANIFEST = "manifest.json"

_TRIPLES = pa.schema([(column, pa.int32()) for column in COLUMNS])
_ENTITIES = pa.schema([("id", pa.int32()), *((column, pa.large_string()) for column in ("label", "name", "type"))])
_RELATIONS = pa.schema(
    [
        ("id", pa.int32()),
        ("label", pa.large_string()),
        *((column, pa.int64()) for column in ("pairs", "heads", "tails")),
        ("category", pa.large_string()),
        *((column, pa.float64()) for column in ("theta", "theta_head", "theta_tail")),
    ]
)
_NEIGHBOURS = pa.schema(
    [
        ("entity", pa.int32()),
        ("neighbours", pa.large_list(pa.int32())),
        ("relations", pa.large_list(pa.int32())),
        ("outgoing", pa.large_list(pa.bool_())),
    ]
)
_FEW_VALUES = ["relation", "relations.list.element", "type"]


def _triple_folder(split: str, true: bool) -> str:
    return f"{'triples' if true else 'false_triples'}/{split}"


def is_prepared_graph(folder: Path) -> bool:
    return read_manifest(folder / _MANIFEST, _KIND) is not None


def join_triples(parts: list[Triples]) -> Triples:
    return np.concatenate([np.empty((0, 3), dtype=np.int64), *parts])


class GraphWriter:
    """Writes a prepared graph part by part. Entity and neighbour parts cover rising ranges of ids."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def entities(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"entities/{part_name(part, 'parquet')}", row_groups, _ENTITIES)

    def relations(self, table: pa.Table) -> None:
        self._write("relations.parquet", [table], _RELATIONS)

    def triples(self, split: str, true: bool, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"{_triple_folder(split, true)}/{part_name(part, 'parquet')}", row_groups, _TRIPLES)

    def neighbours(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"neighbours/{part_name(part, 'parquet')}", row_groups, _NEIGHBOURS)

    def finish(self, manifest: dict[str, Any]) -> None:
        write_manifest(self._folder / _MANIFEST, _KIND, manifest)

    def _write(self, name: str, row_groups: Iterable[pa.Table], schema: pa.Schema) -> None:
        file = self._folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with (
            file.open("wb") as stream,
            pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=_FEW_VALUES) as writer,
        ):
            for table in row_groups:
                writer.write_table(table.select(schema.names).cast(schema))


class PreparedGraph:
    """Reads a prepared graph, a part at a time."""

    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder / _MANIFEST, _KIND)
        if manifest is None:
            raise UserError(f"{folder} is not a prepared graph. Make one with `kg-dist prepare INPUT --out DIR`.")
        self.folder = folder
        self.manifest = manifest
        self.entity_count: int = manifest["counts"]["entities"]
        self.relation_count: int = manifest["counts"]["relations"]
        self.fingerprint: str = manifest["fingerprint"]
        self.options: dict[str, Any] = manifest["options"]
        self.partitions: int = self.options["prepare.partitions"]

    def triple_count(self, split: str, true: bool = True) -> int:
        return self.manifest["counts"][split if true else f"{split}_false"]

    def triple_part(self, split: str, part: int, true: bool = True) -> Triples:
        table = self._read_part(_triple_folder(split, true), part)
        return np.stack([table[column].to_numpy() for column in COLUMNS], axis=1).astype(np.int64)

    def triple_parts(self, *splits: str, true: bool = True) -> Iterator[Triples]:
        for split in splits:
            if self.triple_count(split, true):
                yield from (self.triple_part(split, part, true) for part in range(self.partitions))

    def fact_parts(self, *splits: str) -> Iterator[Triples]:
        """What the true triples of those splits make known."""
        return map(self.with_mirrors, self.triple_parts(*splits))

    def with_mirrors(self, triples: Triples) -> Triples:
        """Adds the reverse of each triple whose relation is declared symmetric."""
        if not (symmetric := self.options["split.symmetric"]):
            return triples
        is_symmetric = pc.is_in(self.relations["label"], pa.array(symmetric)).to_numpy()
        return np.concatenate([triples, triples[is_symmetric[triples[:, 1]], ::-1]])

    def entity_parts(self) -> Iterator[pa.Table]:
        """`id`, `label`, `name` and `type`, in order of id."""
        return (self._read_part("entities", part) for part in range(self.partitions))

    def neighbour_parts(self) -> Iterator[pa.Table]:
        """A row for every entity, in order of id."""
        return (self._read_part("neighbours", part) for part in range(self.partitions))

    @cached_property
    def relations(self) -> pa.Table:
        return self._read("relations.parquet")

    def relation_counts(self) -> NDArray[np.int64]:
        """[relations, 3]: the distinct pairs, heads and tails of each relation in train."""
        return np.stack([self.relations[column].to_numpy() for column in ("pairs", "heads", "tails")], axis=1)

    def _read_part(self, table: str, part: int) -> pa.Table:
        return self._read(f"{table}/{part_name(part, 'parquet')}")

    def _read(self, name: str) -> pa.Table:
        try:
            with pa.OSFile(os.fsencode(self.folder / name)) as stream:
                return pq.ParquetFile(stream).read()
        except (FileNotFoundError, pa.ArrowInvalid):
            raise UserError(f"{self.folder / name} is missing or damaged. Copy or prepare the graph again.") from None
