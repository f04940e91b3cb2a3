"""Labels become ids, whatever order they came in."""

import polars as pl
import xxhash


def entity_table(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """`id`, `label`, `name`, `type` and `hash`. Ids follow the hash, so any range of them is a random sample."""
    labels = pl.concat([rows["head"], rows["tail"]]).unique()
    hashes = pl.Series([xxhash.xxh3_64_intdigest(label.encode(), seed) for label in labels], dtype=pl.UInt64)
    entities = pl.DataFrame({"hash": hashes, "label": labels}).sort("hash", "label").with_row_index("id")
    return entities.with_columns(name=pl.lit(None, pl.String), type=pl.lit(None, pl.String))


def relation_table(rows: pl.DataFrame) -> pl.DataFrame:
    """`id` and `label`, in the labels' order."""
    return rows.select(label=pl.col("relation").unique().sort()).with_row_index("id")


def to_ids(rows: pl.DataFrame, entities: pl.DataFrame, relations: pl.DataFrame) -> pl.DataFrame:
    """Replace the labels in `head`, `relation` and `tail`. One that the tables lack becomes null."""
    for column, table in (("head", entities), ("relation", relations), ("tail", entities)):
        ids = table.select("id", pl.col("label").alias(column))
        rows = rows.join(ids, on=column, how="left").with_columns(pl.col("id").alias(column)).drop("id")
    return rows
