"""Capped neighbour lists, from training triples only."""

import polars as pl

from kg_dist.hashing import Purpose
from kg_dist.preparation.ordering import with_hash

_LISTS = ("neighbours", "relations", "outgoing")


def neighbour_lists(train: pl.DataFrame, start: int, stop: int, fanout: int, seed: int) -> pl.DataFrame:
    """A row for each entity of that id range: at most `fanout` distinct neighbours, in seeded random order.

    Each neighbour comes with one of the relations that link the two, and whether that link leaves the entity.
    """
    links = pl.concat(
        train.filter(pl.col(own).is_between(start, stop, closed="left"), pl.col("head") != pl.col("tail")).select(
            entity=own, neighbours=other, relations="relation", outgoing=pl.lit(own == "head")
        )
        for own, other in (("head", "tail"), ("tail", "head"))
    )
    links = with_hash(links, "order", seed, Purpose.NEIGHBOUR_ORDER, "entity", "neighbours")
    links = with_hash(links, "link_order", seed, Purpose.NEIGHBOUR_LINK, "entity", *_LISTS)
    lists = (
        links.sort("entity", "order", "link_order")
        .unique(["entity", "neighbours"], keep="first", maintain_order=True)
        .group_by("entity")
        .agg(pl.col(_LISTS).head(fanout))
    )
    everyone = pl.select(entity=pl.int_range(start, stop, dtype=lists["entity"].dtype))  # type: ignore[call-overload]
    return everyone.join(lists, on="entity", how="left").with_columns(pl.col(_LISTS).fill_null([])).sort("entity")
