"""Rules and paths by label, as tables and in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from kg_dist.inference.explain.chains import chain_of, dates_of
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ranking.top import best_of_each
from kg_dist.rules.reasons import Reason, body_of, find_reasons
from kg_dist.store.graph import COLUMNS, Triples

_FIGURES: dict[str, Any] = {
    "rule": pl.String,
    "confidence": pl.Float64,
    "support": pl.Int64,
    "support_is_estimate": pl.Boolean,
}
_FACTS = pl.List(pl.Struct(dict.fromkeys(COLUMNS, pl.String)))
_BODY = pl.List(pl.Struct({"relation": pl.String, "inverse": pl.Boolean}))
_BETWEEN = "mnopqrs"


def rules_table(model: LoadedModel, relation: int | None, most: int | None = None) -> pl.DataFrame:
    """By relation, and then the most confident first. most: of each relation."""
    rule_features, labels = model.rule_features, model.relations.of(np.arange(model.relations.count)).to_list()
    rules = rule_features.rules
    span = slice(0, rules.span(model.relations.count).start) if relation is None else rules.span(relation)
    shown = span.start + np.flatnonzero(rules.bodies[span] >= rule_features.shortest_code)
    if most is not None:
        relations, confidences = rules.relation_ids[shown], rules.confidences(shown)
        shown = best_of_each(relations, shown, confidences, np.lexsort([-confidences, relations]), most).ids
    records = [
        {"relation": labels[rules.relation_ids[rule]], **describe_rule(model, labels, rule)}
        | {
            "body": [
                {"relation": labels[step.relation], "inverse": step.is_backwards}
                for step in body_of(rule_features, rule)
            ]
        }
        for rule in shown.tolist()
    ]
    table = pl.DataFrame(records, schema={"relation": pl.String, **_FIGURES, "body": _BODY, "pairs": pl.Int64})
    return table.sort("relation", "confidence", descending=[False, True], maintain_order=True)


def paths_table(model: LoadedModel, reasons: Sequence[Reason]) -> pl.DataFrame:
    labels, records = model.relations.of(np.arange(model.relations.count)).to_list(), []
    for reason in reasons:
        named = dict(zip(reason.entities, model.entities.of(reason.entities), strict=True))
        facts = [(named[head], labels[relation], named[tail]) for head, relation, tail in reason.facts()]
        records.append(
            describe_rule(model, labels, reason.rule)
            | {"facts": [dict(zip(COLUMNS, fact, strict=True)) for fact in facts]}
            | {"times": dates_of(model, reason.facts())}
        )
    columns: dict[str, Any] = _FIGURES | {"facts": _FACTS, "pairs": pl.Int64}
    return pl.DataFrame(records, schema=columns if model.time is None else columns | {"times": pl.List(pl.String)})


def for_people(table: pl.DataFrame) -> pl.DataFrame:
    """A table of rules or paths without its lists, and without the mark of estimates if it has none."""
    table = table.drop("body", "facts", "times", strict=False)
    table = table.select(pl.exclude("support_is_estimate"), "support_is_estimate")
    return table if table["support_is_estimate"].any() else table.drop("support_is_estimate")


def reasons_for(model: LoadedModel, triples: Triples, k: int) -> list[list[Reason]]:
    rule_features = model.rule_features
    walker = rule_features.walker()
    return [find_reasons(rule_features, walker, head, relation, tail, k) for head, relation, tail in triples.tolist()]


def in_words(model: LoadedModel, reasons: Sequence[Reason]) -> list[str]:
    return [chain_of(model, reason.entities, reason.steps).in_words() for reason in reasons]


def describe_rule(model: LoadedModel, labels: list[str], rule: int) -> dict[str, Any]:
    """Its text is such as `treats(a, b) if same_class(a, m), treats(m, b)`."""
    rules, steps = model.rule_features.rules, body_of(model.rule_features, rule)
    variables = ["a", *_BETWEEN[: len(steps) - 1], "b"]
    atoms = [
        f"{labels[step.relation]}({end}, {start})" if step.is_backwards else f"{labels[step.relation]}({start}, {end})"
        for start, step, end in zip(variables, steps, variables[1:], strict=False)
    ]
    text = f"{labels[rules.relation_ids[rule]]}(a, b) if {', '.join(atoms)}"
    return {"rule": text, **rules.figures(rule), "pairs": rules.whole_pairs(rule)}
