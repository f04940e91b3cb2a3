"""Rules and paths by label, as tables and in words."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from kg_dist.inference.loaded import LoadedModel
from kg_dist.ranking.top import best_of_each
from kg_dist.rules.constants import Link, best_shared_link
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
_QUOTED_AROUND = 50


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
    table = pl.DataFrame(records, schema={"relation": pl.String, **_FIGURES, "body": _BODY})
    return table.sort("relation", "confidence", descending=[False, True], maintain_order=True)


def paths_table(model: LoadedModel, reasons: Sequence[Reason]) -> pl.DataFrame:
    labels, records = model.relations.of(np.arange(model.relations.count)).to_list(), []
    for reason in reasons:
        named = dict(zip(reason.entities, model.entities.of(reason.entities), strict=True))
        facts = [(named[head], labels[relation], named[tail]) for head, relation, tail in reason.facts()]
        records.append(
            describe_rule(model, labels, reason.rule)
            | {"facts": [dict(zip(COLUMNS, fact, strict=True)) for fact in facts]}
        )
    return pl.DataFrame(records, schema=_FIGURES | {"facts": _FACTS})


def for_people(table: pl.DataFrame) -> pl.DataFrame:
    """A table of rules or paths without its lists, and without the mark of estimates if it has none."""
    table = table.drop("body", "facts", strict=False)
    return table if table["support_is_estimate"].any() else table.drop("support_is_estimate")


def reasons_for(model: LoadedModel, triples: Triples, k: int) -> list[list[Reason]]:
    rule_features = model.rule_features
    walker = rule_features.walker()
    return [find_reasons(rule_features, walker, head, relation, tail, k) for head, relation, tail in triples.tolist()]


def in_words(model: LoadedModel, reasons: Sequence[Reason | None]) -> list[str | None]:
    """Such as `aspirin -[binds]-> COX1 <-[binds]- ibuprofen`, by display name. An arrow points as its fact does."""
    found = [reason for reason in reasons if reason]
    names = iter(model.entities.shown([entity for reason in found for entity in reason.entities]))
    labels = iter(model.relations.shown([step.relation for reason in found for step in reason.steps]))
    return [
        next(names) + "".join(_arrow(next(labels), step.is_backwards) + next(names) for step in reason.steps)
        if reason
        else None
        for reason in reasons
    ]


def best_paths_in_words(model: LoadedModel, triples: Triples) -> list[str | None]:
    return in_words(model, [found[0] if found else None for found in reasons_for(model, triples, 1)])


def best_in_words(model: LoadedModel, triples: Triples) -> list[str | None]:
    """Each triple's best path, or else the words in which one end names the other, or else a rule with constants."""
    return [
        path or _quoted_description(model, head, tail) or _shared_link(model, head, relation, tail)
        for path, (head, relation, tail) in zip(best_paths_in_words(model, triples), triples.tolist(), strict=True)
    ]


def _shared_link(model: LoadedModel, head: int, relation: int, tail: int) -> str | None:
    if not (found := best_shared_link(model.rule_features.graph, head, relation, tail)):
        return None

    def shown(link: Link) -> str:
        is_backwards, own = divmod(link.relation_id, model.relations.count)
        return _arrow(model.relations.shown([own])[0], bool(is_backwards)) + model.entities.shown([link.end])[0]

    return (
        f"{model.entities.shown([found.entity])[0]}{shown(found.known)}, and {found.agreeing:,} of the "
        f"{found.others:,} others with that link have{shown(found.concluded)}"
    )


def _arrow(relation: str, is_backwards: bool) -> str:
    return f" <-[{relation}]- " if is_backwards else f" -[{relation}]-> "


def _quoted_description(model: LoadedModel, head: int, tail: int) -> str | None:
    if not model.has_vectors or not model.graph.manifest["entities"]["described"]:
        return None
    for own, other in ((head, tail), (tail, head)):
        text, name = model.texts["description"][own], model.texts["name"][other]
        if (
            text
            and name
            and (found := re.search(rf"(?<![a-z]){re.escape(name)}(?:e?s)?(?![a-z])", text, re.IGNORECASE))
        ):
            start, stop = max(0, found.start() - _QUOTED_AROUND), found.end() + _QUOTED_AROUND
            words = "..." * (start > 0) + " ".join(text[start:stop].split()) + "..." * (stop < len(text))
            return f'{model.entities.shown([own])[0]}: its description says: "{words}"'
    return None


def describe_rule(model: LoadedModel, labels: list[str], rule: int) -> dict[str, Any]:
    """Its text is such as `treats(a, b) if same_class(a, m), treats(m, b)`."""
    rules, steps = model.rule_features.rules, body_of(model.rule_features, rule)
    variables = ["a", *_BETWEEN[: len(steps) - 1], "b"]
    atoms = [
        f"{labels[step.relation]}({end}, {start})" if step.is_backwards else f"{labels[step.relation]}({start}, {end})"
        for start, step, end in zip(variables, steps, variables[1:], strict=False)
    ]
    text = f"{labels[rules.relation_ids[rule]]}(a, b) if {', '.join(atoms)}"
    return {"rule": text, **rules.figures(rule)}
