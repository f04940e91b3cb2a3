"""A seeded split that does not depend on the order of rows, and leaves every entity and relation in train."""

import logging

import polars as pl

from kg_dist.config import SplitOptions
from kg_dist.hashing import Purpose
from kg_dist.preparation.ordering import with_hash
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)


def assign_splits(triples: pl.DataFrame, options: SplitOptions, seed: int) -> pl.DataFrame:
    """triples: distinct, as ids, with `true`. Fills in `split`, holding out those with the lowest hashes."""
    triples = with_hash(triples, "order", seed, Purpose.SPLIT, *COLUMNS).sort("order", *COLUMNS)
    true, false = triples.filter("true"), triples.filter(~pl.col("true"))
    needed = pl.col("order").is_in(_anchors(true).implode())
    free = true.filter(~needed)
    asked = round(len(true) * options.valid) + round(len(true) * options.test)
    if len(free) < asked:
        log.warning(
            "Only %d of the %d triples asked for can be held out: train needs the others to see every entity and "
            "relation.",
            len(free),
            asked,
        )
    parts = [
        _deal(free, min(asked, len(free)), options),
        true.filter(needed).with_columns(split=pl.lit("train")),
        _deal(false, round(len(false) * (options.valid + options.test)), options),
    ]
    return pl.concat(parts).drop("order")


def _anchors(triples: pl.DataFrame) -> pl.Series:
    """The `order` of each entity's and each relation's last triple, which is the least likely to be held out anyway."""
    mentions = pl.concat([triples.select("order", entity=end) for end in ("head", "tail")])
    by_entity = mentions.group_by("entity").agg(pl.col("order").max())
    by_relation = triples.group_by("relation").agg(pl.col("order").max())
    return pl.concat([by_entity["order"], by_relation["order"]])


def _deal(triples: pl.DataFrame, held_out: int, options: SplitOptions) -> pl.DataFrame:
    """Share the first `held_out` triples between test and valid, in the proportion asked."""
    test = round(held_out * options.test / (options.valid + options.test)) if held_out else 0
    place = pl.int_range(pl.len())
    split = pl.when(place < test).then(pl.lit("test")).when(place < held_out).then(pl.lit("valid"))
    return triples.with_columns(split=split.otherwise(pl.lit("train")))
