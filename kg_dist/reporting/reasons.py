"""The report's predictions with their reasons, and its strongest rules."""

from typing import Any

import numpy as np

from kg_dist.inference.answers.best import Answers
from kg_dist.inference.loaded import LoadedModel

_MOST_RULES, _MOST_PER_RELATION = 15, 2


def predictions_with_reasons(model: LoadedModel, answers: Answers) -> dict[str, Any]:
    """One query in words, and each answer with its reason, or None."""
    heads, relations, tails = answers.triples.T
    relation = model.relations.shown(relations[:1])[0]
    given, found = (heads, tails) if answers.missing == 2 else (tails, heads)
    anchor, reasons = model.entities.shown(given[:1])[0], _reasons(model, answers)
    rows = zip(model.entities.shown(found), answers.known.tolist(), reasons, strict=True)
    return {
        "query": (anchor, relation, "?") if answers.missing == 2 else ("?", relation, anchor),
        "answers": [{"name": name, "is_known": is_known, "reason": reason} for name, is_known, reason in rows],
    }


def strongest_rules(model: LoadedModel) -> list[dict[str, Any]]:
    """Of the relations in the evaluation scope. Where those are many, no one of them fills the list."""
    from kg_dist.inference.explain.reasons import describe_rule

    rules, labels = model.rule_features.rules, model.relations.shown(np.arange(model.relations.count))
    asked = model.config.eval.relations
    relations = range(len(labels)) if asked is None else model.relations.known_ids(asked)
    each, best = max(_MOST_PER_RELATION, _MOST_RULES // len(relations)), []
    for span in map(rules.span, relations):
        own = span.start + np.flatnonzero(rules.bodies[span] >= model.rule_features.shortest_code)
        best += own[np.argsort(-rules.confidences(own), kind="stable")[:each]].tolist()
    best.sort(key=lambda rule: -rules.confidences(rule))
    return [describe_rule(model, labels, rule) for rule in best[:_MOST_RULES]]


def _reasons(model: LoadedModel, answers: Answers) -> list[Any]:
    if not model.has_rules:
        return [None] * len(answers.triples)
    from kg_dist.inference.explain.best_reasons import best_reasons

    return best_reasons(model, answers.triples)
