"""Gathers what the report shows."""

from typing import Any

import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.core.wording import probability_basis
from kg_dist.inference.answers.examples import example_answers, example_triples, for_examples
from kg_dist.inference.explain.explanations import are_nearly_uniform, remarks, routing_weights
from kg_dist.inference.loaded import LoadedModel
from kg_dist.preparation.summary import describe_data
from kg_dist.reporting import charts
from kg_dist.reporting.figures import caveats, metric_records, readable
from kg_dist.reporting.findings import findings
from kg_dist.reporting.reasons import predictions_with_reasons, strongest_rules
from kg_dist.reporting.templates import write_page
from kg_dist.store.run import RunFolder

_MOST_RELATIONS = 300


def write_report(run: RunFolder) -> None:
    if not run.is_finished():
        raise UserError(f"{run.folder} is not a finished run. Give the folder that holds its metrics.json.")
    write_page(run.report, "page.html", _contents(run))


def _contents(run: RunFolder) -> dict[str, Any]:
    model, metrics, history = for_examples(LoadedModel(run.folder)), run.metrics(), run.history()
    results = {split: metrics[split] for split in ("valid", "test") if metrics[split]}
    last = next(reversed(results), None)
    detailed = metric_records(last, results[last], True) if last else []
    groups = {group: [row for row in detailed if row["group"] == group] for group in ("side", "category", "relation")}
    groups["relation"] = sorted(groups["relation"], key=lambda row: -row["triples"])[:_MOST_RELATIONS]
    shown = model.relations.shown(model.relations.known_ids(row["name"] for row in groups["relation"]))
    groups["relation"] = [row | {"name": name} for row, name in zip(groups["relation"], shown, strict=True)]
    titles = {"loss": "Loss per triple", "valid_mrr": "The embedding's validation MRR"}
    curves = {title: charts.learning_curve(history, key, title, metrics["best_epoch"]) for key, title in titles.items()}
    return {
        "name": model.graph.manifest["name"],
        "config": model.config,
        "metrics": metrics,
        "epochs": len(history),
        "data": list(describe_data(model.graph)),
        "split": last,
        "is_forecast": model.time is not None,
        "overall": readable([row for split, result in results.items() for row in metric_records(split, result, False)]),
        "caveats": [caveat for split, result in results.items() for caveat in caveats(split, result)]
        + ([probability_basis(metrics["probability"])] if "probability" in metrics else []),
        "groups": {group: readable(rows) for group, rows in groups.items()},
        "curves": {title: address for title, address in curves.items() if address},
        "sparsity": charts.sparsity_by_size(model),
        "findings": list(findings(results[last] if last else None, metrics, model.relations)),
        "stages": charts.stages(results[last]) if last else None,
        "examples": [
            predictions_with_reasons(model, answers) for answers in example_answers(model) if len(answers.triples)
        ],
        "rules": strongest_rules(model) if model.has_rules else None,
        "heat_maps": _heat_maps(model) if model.link_model.encoder.has_components and model.time is None else [],
    }


def _heat_maps(model: LoadedModel) -> list[dict[str, Any]]:
    maps = []
    for entity in dict.fromkeys(example_triples(model)[:, 0].tolist()):
        weights = routing_weights(model, entity)
        shown = weights.filter(table=0) if "table" in weights.columns else weights
        rows = shown.group_by("neighbour", "relation", "direction", maintain_order=True).agg("weight")
        columns = {"name": (model.entities, rows["neighbour"]), "relation": (model.relations, rows["relation"])}
        rows = rows.with_columns(
            pl.Series(name, own.shown(own.known_ids(labels)), pl.String) for name, (own, labels) in columns.items()
        )
        maps.append(
            {
                "name": model.entities.shown([entity])[0],
                "rows": rows.sort(pl.col("weight").list.arg_max(), maintain_order=True).to_dicts(),
                "remarks": list(remarks(model, entity, weights)),
                "is_uniform": are_nearly_uniform(model, weights),
                "is_first_table": shown is not weights,
            }
        )
    return maps
