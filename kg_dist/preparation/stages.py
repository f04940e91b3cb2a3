"""The stages of `prepare`, in order."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

import polars as pl
import xxhash

from kg_dist.config import PREPARATION_KEYS, Config
from kg_dist.defaults import TRIPLES_PER_PARTITION
from kg_dist.errors import UserError
from kg_dist.hashing import Purpose
from kg_dist.ingest.inputs import RawInput
from kg_dist.options import with_defaults
from kg_dist.preparation.ids import entity_table, relation_table, to_ids
from kg_dist.preparation.neighbours import neighbour_lists
from kg_dist.preparation.ordering import with_hash
from kg_dist.preparation.splits import assign_splits
from kg_dist.preparation.statistics import held_out_statistics, relation_statistics
from kg_dist.store.files import staged_folder
from kg_dist.store.graph import COLUMNS, SPLITS, GraphWriter, PreparedGraph


def prepare_graph(raw: RawInput, config: Config, out: Path) -> PreparedGraph:
    """config: with the defaults for preparation settled. `out` must be vacant; it appears whole or not at all."""
    seed, dump = config.prepare.seed, raw.read(config.input)
    entities, relations = entity_table(dump.rows, seed), relation_table(dump.rows)
    distinct = to_ids(dump.rows, entities, relations).group_by(*COLUMNS, "true", "split").len("copies")
    split_is_given = not distinct["split"].has_nulls()
    if not split_is_given:
        distinct = assign_splits(distinct, config.split, seed)
    train, valid, test = (distinct.filter("true", split=split) for split in SPLITS)
    if train.is_empty():
        raise UserError("There are no triples to train on. Check the train file, or lower split.valid and split.test.")
    relations = relation_statistics(relations, train, config.transparse.theta_min)
    triples = distinct.drop("copies")
    if config.input.duplicates == "keep":
        triples = triples[distinct.select(pl.int_range(pl.len()).repeat_by("copies").explode()).to_series()]
    config = with_defaults(config, {"prepare.partitions": math.ceil(len(triples) / TRIPLES_PER_PARTITION)})

    with staged_folder(out) as stage:
        writer = GraphWriter(stage)
        writer.relations(relations.to_arrow())
        _write_entity_ranges(writer, entities, train, config)
        counts, content = _write_triples(writer, triples, config)
        labels = [entities["hash"].to_numpy().sum().item(), relations["label"].to_list()]
        manifest = {
            "name": raw.name,
            "counts": {"entities": len(entities), "relations": len(relations), **counts},
            "rows": {"read": len(dump.rows), "merged": len(dump.rows) - len(triples), "skipped": dump.skipped_rows},
            "split": "given" if split_is_given else "seeded",
            "held_out": {"valid": held_out_statistics(valid, train), "test": held_out_statistics(test, train)},
            "theta_min": config.transparse.theta_min,
            "options": {key: config.flat()[key] for key in PREPARATION_KEYS},
            "input_digest": raw.digest(),
            "fingerprint": _digest([labels, content, config.prepare.model_dump()]),
        }
        writer.finish(manifest)
    return PreparedGraph(out)


def _write_entity_ranges(writer: GraphWriter, entities: pl.DataFrame, train: pl.DataFrame, config: Config) -> None:
    options = config.prepare
    bounds = [len(entities) * part // options.partitions for part in range(options.partitions + 1)]
    for part, (start, stop) in enumerate(itertools.pairwise(bounds)):
        writer.entities(part, entities[start:stop].to_arrow())
        writer.neighbours(part, neighbour_lists(train, start, stop, options.fanout, options.seed).to_arrow())


def _write_triples(writer: GraphWriter, triples: pl.DataFrame, config: Config) -> tuple[dict[str, int], list[int]]:
    """Deal each split to partitions by hash. Returns the counts, and a checksum for each."""
    partitions = config.prepare.partitions
    triples = with_hash(triples, "hash", config.prepare.seed, Purpose.PARTITION, *COLUMNS).sort(COLUMNS)
    counts, checksums = {}, []
    for true, split in itertools.product((True, False), SPLITS):
        chosen = triples.filter(true=true, split=split)
        counts[split if true else f"{split}_false"] = len(chosen)
        checksums.append(chosen["hash"].to_numpy().sum().item())
        parts = chosen.with_columns(part=pl.col("hash") % partitions).partition_by("part", as_dict=True)
        for part in range(partitions if true or len(chosen) else 0):
            writer.triples(split, true, part, parts.get((part,), chosen.clear()).to_arrow())
    return counts, checksums


def _digest(content: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(content).encode())
