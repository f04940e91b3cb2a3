"""Labels become ids, whatever order they came in.

Each bucket of rows asks for the ids of its distinct labels. A label's hash names the bucket that answers, and ids
follow that hash, so any range of them is a random sample. What is hashed is the label's normalised form, so all the
spellings of one label meet in one bucket.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kg_dist.core.labels import normalised_labels, words_in
from kg_dist.ingest.formats.descriptions import FROM_ALIAS, FROM_ENDS, FROM_TABLE, SCHEMA
from kg_dist.preparation.blocks import BLOCKS, Block
from kg_dist.preparation.look_alikes import send_folded
from kg_dist.preparation.scratch import Column, Scratch, arrays
from kg_dist.store.graph import DESCRIBED
from kg_dist.store.lineage import LabelKeys, hash_labels, label_keys

CODES, LABELS, DESCRIPTIONS, ENTITIES = "codes", "labels", "descriptions", "entities"
UNLINKED, RELATION_SPELLINGS = "unlinked", "relation spellings"
RELATION_NAMES = "relation names"
RELATIONS, LOCAL_RELATIONS, TAGS, KEYS = "relations", "local relations", "tags", "keys"
EXTRA_COLUMNS = {"weight": pa.float32(), "time": pa.float64()}
_SAMPLED_LABELS = 10_000
_TEXT = pa.large_string()
_BEST_SPELLING_FIRST = (pl.col("label") != pl.col("key"), pl.col("label"))
"""The normalised one if the input has it, and otherwise the first in order."""


class Naming(NamedTuple):
    """How labels become entities."""

    seed: int
    merges_spellings: bool
    type_separator: str

    def keys(self, labels: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Equal for the spellings of one label."""
        return normalised_labels(labels) if self.merges_spellings else labels

    def hashes(self, labels: pa.Array | pa.ChunkedArray) -> NDArray[np.uint64]:
        return hash_labels(self.keys(labels), self.seed)


class Numbered(NamedTuple):
    entities: int
    checksum: int
    respelt: int
    """The further spellings of those."""
    unlinked: int
    """Those that the table of entities describes, but no triple names."""
    named: int
    typed: int
    described: int
    with_numbers: int
    worded: int
    """Those whose label is made of words."""
    listed: int
    """Those that the table of entities lists."""
    ambiguous: int
    """Those to which it gives more than one name or type."""
    two_types: int
    """Those that stand beside more than one type in the rows."""


def encode_labels(
    scratch: Scratch, naming: Naming, extra_columns: Sequence[str], group: tuple[int, Sequence[Block]]
) -> pa.Array:
    """Number a run of blocks' labels among themselves, and ask for the entities' ids. Returns the relations."""
    bucket, blocks = group
    tables = [scratch.load(BLOCKS, block.name) for block in blocks]
    ends, entities = _encode([chunk for end in ("head", "tail") for table in tables for chunk in table[end].chunks])
    codes, relations = _encode([chunk for table in tables for chunk in table["relation"].chunks])
    kinds = [
        np.array(block.kinds, np.uint8)[table["minus"].to_numpy().view(np.uint8)]
        for block, table in zip(blocks, tables, strict=True)
    ]
    heads, tails = np.split(ends, 2)
    kind = np.concatenate([np.empty(0, np.uint8), *kinds])
    values = {
        name: pa.chunked_array([c for t in tables for c in t[name].chunks], EXTRA_COLUMNS[name])
        for name in extra_columns
    }
    scratch.save(CODES, bucket, {"head": heads, "relation": codes, "tail": tails, "kind": kind, **values})
    scratch.save(LOCAL_RELATIONS, bucket, {"label": relations})
    hashes = naming.hashes(entities)
    scratch.send(LABELS, bucket, {"label": entities, "hash": hashes}, scratch.by_hash(hashes), asks=True)
    return relations


def number_relations(scratch: Scratch, naming: Naming, spellings: pl.Series) -> pl.Series:
    """spellings: distinct. Returns the labels that are kept, in the order of their ids."""
    rows = pl.DataFrame({"label": spellings, "key": naming.keys(spellings.to_arrow())}).sort(_BEST_SPELLING_FIRST)
    kept = pl.col("label").first().over("key")
    scratch.save(RELATION_SPELLINGS, 0, rows.select("label", id=kept.rank("dense").cast(pl.Int32) - 1).to_arrow())
    labels = rows.select(kept.unique().sort())
    scratch.save(RELATIONS, 0, labels.to_arrow())
    return labels.to_series()


def send_descriptions(scratch: Scratch, naming: Naming, group: tuple[int, Sequence[Block]]) -> None:
    """Names and types go to the buckets of their labels."""
    bucket, blocks = group
    table = pa.concat_tables([SCHEMA.to_frame().to_arrow(), *(scratch.load(BLOCKS, block.name) for block in blocks)])
    scratch.send(DESCRIPTIONS, bucket, table, scratch.by_hash(naming.hashes(table["label"])))


def number_labels(scratch: Scratch, naming: Naming, is_described: bool, is_warm: bool, bucket: int) -> Numbered:
    """Answer each label with its place in the bucket, and save the bucket's entities in that order.

    is_warm: whether the triples will be looked up in a lineage.
    """
    received = list(scratch.receive(LABELS, bucket))
    codes, labels = _encode([batch["label"] for batch in received])
    hashes = np.empty(len(labels), np.uint64)
    hashes[codes] = np.concatenate([batch["hash"] for batch in received])
    spellings = pl.DataFrame({"hash": hashes, "key": naming.keys(labels), "label": labels}).with_row_index("code")
    spellings = spellings.sort("hash", "key", *_BEST_SPELLING_FIRST)
    is_kept = spellings["key"].ne_missing(spellings["key"].shift())
    entities, places = spellings.filter(is_kept), np.empty(len(spellings), np.uint32)
    places[spellings["code"]] = is_kept.cum_sum() - 1
    scratch.answer(LABELS, bucket, places[codes], received)
    hashes, labels = entities["hash"].to_numpy(), entities["label"].to_arrow()
    scratch.save(TAGS, bucket, {"tag": hashes.astype(np.uint32)})
    send_folded(scratch, bucket, labels)
    if is_warm:
        scratch.save(KEYS, bucket, {"key": label_keys(labels)})

    rows = pl.DataFrame(
        pa.Table.from_batches(scratch.receive(DESCRIPTIONS, bucket)) if is_described else SCHEMA.to_frame()
    )
    descriptions = _summarised(rows.with_columns(key=pl.Series(naming.keys(rows["label"].to_arrow()))))
    unlinked = _save_unlinked(
        scratch, naming, bucket, descriptions.filter("is_listed").join(entities, on="key", how="anti")
    )
    entities = _typed(entities.join(descriptions.drop("label"), on="key", how="left", maintain_order="left"), naming)
    scratch.save_rows(ENTITIES, bucket, entities.select(DESCRIBED).to_arrow())
    relations = pl.Series(scratch.load(RELATIONS, 0)["label"]).implode()
    scratch.save(
        RELATION_NAMES, bucket, descriptions.filter(pl.col("label").is_in(relations)).select("label", "name").to_arrow()
    )
    counts = entities.select(
        pl.col("name", "type", "description", "numbers").count(),
        worded=words_in(pl.col("label").head(_SAMPLED_LABELS))
        .is_not_null()
        .mean()
        .fill_null(0)
        .mul(len(entities))
        .cast(pl.Int64),
        listed=pl.col("is_in_table").sum(),
        ambiguous=(pl.col("versions") > 1).sum(),
        two_types=(pl.col("end_types") > 1).sum(),
    )
    return Numbered(len(entities), int(hashes.sum()), len(spellings) - len(entities), unlinked, *counts.row(0))


def _save_unlinked(scratch: Scratch, naming: Naming, bucket: int, listed: pl.DataFrame) -> int:
    """In the order of the hashes, like all that buckets hold. Returns how many there are."""
    listed = listed.filter(pl.any_horizontal(pl.col(DESCRIBED[1:]).is_not_null()))
    listed = _typed(listed, naming).with_columns(hash=naming.hashes(listed["label"].to_arrow())).sort("hash", "label")
    scratch.save_rows(UNLINKED, bucket, listed.select(DESCRIBED).to_arrow())
    return len(listed)


def _typed(entities: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    """The table's type comes first, then the label's prefix, and then the type beside it in the rows."""
    if naming.type_separator:
        parts = pl.col("label").str.splitn(naming.type_separator, 2).struct
        entities = entities.with_columns(pl.coalesce("type", pl.when(parts[0] != "", parts[1] != "").then(parts[0])))
    return entities.with_columns(pl.coalesce("type", "end_type"))


def entity_tags(scratch: Scratch) -> NDArray[np.uint32]:
    """32 bits of each label's hash, by id. Unlike an id, a tag stays the same when the graph grows."""
    return np.concatenate([scratch.load(TAGS, bucket)["tag"].to_numpy() for bucket in range(scratch.buckets)])


def saved_label_keys(scratch: Scratch) -> LabelKeys:
    entities = np.concatenate([scratch.load(KEYS, bucket)["key"].to_numpy() for bucket in range(scratch.buckets)])
    return LabelKeys(entities, label_keys(scratch.load(RELATIONS, 0)["label"]))


def triples_as_ids(scratch: Scratch, first_ids: Sequence[int], bucket: int) -> dict[str, Column]:
    """first_ids: of each bucket of labels. Returns a run of blocks' triples, with their kinds and attributes."""
    places, answering = scratch.answers(LABELS, bucket)
    entity_ids = (np.asarray(first_ids)[answering] + places).astype(np.int32)
    local, spellings = scratch.load(LOCAL_RELATIONS, bucket)["label"], scratch.load(RELATION_SPELLINGS, 0)
    relation_ids = spellings["id"].take(pc.index_in(local, value_set=spellings["label"].combine_chunks())).to_numpy()
    table = scratch.load(CODES, bucket)
    columns = dict(zip(table.column_names, arrays(table, *table.column_names), strict=True))
    lookups = {"head": entity_ids, "relation": relation_ids, "tail": entity_ids}
    return columns | {name: lookup[columns[name]] for name, lookup in lookups.items()}


def _encode(chunks: list[pa.Array]) -> tuple[NDArray[np.int32], pa.Array]:
    """Each label's place among the distinct ones, and those."""
    encoded = pc.dictionary_encode(pa.chunked_array(chunks, _TEXT)).chunks
    if not encoded:
        return np.empty(0, np.int32), pa.array([], _TEXT)
    return np.concatenate([chunk.indices for chunk in encoded]), encoded[-1].dictionary


def _summarised(descriptions: pl.DataFrame) -> pl.DataFrame:
    """A row for each key. Of equal ranks the first in sorted order is taken, so the order of rows plays no part."""
    details, texts, rank = pl.col("name", "type"), pl.col("name", "type", "description"), pl.col("rank")
    rows = descriptions.with_columns(pl.when(texts.str.strip_chars() != "").then(texts))
    listed, from_ends = rank == FROM_TABLE, pl.when(rank == FROM_ENDS).then("type")
    rows = rows.with_columns(pl.when(listed).then(details).name.prefix("listed_"), end_type=from_ends, is_listed=listed)
    names, descriptions = (
        rows.drop_nulls(text).sort("rank", text).unique("key", keep="first").select("key", text)
        for text in ("name", "description")
    )
    values = rows.drop_nulls("attribute").group_by("key", "attribute").agg(pl.col("value").median()).sort("attribute")
    numbers = values.group_by("key").agg(numbers=pl.struct("attribute", "value"))
    others = rows.group_by("key").agg(
        pl.col("label").min(),
        pl.col("end_type").min(),
        pl.col("is_listed").any(),
        is_in_table=rank.is_in([FROM_TABLE, FROM_ALIAS]).any(),
        type=pl.col("listed_type").min(),
        versions=pl.max_horizontal(pl.col("listed_name", "listed_type").drop_nulls().n_unique()),
        end_types=pl.col("end_type").drop_nulls().n_unique(),
    )
    return others.join(names, "key", "left").join(descriptions, "key", "left").join(numbers, "key", "left")
