"""The figures of `metrics.json` as the rows of a table."""

from collections.abc import Iterator
from typing import Any

from kg_dist.config.parsing import spell
from kg_dist.core.text import Records

_MRR_COLUMNS = ("mrr", "mrr_low", "mrr_high", "popularity_mrr")
METRIC_COLUMNS = ("group", "name", "triples", *_MRR_COLUMNS, "mr", "hits@1", "hits@3", "hits@10", "accuracy")


def metric_records(split: str, result: dict[str, Any], detailed: bool) -> Records:
    """result: one split's figures. Sides, categories and relations are filtered, and shown if `detailed`."""
    triples = result["triples"]
    rows = [(split, "filtered", triples, result["filtered"]), (split, "raw", triples, result["raw"])]
    repeats = result["repeats" if result.get("is_forecast") else "also_in_train"]
    if result["novel"] and (detailed or repeats):
        rows.append((split, "novel", triples - repeats, result["novel"]))
    if result.get("repeated"):
        rows.append((split, "repeated", repeats, result["repeated"]))
    if result.get("repeating_the_past"):
        rows.append((split, "repeating the past", triples, result["repeating_the_past"]))
    if (stages := result["by_stage"])["rules"]:
        rows += [(split, f"{stage} alone", triples, figures) for stage, figures in stages.items() if figures]
    if classified := result["classification"]:
        rows.append((split, "classification", classified["true"] + classified["false"], classified))
    for group in ("side", "category", "relation") if detailed else ():
        named = result[f"by_{group}"].items()
        rows += [(group, name, figures.get("triples", triples), figures) for name, figures in named]
    return [
        {"group": group, "name": name, "triples": count} | {key: figures.get(key) for key in METRIC_COLUMNS[3:]}
        for group, name, count, figures in rows
    ]


def readable(records: Records) -> Records:
    """For people, with each interval in one cell."""

    def cells(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            if key == "mrr_low":
                yield "interval", "" if value is None else f"{value:.3f}-{record['mrr_high']:.3f}"
            elif key != "mrr_high":
                yield "popular" if key == "popularity_mrr" else key, value

    return [dict(cells(record)) for record in records]


def caveats(split: str, result: dict[str, Any]) -> Iterator[str]:
    """What a reader must know to trust those figures."""
    if result.get("is_forecast"):
        yield f"The {split} figures are of forecasts: each event is asked for from all before it, and repeats count."
    if scope := result["question"]:
        limits = " ".join(f"eval.{key}={spell(value)}" for key, value in scope.items() if value not in (None, "both"))
        yield f"The {split} figures are limited to {limits}."
    if count := result.get("in_earlier_train"):
        yield f"{count:,} {split} triples are left out, since the model of train.init_from was trained on them."
    if count := result.get("leaked_from_earlier_train"):
        yield f"The run of train.init_from was trained on {count:,} {split} triples, which flatters the figures."
    if count := result.get("unknown"):
        yield f"{count:,} of the {split} triples have a label that the model lacks. The true ones count as misses."
    if result["sampled_from"]:
        yield f"The {split} figures are from a seeded sample of {result['triples']:,} of {result['sampled_from']:,}."
    if result["classification"] and result["classification"]["false_triples"] == "generated":
        yield f"The {split} accuracy is against generated false triples."
