"""An audit's report: its most suspect triples, with their evidence."""

import polars as pl

from kg_dist.core.paths import AnyPath
from kg_dist.inference.curation.suspicion import MOST_EXPLAINED
from kg_dist.reporting.templates import write_page

_HIGH, _MOST_RELATIONS = 0.5, 20


def write_audit_report(file: AnyPath, name: str, judged: pl.DataFrame, folds: int, wrong: float) -> None:
    """judged: the most suspect first, with their reasons. wrong: the estimated fraction of wrong triples."""
    named = (end for end in ("head", "tail", "suggestion") if f"{end}_name" in judged.columns)
    worst = (
        judged.drop_nulls("suspicion")
        .head(MOST_EXPLAINED)
        .with_columns(pl.coalesce(f"{end}_name", end).alias(end) for end in named)
    )
    relations = judged.group_by("relation").agg(triples=pl.len(), suspect=(pl.col("suspicion") >= _HIGH).sum())
    relations = relations.filter(pl.col("suspect") > 0).sort("suspect", "relation", descending=[True, False])
    contents = {
        "name": name,
        "count": len(judged),
        "folds": folds,
        "wrong": wrong,
        "unjudged": judged["unjudged"].count(),
        "high": _HIGH,
        "suspect": relations["suspect"].sum(),
    }
    write_page(
        file, "audit.html", contents | {"worst": worst.to_dicts(), "relations": relations.head(_MOST_RELATIONS).rows()}
    )
