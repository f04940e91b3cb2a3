"""Seeded orders of rows. Polars' own hash may change between its versions, so it is not used."""

import polars as pl

from kg_dist.hashing import Purpose, hash_ids


def with_hash(frame: pl.DataFrame, name: str, seed: int, purpose: Purpose, *columns: str) -> pl.DataFrame:
    """Add the column `name`, a hash of the integer `columns`."""
    return frame.with_columns(
        pl.Series(name, hash_ids(seed, purpose, *(frame[column].to_numpy() for column in columns)))
    )
