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

from kg_dist.preparation.blocks import BLOCKS, Block
from kg_dist.preparation.scratch import Column, Scratch, arrays

CODES, LABELS, DESCRIPTIONS, ENTITIES = "codes", "labels", "descriptions", "entities"
RELATIONS, LOCAL_RELATIONS, TAGS = "relations", "local relations", "tags"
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


def hash_labels(labels: pa.Array, seed: int) -> NDArray[np.uint64]:
    """XXH3, whose definition is fixed. Polars' own hash may change between its versions."""
    slices = pl.Series(labels).cast(pl.Binary).to_frame().iter_slices(_LABELS_AT_ONCE)
    texts = itertools.chain.from_iterable(part.to_series().to_list() for part in slices)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts, itertools.repeat(seed)), np.uint64, len(labels))


def encode_labels(scratch: Scratch, seed: int, group: tuple[int, Sequence[Block]]) -> pa.Array:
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
    scratch.save(CODES, bucket, {"head": heads, "relation": codes, "tail": tails, "kind": kind})
    scratch.save(LOCAL_RELATIONS, bucket, {"label": relations})
    hashes = hash_labels(entities, seed)
    scratch.send(LABELS, bucket, {"label": entities, "hash": hashes}, scratch.by_hash(hashes), asks=True)
    return relations


def send_descriptions(scratch: Scratch, seed: int, group: tuple[int, Sequence[Block]]) -> None:
    """Rows of the table of entities go to the buckets of their labels."""
    bucket, blocks = group
    schema = pa.schema([(name, _TEXT) for name in ("label", "name", "type")])
    table = pa.concat_tables(
        [schema.empty_table(), *(scratch.load(BLOCKS, b.name).select(schema.names) for b in blocks)]
    )
    scratch.send(DESCRIPTIONS, bucket, table, scratch.by_hash(hash_labels(table["label"], seed)))


def number_labels(scratch: Scratch, type_separator: str, has_table: bool, bucket: int) -> Numbered:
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

    entities = _described(entities, scratch, bucket) if has_table else entities.with_columns(**_NOT_DESCRIBED)
    if type_separator:
        parts = pl.col("label").str.splitn(type_separator, 2).struct
        entities = entities.with_columns(pl.coalesce("type", pl.when(parts[0] != "", parts[1] != "").then(parts[0])))
    scratch.save_rows(ENTITIES, bucket, entities.select("label", "name", "type").to_arrow())
    counts = entities.select(
        pl.col("name", "type").count(), pl.col("versions").count(), ambiguous=(pl.col("versions") > 1).sum()
    )
    return Numbered(len(entities), int(hashes.sum()), *counts.row(0))


def entity_tags(scratch: Scratch) -> NDArray[np.uint32]:
    """32 bits of each label's hash, by id. Unlike an id, a tag stays the same when the graph grows."""
    return np.concatenate([scratch.load(TAGS, bucket)["tag"].to_numpy() for bucket in range(scratch.buckets)])


def triples_as_ids(scratch: Scratch, first_ids: Sequence[int], bucket: int) -> list[Column]:
    """first_ids: of each bucket of labels. Returns the heads, relations, tails and kinds of a run of blocks."""
    places, answering = scratch.answers(LABELS, bucket)
    entity_ids = (np.asarray(first_ids)[answering] + places).astype(np.int32)
    local, everyone = (scratch.load(*file)["label"] for file in ((LOCAL_RELATIONS, bucket), (RELATIONS, 0)))
    relation_ids = pc.index_in(local, value_set=everyone.combine_chunks()).to_numpy()
    heads, relations, tails, kinds = arrays(scratch.load(CODES, bucket), "head", "relation", "tail", "kind")
    return [entity_ids[heads], relation_ids[relations], entity_ids[tails], kinds]


def _encode(chunks: list[pa.Array]) -> tuple[NDArray[np.int32], pa.Array]:
    """Each label's place among the distinct ones, and those."""
    encoded = pc.dictionary_encode(pa.chunked_array(chunks, _TEXT)).chunks
    if not encoded:
        return np.empty(0, np.int32), pa.array([], _TEXT)
    return np.concatenate([chunk.indices for chunk in encoded]), encoded[-1].dictionary


_NOT_DESCRIBED = {"name": pl.lit(None, pl.String), "type": pl.lit(None, pl.String), "versions": pl.lit(None, pl.UInt32)}


def _described(entities: pl.DataFrame, scratch: Scratch, bucket: int) -> pl.DataFrame:
    """Of several names or types the first in sorted order is taken, so that the order of rows plays no part."""
    table = pl.DataFrame(pa.Table.from_batches(scratch.receive(DESCRIPTIONS, bucket)))
    details = [pl.col(column).filter(pl.col(column).str.strip_chars() != "") for column in ("name", "type")]
    versions = pl.max_horizontal(detail.n_unique() for detail in details)
    descriptions = table.group_by("label").agg(*(detail.min() for detail in details), versions=versions)
    return entities.join(descriptions, on="label", how="left", maintain_order="left")
