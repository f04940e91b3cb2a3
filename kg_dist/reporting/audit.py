"""An audit's report: its most suspect triples, with their evidence."""

import polars as pl

from kg_dist.core.paths import AnyPath
from kg_dist.inference.curation.suspicion import MOST_EXPLAINED
from kg_dist.reporting.templates import write_page

_HIGH, _MOST_RELATIONS, _MOST_LISTED = 0.5, 20, 5000
_ENDS = ("head", "tail", "suggestion")


def write_audit_report(
    file: AnyPath, name: str, judged: pl.DataFrame, folds: int, wrong: float, has_rules: bool
) -> None:
    """judged: the most suspect first, with their reasons. wrong: the estimated fraction of wrong triples."""
    judged = _by_name(judged)
    worst, unjudged = judged.drop_nulls("suspicion"), judged.drop_nulls("unjudged")
    relations = judged.group_by("relation").agg(triples=pl.len(), suspect=(pl.col("suspicion") >= _HIGH).sum())
    relations = relations.filter(pl.col("suspect") > 0).sort("suspect", "relation", descending=[True, False])
    contents = {
        "name": name,
        "count": len(judged),
        "folds": folds,
        "wrong": wrong,
        "unjudged": len(unjudged),
        "has_rules": has_rules,
        "worst": worst.head(MOST_EXPLAINED).to_dicts(),
        "further": worst[MOST_EXPLAINED:].filter(pl.col("suspicion") >= _HIGH).head(_MOST_LISTED).to_dicts(),
        "not_judged": unjudged.head(_MOST_LISTED).to_dicts(),
        "most_listed": _MOST_LISTED,
        "relations": relations.head(_MOST_RELATIONS).rows(),
        "high": _HIGH,
        "suspect": relations["suspect"].sum(),
    }
    write_page(file, "audit.html", contents)


def _by_name(judged: pl.DataFrame) -> pl.DataFrame:
    """With display names in place of the labels. A name that several entities have is followed by the label."""
    if "head_name" not in judged.columns:
        return judged
    named = pl.concat(judged.select(label=end, name=f"{end}_name") for end in _ENDS).drop_nulls().unique()
    name = pl.col("name")
    shown = named.select(pl.when(name.is_duplicated()).then(pl.format("{} ({})", name, "label")).otherwise(name))
    return judged.with_columns(pl.col(*_ENDS).replace(named["label"], shown.to_series()))
