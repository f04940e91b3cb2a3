"""An audit's report: its most suspect triples, with their evidence."""

import json
from typing import Any

import polars as pl

from kg_dist.core.paths import AnyPath
from kg_dist.inference.curation.suspicion import MOST_EXPLAINED
from kg_dist.inference.labels import Labels
from kg_dist.reporting.templates import write_page
from kg_dist.store.graph import COLUMNS

_HIGH, _MOST_RELATIONS, _MOST_LISTED = 0.5, 20, 5000


def write_audit_report(
    file: AnyPath, name: str, judged: pl.DataFrame, folds: int, wrong: float, entities: Labels, relations: Labels
) -> None:
    """judged: the most suspect first, with their cases. wrong: the estimated fraction of wrong triples."""

    def shown(rows: pl.DataFrame) -> list[dict[str, Any]]:
        ends = entities.shown(entities.known_ids(pl.concat([rows["head"], rows["tail"]])))
        names = ends[: len(rows)], relations.shown(relations.known_ids(rows["relation"])), ends[len(rows) :]
        return rows.with_columns(map(pl.Series, COLUMNS, names, [pl.String] * 3)).to_dicts()

    worst, unjudged = judged.drop_nulls("suspicion"), judged.drop_nulls("unjudged")
    sizes = judged.group_by("relation").agg(triples=pl.len(), suspect=(pl.col("suspicion") >= _HIGH).sum())
    sizes = sizes.filter(pl.col("suspect") > 0).sort("suspect", "relation", descending=[True, False])
    contents = {
        "name": name,
        "count": len(judged),
        "folds": folds,
        "wrong": wrong,
        "unjudged": len(unjudged),
        "worst": [row | {"case": json.loads(row["case"] or "{}")} for row in shown(worst.head(MOST_EXPLAINED))],
        "further": shown(worst[MOST_EXPLAINED:].filter(pl.col("suspicion") >= _HIGH).head(_MOST_LISTED)),
        "not_judged": shown(unjudged.head(_MOST_LISTED)),
        "most_listed": _MOST_LISTED,
        "relations": [
            (*relations.shown([relations.id_of(label)]), *counts)
            for label, *counts in sizes.head(_MOST_RELATIONS).rows()
        ],
        "high": _HIGH,
        "suspect": sizes["suspect"].sum(),
    }
    write_page(file, "audit.html", contents)
