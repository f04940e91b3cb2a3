"""Why a triple is suspect: which end looks wrong, what speaks against it, and what might stand there instead."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from kg_dist.core.wording import arrow
from kg_dist.graph.keys import end_of, relation_of, unmirrored
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.inference.answers.probabilities import judge
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import Triples

_ENDS = ("tail", "head")
_MOSTLY_SINGLE, _LEAST_SUGGESTED, _LOW_RANK = 0.8, 0.05, 3
_FEWEST_COMPARED, _MOST_COMPARED = 3, 1000


def cases_against(model: LoadedModel, triples: Triples) -> list[str]:
    """As JSON: the `end`, the `objections`, and perhaps a `suggestion` with its `probability` and `reason`.

    model: one that was not trained on them.
    """
    if not len(triples):
        return []
    predictor, queries = model.predictor(), Queries.both_sides(triples, model.relations.count)
    facts = KnownTriples(model.graph).answers(queries)
    ranks = predictor.rank(queries, facts, model.trained).filtered
    top = predictor.top_answers(queries, 1, facts.joined(model.false.answers(queries)), model.trained)
    others, probabilities = triples.repeat(2, axis=0), np.zeros(len(ranks))
    others[top.queries, np.where(top.queries % 2, 0, 2)] = top.ids
    probabilities[top.queries] = np.nan_to_num(judge(model, predictor, others[top.queries], True).probabilities)
    # The wrong end is the one that has a likely replacement, or failing that, the one that is less expected.
    blame = np.where(probabilities >= _LEAST_SUGGESTED, probabilities, -1 / ranks) - 2 * (ranks <= 1)
    cases = []
    for at in 2 * np.arange(len(triples)) + blame.reshape(-1, 2).argmax(axis=1):
        query, end = queries.take(slice(at, at + 1)), _ENDS[at % 2]
        case: dict[str, Any] = {"end": end, "objections": list(_objections(model, query, end, ranks[at]))}
        if model.has_rules and not _reason(model, triples[at // 2]):
            case["objections"].append("No rule speaks for it.")
        if probabilities[at] >= _LEAST_SUGGESTED and ranks[at] > 1:
            case["suggestion"] = model.entities.shown(others[at, [0 if end == "head" else 2]])[0]
            case |= {"probability": probabilities[at], "reason": _reason(model, others[at])}
        cases.append(json.dumps(case))
    return cases


def _reason(model: LoadedModel, triple: np.ndarray) -> dict[str, Any] | None:
    if not model.has_rules:
        return None
    from kg_dist.inference.explain.best_reasons import best_reasons

    (found,) = best_reasons(model, triple[None])
    return found._asdict() if found else None


def _objections(model: LoadedModel, query: Queries, end: str, rank: float) -> Iterator[str]:
    """Counts are of all the audit's triples, so a reader can check them in the dump."""
    (anchor,), (relation_id,), (answer,) = query
    count, other_end = model.relations.count, _ENDS[end == "tail"]
    (own, given), (relation,) = model.entities.shown([answer, anchor]), model.relations.shown([relation_id % count])
    turned = Queries(query.answers, (query.relation_ids + count) % (2 * count), query.anchors)
    if model.known.answers(turned).counts(None)[0] <= 1:
        yield f"{own} is the {end} of no other [{relation}] triple."
    pairs, *ends = model.graph.relation_counts()[relation_id % count]
    rivals = np.setdiff1d(model.known.answers(query).pairs()[1], [answer])
    if len(rivals) and ends[end == "head"] >= _MOSTLY_SINGLE * pairs:
        also = ", ".join(model.entities.shown(rivals[:3]))
        yield f"A {other_end} of [{relation}] mostly has one {end}, and {given} also has {also}."
    if unlike := _unlike_the_others(model, query, rivals):
        yield f"{unlike[0]:,} of the {unlike[1]:,} other {end}s of {given} have{unlike[2]}, and {own} has not."
    if rank >= _LOW_RANK:
        yield f"As a new {end} for {given}, the model puts it in place {round(rank):,}."


def _unlike_the_others(model: LoadedModel, query: Queries, rivals: np.ndarray) -> tuple[int, int, str] | None:
    """A link that nearly all of the anchor's other answers have, and this one lacks: how many, of how many, and it."""
    if not _FEWEST_COMPARED <= len(rivals) <= _MOST_COMPARED:
        return None
    paths = model.facts.on_paths
    keys = np.concatenate([np.unique(unmirrored(paths.row(rival))) for rival in rivals.tolist()])
    links, counts = np.unique(keys, return_counts=True)
    asked = Queries(np.repeat(query.answers, len(links)), relation_of(links), end_of(links))
    counts[model.known.answers(asked).contains(asked.answers) | (asked.answers == query.answers)] = 0
    if not len(links) or counts.max() < _MOSTLY_SINGLE * len(rivals):
        return None
    link = asked.take(slice(counts.argmax(), counts.argmax() + 1))
    is_backwards, relation = divmod(int(link.relation_ids[0]), model.relations.count)
    having = model.known.answers(Queries(rivals, link.relation_ids.repeat(len(rivals)), rivals)).contains(link.answers)
    words = arrow(model.relations.shown([relation])[0], bool(is_backwards)) + model.entities.shown(link.answers)[0]
    return int(having.sum()), len(rivals), words
