"""The report's predictions with their paths, and its strongest rules."""

from typing import Any

import numpy as np

from kg_dist.inference.answers.best import Answers
from kg_dist.inference.loaded import LoadedModel

_MOST_RULES, _MOST_PER_RELATION = 15, 2


def predictions_with_paths(model: LoadedModel, answers: Answers) -> dict[str, Any]:
    """One query in words, and each answer with its best path, or None."""
    heads, relations, tails = answers.triples.T
    relation = model.relations.shown(relations[:1])[0]
    given, found = (heads, tails) if answers.missing == 2 else (tails, heads)
    anchor, paths = model.entities.shown(given[:1])[0], _paths(model, answers)
    rows = zip(model.entities.shown(found), answers.known.tolist(), paths, strict=True)
    return {
        "query": (anchor, relation, "?") if answers.missing == 2 else ("?", relation, anchor),
        "answers": [{"name": name, "is_held_out": is_known, "path": path} for name, is_known, path in rows],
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


def _paths(model: LoadedModel, answers: Answers) -> list[dict[str, Any] | None]:
    if not model.has_rules:
        return [None] * len(answers.triples)
    from kg_dist.inference.explain.reasons import reasons_for

    rules, paths = model.rule_features.rules, []
    for found in reasons_for(model, answers.triples, 1):
        paths.append(
            {
                "entities": model.entities.shown(found[0].entities),
                "steps": [(model.relations.shown([relation])[0], is_back) for relation, is_back in found[0].steps],
                **rules.figures(found[0].rule),
            }
            if found
            else None
        )
    return paths
