"""The prepared graph: Parquet tables under a manifest. Needs Arrow and NumPy only."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, files_under
from kg_dist.store.arrays import mapped_array
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.files import MANIFEST, durable, is_vacant, open_manifest, part_name, read_manifest, write_manifest

Triples = NDArray[np.int64]
"""[triples, 3]: head, relation and tail ids."""

SPLITS = ("train", "valid", "test")
COLUMNS = ("head", "relation", "tail")
_RELATIONS_FILE = "relations.parquet"
_UNLINKED = "unlinked_entities"
STARS = "stars"
"""It has a manifest of its own, and a model's copy of the graph leaves it out."""
FEATURES = "features.npy"
_DETAILS, _RELATION_NAMES, _ALIASES = "details", "relation_names.parquet", "aliases.parquet"
_ALIAS_LINKS, _EVENTS = "alias_links.parquet", "events"
TABLES = (
    FEATURES,
    "entities",
    _UNLINKED,
    _DETAILS,
    _RELATION_NAMES,
    _ALIASES,
    _ALIAS_LINKS,
    _RELATIONS_FILE,
    "triples",
    "false_triples",
    _EVENTS,
    "neighbours",
    STARS,
)
"""The entries of its folder, beside the manifest."""
SCRATCH = "scratch"
MOST_COUNTED = 2_000_000
_KIND = "kg-dist prepared graph"

_TRIPLES = pa.schema([(column, pa.int32()) for column in COLUMNS])
_TEXT = pa.large_string()
_NUMBERS = pa.large_list(pa.struct({"attribute": _TEXT, "value": pa.float64()}))
DESCRIPTIONS = pa.schema({**dict.fromkeys(("label", "name", "type", "description"), _TEXT), "numbers": _NUMBERS})
DESCRIBED = DESCRIPTIONS.names
_ENTITIES = pa.schema({"id": pa.int32(), "label": _TEXT, "name": _TEXT, "type": _TEXT})
_OF_DETAILS = pa.schema({"id": pa.int32(), "description": _TEXT, "numbers": _NUMBERS})
ALIAS_LINKS = pa.schema(
    {"alias": _TEXT, "relation": _TEXT, "other": _TEXT, "outgoing": pa.bool_(), "is_shared": pa.bool_()}
)
_SMALL_TABLES = {
    _RELATION_NAMES: pa.schema({"label": _TEXT, "name": _TEXT}),
    _ALIASES: pa.schema({"alias": _TEXT, "label": _TEXT}),
    _ALIAS_LINKS: ALIAS_LINKS,
}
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


class WeightedTriples(NamedTuple):
    triples: Triples
    weights: NDArray[np.float32] | None = None
    """[triples]. None if the graph has no weights."""

    def take(self, which: slice | NDArray[np.int64]) -> "WeightedTriples":
        triples = self.triples[which] if isinstance(which, slice) else self.triples.take(which, axis=0)
        return WeightedTriples(triples, None if self.weights is None else self.weights[which])


def _as_triples(table: pa.Table) -> Triples:
    return np.stack([table[column].to_numpy() for column in COLUMNS], axis=1).astype(np.int64)


def _triple_folder(split: str, true: bool) -> str:
    return f"{'triples' if true else 'false_triples'}/{split}"


def is_prepared_graph(folder: AnyPath) -> bool:
    """Also one whose manifest is damaged, so that its tables are never taken for a dump."""
    has_tables = (folder / _RELATIONS_FILE).is_file() and (folder / "neighbours" / part_name(0, "parquet")).is_file()
    return (has_tables and not is_vacant(folder, (SCRATCH, *TABLES))) or read_manifest(
        folder / MANIFEST, _KIND
    ) is not None


def table_files(folder: AnyPath) -> list[str]:
    return [name for name in files_under(folder) if name.partition("/")[0] in TABLES and "/." not in name]


def join_triples(parts: list[Triples]) -> Triples:
    return np.concatenate([np.empty((0, 3), dtype=np.int64), *parts])


def shard_range(count: int, index: int, shards: int) -> tuple[int, int]:
    """The range of a table's rows that one partition holds, or that one worker owns."""
    return count * index // shards, count * (index + 1) // shards


def twin_classes(twins: Iterable[Mapping[str, Any]], is_symmetric: NDArray[np.bool_]) -> NDArray[np.int64]:
    """twins: as a manifest lists them. Returns [relations]: the lowest id that twins connect each with, or -1."""
    relations, others = np.array([(twin["relation"], twin["other"]) for twin in twins], np.int64).reshape(-1, 2).T
    classes, has_twins = np.arange(len(is_symmetric)), is_symmetric.copy()
    has_twins[relations] = True
    while (classes[relations] != classes[others]).any():
        np.minimum.at(classes, relations, classes[others])
    return np.where(has_twins, classes, -1)


class GraphWriter:
    """Writes a prepared graph part by part. Entity and neighbour parts cover rising ranges of ids."""

    def __init__(self, folder: AnyPath, has_weights: bool = False, times: str | None = None) -> None:
        """times: whether the triples have `numbers` or `dates`, if they have times."""
        self._folder = folder
        time = pa.field("time", pa.timestamp("us") if times == "dates" else pa.float64())
        self._triples = pa.schema([*_TRIPLES, *[pa.field("weight", pa.float32())] * has_weights, *[time] * bool(times)])

    def entities(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"entities/{part_name(part, 'parquet')}", row_groups, _ENTITIES)

    def unlinked_entities(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"{_UNLINKED}/{part_name(part, 'parquet')}", row_groups, DESCRIPTIONS)

    def details(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"{_DETAILS}/{part_name(part, 'parquet')}", row_groups, _OF_DETAILS)

    def names(self, relation_names: pa.Table, aliases: pa.Table, alias_links: pa.Table) -> None:
        for (name, schema), table in zip(_SMALL_TABLES.items(), (relation_names, aliases, alias_links), strict=True):
            if len(table):
                self._write(name, [table], schema)

    def relations(self, table: pa.Table) -> None:
        self._write(_RELATIONS_FILE, [table], _RELATIONS)

    def triples(self, split: str, true: bool, part: int, row_groups: Iterable[pa.Table]) -> None:
        """Times come as floats: NaN if absent, and microseconds since 1970 for dates."""
        row_groups = map(self._with_stored_times, row_groups) if "time" in self._triples.names else row_groups
        self._write(f"{_triple_folder(split, true)}/{part_name(part, 'parquet')}", row_groups, self._triples)

    def events(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"{_EVENTS}/{part_name(part, 'parquet')}", map(self._with_stored_times, row_groups), self._triples)

    def neighbours(self, part: int, row_groups: Iterable[pa.Table]) -> None:
        self._write(f"neighbours/{part_name(part, 'parquet')}", row_groups, _NEIGHBOURS)

    def written_labels(self, parts: int) -> Iterator[pa.Table]:
        files = (self._folder / "entities" / part_name(part, "parquet") for part in range(parts))
        return (pq.ParquetFile(pa.BufferReader(file.read_bytes())).read(["label"]) for file in files)

    def finish(self, manifest: dict[str, Any]) -> None:
        write_manifest(self._folder / MANIFEST, _KIND, manifest)

    def _with_stored_times(self, table: pa.Table) -> pa.Table:
        times = pc.if_else(pc.is_nan(table["time"]), None, table["time"])
        is_date = pa.types.is_timestamp(self._triples.field("time").type)
        return table.drop_columns("time").append_column(
            "time", times.cast(pa.int64(), safe=False) if is_date else times
        )

    def _write(self, name: str, row_groups: Iterable[pa.Table], schema: pa.Schema) -> None:
        with (
            durable(self._folder / name) as stream,
            pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=_FEW_VALUES) as writer,
        ):
            for table in row_groups:
                writer.write_table(table.select(schema.names).cast(schema))


class PreparedGraph:
    """Reads a prepared graph, a part at a time."""

    def __init__(self, folder: AnyPath, within: CheckedFiles | None = None) -> None:
        """within: its files, if they are part of a model, whose manifest then vouches for them."""
        way_out = f"Restore it from a copy, or delete {folder} and repeat the command that prepared it."
        manifest, own = open_manifest(folder / MANIFEST, _KIND, way_out)
        if within:
            within.verify([MANIFEST])
        self.checked = within or own
        if manifest is None:
            if within or (folder / _RELATIONS_FILE).is_file():
                raise self.checked.fault(MANIFEST)
            raise UserError(f"{folder} is not a prepared graph. Make one with `kg-dist prepare INPUT --out DIR`.")
        self.folder = folder
        self.manifest = manifest
        self.entity_count: int = manifest["counts"]["entities"]
        self.relation_count: int = manifest["counts"]["relations"]
        self.fingerprint: str = manifest["fingerprint"]
        self.options: dict[str, Any] = manifest["options"]
        self.mean_weight: float | None = manifest["mean_weight"]
        """Of the training triples. None if they have no weights."""
        self.partitions: int = self.options["prepare.partitions"]

    def files(self) -> list[str]:
        """Paths from its folder, where the user may keep other things too. The manifest is not among them."""
        return sorted(set(self.checked.checksums or ()) - {MANIFEST})

    def verify(self) -> None:
        """Refuses a graph that has a damaged file."""
        self.checked.verify()

    def triple_count(self, split: str, true: bool = True) -> int:
        return self.manifest["counts"][split if true else f"{split}_false"]

    def triple_part(self, split: str, part: int, true: bool = True) -> Triples:
        return _as_triples(self._read_part(_triple_folder(split, true), part, list(COLUMNS)))

    def triple_table(self, split: str, part: int, true: bool = True) -> pa.Table:
        """With `weight` and `time`, if the graph has them."""
        return self._read_part(_triple_folder(split, true), part)

    @property
    def events(self) -> dict[str, Any] | None:
        """What the manifest says of them. Only a graph that is split by time has any."""
        return self.manifest.get("events")

    def event_count(self, split: str) -> int:
        return self.manifest["events"]["counts"][split]

    def event_table(self, part: int) -> pa.Table:
        """As `triple_table`, of all splits, with a row for each time at which a true triple occurs."""
        return self._read_part(_EVENTS, part)

    def period(self, split: str) -> tuple[float, float]:
        """Its events are from the first of these times on, and before the second."""
        bounds = [-np.inf, *(np.inf if start is None else start for start in self.manifest["events"]["starts"]), np.inf]
        return bounds[SPLITS.index(split)], bounds[SPLITS.index(split) + 1]

    def kind_of_times(self) -> str | None:
        """`numbers` or `dates`. None if it has no times."""
        first = next(iter(self.manifest["periods"].values()), [None])[0]
        return first and ("dates" if first.count("-") >= 2 and "e" not in first else "numbers")

    def training_part(self, part: int) -> WeightedTriples:
        return self.weighted_part("train", part)

    def weighted_part(self, split: str, part: int) -> WeightedTriples:
        if self.mean_weight is None:
            return WeightedTriples(self.triple_part(split, part))
        table = self._read_part(_triple_folder(split, True), part, [*COLUMNS, "weight"])
        return WeightedTriples(_as_triples(table), table["weight"].to_numpy())

    def triple_parts(self, *splits: str, true: bool = True) -> Iterator[Triples]:
        for split in splits:
            if self.triple_count(split, true):
                yield from (self.triple_part(split, part, true) for part in range(self.partitions))

    def training_sample(self) -> Iterator[Triples]:
        """Enough parts to count popularity in. Each is a random sample, so the first few stand for a large graph."""
        return (self.triple_part("train", part) for part in self.sampled_parts())

    def sampled_parts(self) -> range:
        return range(self.partitions)[: -(-MOST_COUNTED * self.partitions // self.triple_count("train"))]

    def fact_parts(self, *splits: str, true: bool = True) -> Iterator[Triples]:
        """What the triples of those splits make known."""
        return map(self.with_mirrors, self.triple_parts(*splits, true=true))

    def with_mirrors(self, triples: Triples) -> Triples:
        """Adds the reverse of each triple whose relation is declared symmetric."""
        if not self.options["split.symmetric"]:
            return triples
        return np.concatenate([triples, triples[self.is_symmetric()[triples[:, 1]], ::-1]])

    def is_symmetric(self) -> NDArray[np.bool_]:
        """[relations]: whether each is declared so."""
        declared = pa.array(self.options["split.symmetric"] or [], pa.large_string())
        return pc.is_in(self.relations["label"], declared).to_numpy()

    def twin_classes(self) -> NDArray[np.int64]:
        """[relations]: the lowest id in each one's class of twins, or -1. One declared symmetric is its own twin."""
        return twin_classes(self.manifest["twins"], self.is_symmetric())

    def entity_parts(self) -> Iterator[pa.Table]:
        """`id`, `label`, `name` and `type`, in order of id."""
        return map(self.entity_part, range(self.partitions))

    def entity_part(self, part: int) -> pa.Table:
        return self._read_part("entities", part)

    def described_parts(self) -> Iterator[pa.Table]:
        """`label`, `name`, `type`, `description` and `numbers`, in order of id."""
        has_details = self.manifest["entities"]["described"] or self.manifest["entities"]["with_numbers"]
        for part, entities in enumerate(self.entity_parts()):
            details = self._read_part(_DETAILS, part) if has_details else None
            texts, numbers = (
                details[name] if details else pa.nulls(len(entities), DESCRIPTIONS.field(name).type)
                for name in DESCRIBED[3:]
            )
            yield pa.table([*entities.columns[1:], texts, numbers], schema=DESCRIPTIONS)

    @cached_property
    def relation_names(self) -> pa.Table:
        """`label` and `name`, of those that have one."""
        return self._read_small(_RELATION_NAMES)

    @cached_property
    def aliases(self) -> pa.Table:
        """Each `alias` of `input.same_as`, and the `label` of its entity."""
        return self._read_small(_ALIASES)

    @property
    def alias_links(self) -> pa.Table:
        """By label, the links that the aliases had."""
        return self._read_small(_ALIAS_LINKS)

    @cached_property
    def unlinked_entities(self) -> pa.Table:
        """As `described_parts`, of those that `input.entities` describes, but no triple names."""
        parts = range(self.partitions if self.manifest["entities"]["unlinked"] else 0)
        return pa.concat_tables([DESCRIPTIONS.empty_table(), *(self._read_part(_UNLINKED, part) for part in parts)])

    @cached_property
    def entity_types(self) -> tuple[list[str], NDArray[np.int32]]:
        """The types' names, and for each entity 0 if it has none, or else its type's place among them plus one."""
        if not self.manifest["entities"]["typed"]:
            return [], np.zeros(self.entity_count, np.int32)
        parts = [self._read_part("entities", n, ["type"])["type"].dictionary_encode() for n in range(self.partitions)]
        names = sorted({name for part in parts for name in part.unique().to_pylist()} - {None})
        codes = (pc.index_in(part, pa.array(names, pa.large_string())).fill_null(-1).to_numpy() + 1 for part in parts)
        return names, np.concatenate(list(codes))

    def features(self) -> NDArray[np.float32]:
        """[entities, features], mapped. Most graphs have none."""
        if not self.checked.has(FEATURES):
            return np.empty((self.entity_count, 0), np.float32)
        return mapped_array(self.checked, FEATURES).reshape(self.entity_count, -1)

    def neighbour_parts(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """A row for every entity, in order of id."""
        return (self.neighbour_part(part, columns) for part in range(self.partitions))

    def neighbour_part(self, part: int, columns: list[str] | None = None) -> pa.Table:
        return self._read_part("neighbours", part, columns)

    def neighbour_count(self, longest: int) -> int:
        """Over all lists, when each is cut to its first `longest`."""
        return sum(min(length, longest) * lists for length, lists in self.manifest["neighbour_lists"])

    def adjacency_integer_size(self, longest: int) -> int:
        """The bytes of an integer that can count those."""
        return 4 if self.neighbour_count(longest) < 2**31 else 8

    @cached_property
    def relations(self) -> pa.Table:
        return self._read(_RELATIONS_FILE)

    def relation_counts(self) -> NDArray[np.int64]:
        """[relations, 3]: the distinct pairs, heads and tails of each relation in train."""
        return np.stack([self.relations[column].to_numpy() for column in ("pairs", "heads", "tails")], axis=1)

    def _read_small(self, name: str) -> pa.Table:
        return self._read(name) if name in (self.checked.checksums or ()) else _SMALL_TABLES[name].empty_table()

    def _read_part(self, table: str, part: int, columns: list[str] | None = None) -> pa.Table:
        return self._read(f"{table}/{part_name(part, 'parquet')}", columns)

    def _read(self, name: str, columns: list[str] | None = None) -> pa.Table:
        # Arrow's threads may let go of these bytes late, and that aborts a Python which is already ending.
        return pq.ParquetFile(pa.BufferReader(self.checked.read(name)), pre_buffer=False).read(
            columns, use_threads=False
        )
