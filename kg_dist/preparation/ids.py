"""Labels become ids, whatever order they came in.

Each bucket of rows asks for the ids of its distinct labels. A label's hash names the bucket that answers, and ids
follow that hash, so any range of them is a random sample.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from kg_dist.ingest.descriptions import FROM_ENDS, FROM_TABLE, SCHEMA
from kg_dist.preparation.blocks import BLOCKS, Block
from kg_dist.preparation.scratch import Column, Scratch, arrays

CODES, LABELS, DESCRIPTIONS, ENTITIES = "codes", "labels", "descriptions", "entities"
RELATIONS, LOCAL_RELATIONS, TAGS = "relations", "local relations", "tags"
EXTRA_COLUMNS = {"weight": pa.float32(), "time": pa.float64()}
_TEXT = pa.large_string()
_LABELS_AT_ONCE = 2**15


class Numbered(NamedTuple):
    entities: int
    checksum: int
    named: int
    typed: int
    described: int
    """Those that the table of entities lists."""
    ambiguous: int
    """Those to which it gives more than one name or type."""
    two_types: int
    """Those that stand beside more than one type in the rows."""


def hash_labels(labels: pa.Array, seed: int) -> NDArray[np.uint64]:
    """XXH3, whose definition is fixed. Polars' own hash may change between its versions."""
    slices = pl.Series(labels).cast(pl.Binary).to_frame().iter_slices(_LABELS_AT_ONCE)
    texts = itertools.chain.from_iterable(part.to_series().to_list() for part in slices)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts, itertools.repeat(seed)), np.uint64, len(labels))


def encode_labels(
    scratch: Scratch, seed: int, extra_columns: Sequence[str], group: tuple[int, Sequence[Block]]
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
    hashes = hash_labels(entities, seed)
    scratch.send(LABELS, bucket, {"label": entities, "hash": hashes}, scratch.by_hash(hashes), asks=True)
    return relations


def send_descriptions(scratch: Scratch, seed: int, group: tuple[int, Sequence[Block]]) -> None:
    """Names and types go to the buckets of their labels."""
    bucket, blocks = group
    table = pa.concat_tables([SCHEMA.to_frame().to_arrow(), *(scratch.load(BLOCKS, block.name) for block in blocks)])
    scratch.send(DESCRIPTIONS, bucket, table, scratch.by_hash(hash_labels(table["label"], seed)))


def number_labels(scratch: Scratch, type_separator: str, is_described: bool, bucket: int) -> Numbered:
    """Answer each label with its place in the bucket, and save the bucket's entities in that order."""
    received = list(scratch.receive(LABELS, bucket))
    codes, labels = _encode([batch["label"] for batch in received])
    hashes = np.empty(len(labels), np.uint64)
    hashes[codes] = np.concatenate([batch["hash"] for batch in received])
    entities = pl.DataFrame({"hash": hashes, "label": labels}).with_row_index("code").sort("hash", "label")
    places = np.empty(len(entities), np.uint32)
    places[entities["code"]] = np.arange(len(entities))
    scratch.answer(LABELS, bucket, places[codes], received)
    scratch.save(TAGS, bucket, {"tag": entities["hash"].to_numpy().astype(np.uint32)})

    descriptions = pa.Table.from_batches(scratch.receive(DESCRIPTIONS, bucket)) if is_described else SCHEMA.to_frame()
    entities = entities.join(_summarised(pl.DataFrame(descriptions)), on="label", how="left", maintain_order="left")
    if type_separator:
        parts = pl.col("label").str.splitn(type_separator, 2).struct
        entities = entities.with_columns(pl.coalesce("type", pl.when(parts[0] != "", parts[1] != "").then(parts[0])))
    entities = entities.with_columns(pl.coalesce("type", "end_type"))
    scratch.save_rows(ENTITIES, bucket, entities.select("label", "name", "type").to_arrow())
    counts = entities.select(
        pl.col("name", "type").count(),
        described=pl.col("is_listed").sum(),
        ambiguous=(pl.col("versions") > 1).sum(),
        two_types=(pl.col("end_types") > 1).sum(),
    )
    return Numbered(len(entities), int(hashes.sum()), *counts.row(0))


def entity_tags(scratch: Scratch) -> NDArray[np.uint32]:
    """32 bits of each label's hash, by id. Unlike an id, a tag stays the same when the graph grows."""
    return np.concatenate([scratch.load(TAGS, bucket)["tag"].to_numpy() for bucket in range(scratch.buckets)])


def triples_as_ids(scratch: Scratch, first_ids: Sequence[int], bucket: int) -> dict[str, Column]:
    """first_ids: of each bucket of labels. Returns a run of blocks' triples, with their kinds and attributes."""
    places, answering = scratch.answers(LABELS, bucket)
    entity_ids = (np.asarray(first_ids)[answering] + places).astype(np.int32)
    local, everyone = (scratch.load(*file)["label"] for file in ((LOCAL_RELATIONS, bucket), (RELATIONS, 0)))
    relation_ids = pc.index_in(local, value_set=everyone.combine_chunks()).to_numpy()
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
    """A row for each label. Of equal ranks the first in sorted order is taken, so the order of rows plays no part."""
    details, rank = pl.col("name", "type"), pl.col("rank")
    rows = descriptions.with_columns(pl.when(details.str.strip_chars() != "").then(details))
    listed, from_ends = rank == FROM_TABLE, pl.when(rank == FROM_ENDS).then("type")
    rows = rows.with_columns(pl.when(listed).then(details).name.prefix("listed_"), end_type=from_ends, is_listed=listed)
    names = rows.drop_nulls("name").sort("rank", "name").unique("label", keep="first").select("label", "name")
    others = rows.group_by("label").agg(
        pl.col("end_type").min(),
        pl.col("is_listed").any(),
        type=pl.col("listed_type").min(),
        versions=pl.max_horizontal(pl.col("listed_name", "listed_type").drop_nulls().n_unique()),
        end_types=pl.col("end_type").drop_nulls().n_unique(),
    )
    return others.join(names, on="label", how="left")
