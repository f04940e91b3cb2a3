"""What the training triples say about each relation, and about the held-out ones."""

import polars as pl

from kg_dist.models.sparsity import sparse_degrees
from kg_dist.store.graph import COLUMNS

_COUNTS = ("pairs", "heads", "tails")
_MANY = 1.5


def relation_statistics(relations: pl.DataFrame, train: pl.DataFrame, theta_min: float) -> pl.DataFrame:
    """train: distinct triples. Adds the counts, the category (null if train lacks the relation) and the three θ."""
    counts = train.group_by(id="relation").agg(
        pairs=pl.len(), heads=pl.col("head").n_unique(), tails=pl.col("tail").n_unique()
    )
    relations = relations.join(counts, on="id", how="left").with_columns(pl.col(_COUNTS).fill_null(0)).sort("id")
    category = pl.concat_str(_side("tails"), _side("heads"), separator="-")
    degrees = sparse_degrees(relations.select(_COUNTS).to_numpy(), theta_min)
    thetas = pl.DataFrame(degrees, schema=["theta", "theta_head", "theta_tail"], orient="row")
    return relations.with_columns(category=pl.when(pl.col("pairs") > 0).then(category)).hstack(thetas)


def _side(other_side: str) -> pl.Expr:
    return pl.when(pl.col("pairs") >= _MANY * pl.col(other_side)).then(pl.lit("N")).otherwise(pl.lit("1"))


def held_out_statistics(held_out: pl.DataFrame, train: pl.DataFrame) -> dict[str, int]:
    """How many held-out triples are also in train, and how many name something that train lacks."""
    trained = pl.concat([train["head"], train["tail"]]).unique().implode()
    seen = pl.all_horizontal(
        pl.col("head", "tail").is_in(trained), pl.col("relation").is_in(train["relation"].unique().implode())
    )
    return {
        "also_in_train": len(held_out.join(train, on=COLUMNS, how="semi")),
        "unseen": len(held_out.filter(~seen)),
    }
