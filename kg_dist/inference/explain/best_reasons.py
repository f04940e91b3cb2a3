"""An answer's one reason. Of the kinds that it has, that is the one whose evidence raised it most."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from kg_dist.core.text import spelt_duration
from kg_dist.core.wording import arrow
from kg_dist.graph.queries import Queries
from kg_dist.inference.explain.chains import Chain, chain_of
from kg_dist.inference.explain.reasons import reasons_for
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ranking.features.paths import PATH_FEATURES
from kg_dist.rules.constants import best_shared_link
from kg_dist.rules.reasons import Reason, Step
from kg_dist.store.graph import Triples

if TYPE_CHECKING:
    from kg_dist.forecasting.recency import Recency

_QUOTED_AROUND = 50
_IS_EVIDENCE_OF: dict[str, Callable[[str], bool]] = {
    "path": lambda name: name.partition(":")[0] in PATH_FEATURES,
    "quotation": lambda name: "description" in name or "name's words" in name,
    "constants": lambda name: "constant edge" in name,
}
"""By the name of one of the re-ranker's inputs. Where it tells nothing, the earlier kind is taken."""


def best_in_words(model: LoadedModel, triples: Triples) -> list[str | None]:
    return [chain and chain.in_words() for chain in best_reasons(model, triples)]


def best_reasons(model: LoadedModel, triples: Triples) -> list[Chain | None]:
    if model.forecasts:
        return [_of_forecast(model, model.forecasts.forecaster.recency, *triple) for triple in triples.tolist()]
    found = []
    for paths, (head, relation, tail) in zip(reasons_for(model, triples, 1), triples.tolist(), strict=True):
        kinds = {
            "path": _of_path(model, relation, paths[0]) if paths else None,
            "quotation": _quoted_description(model, head, tail),
            "constants": _shared_link(model, head, relation, tail),
        }
        found.append({kind: chain for kind, chain in kinds.items() if chain})
    undecided = [at for at, kinds in enumerate(found) if len(kinds) > 1]
    best = [next(iter(kinds.values()), None) for kinds in found]
    for at, gains in zip(undecided, _gains(model, triples[undecided]), strict=True):
        best[at] = found[at][max(found[at], key=gains.__getitem__)]
    return best


def _gains(model: LoadedModel, triples: Triples) -> list[dict[str, float]]:
    """What each triple's logits, on both sides, would lose with the least of a kind of evidence in their shortlists."""
    queries, gains = (
        Queries.both_sides(triples, model.relations.count),
        np.zeros((2 * len(triples), len(_IS_EVIDENCE_OF))),
    )
    for stage, these in model.predictor().by_stage(queries) if len(triples) else ():
        assert stage.reranker is not None
        kinds = [
            [False] * len(stage.input_names),
            *([*map(each, stage.input_names)] for each in _IS_EVIDENCE_OF.values()),
        ]
        distinct, positions = queries.take(these).distinct()
        for shortlists in stage.shortlists(distinct):
            asking = np.flatnonzero((shortlists.span.start <= positions) & (positions < shortlists.span.stop))
            rows = positions[asking] - shortlists.span.start
            placed, columns = (shortlists.candidates[rows] == queries.answers[these[asking], None]).nonzero()
            asking, rows = these[asking[placed]], rows[placed]
            own, least = shortlists.inputs[rows, columns], shortlists.inputs[:, 1:].amin(dim=1)[rows]
            varied = torch.where(torch.tensor(kinds), least[:, None], own[:, None])
            logits = stage.reranker.logits(varied, queries.relation_ids[asking]).mean(dim=0)
            gains[asking] = (logits[:, :1] - logits[:, 1:]).numpy()
    return [dict(zip(_IS_EVIDENCE_OF, each, strict=True)) for each in (gains[::2] + gains[1::2]).tolist()]


def _of_path(model: LoadedModel, relation: int, reason: Reason) -> Chain:
    rules, name = model.rule_features.rules, model.relations.shown([relation])[0]
    about = "" if rules.are_exact else "about "
    counts = f"{about}{rules.whole_supports[reason.rule]:,} of {rules.whole_pairs(reason.rule):,}"
    remark = f", and {counts} pairs with such a path have [{name}]"
    return chain_of(model, reason.entities, reason.steps, remark)


def _step(model: LoadedModel, relation_id: int) -> Step:
    return Step(relation_id % model.relations.count, relation_id >= model.relations.count)


def _arrow(model: LoadedModel, relation_id: int) -> str:
    relation, is_backwards = _step(model, relation_id)
    return arrow(model.relations.shown([relation])[0], is_backwards)


def _shared_link(model: LoadedModel, head: int, relation: int, tail: int) -> Chain | None:
    if not (found := best_shared_link(model.rule_features.graph, head, relation, tail)):
        return None
    concluded = _arrow(model, found.concluded.relation_id) + model.entities.shown([found.concluded.end])[0]
    remark = f", and {found.agreeing:,} of the {found.others:,} others with that link have{concluded}"
    return chain_of(model, (found.entity, found.known.end), [_step(model, found.known.relation_id)], remark)


def _quoted_description(model: LoadedModel, head: int, tail: int) -> Chain | None:
    if not model.has_vectors or not model.graph.manifest["entities"]["described"]:
        return None
    for own, other in ((head, tail), (tail, head)):
        text, name = model.texts["description"][own], model.texts["name"][other]
        pattern = rf"(?<![a-z]){re.escape(name or '')}(?:e?s)?(?![a-z])"
        if text and name and (found := re.search(pattern, text, re.IGNORECASE)):
            start, stop = max(0, found.start() - _QUOTED_AROUND), found.end() + _QUOTED_AROUND
            words = "..." * (start > 0) + " ".join(text[start:stop].split()) + "..." * (stop < len(text))
            return chain_of(model, [own], [], f': its description says: "{words}"')
    return None


def _of_forecast(model: LoadedModel, recency: "Recency", head: int, relation: int, tail: int) -> Chain | None:
    """What happened between the two counts for most in a forecast, so any rule by age comes first."""
    assert model.time is not None
    if found := recency.strongest_rule(head, relation, tail, model.time):
        (relation_id, age, right, tried), name = found, model.relations.shown([relation])[0]
        limits = [spelt_duration(each, model.graph.kind_of_times()) for each in recency.age_limits]
        wait = " and ".join(
            [f"over {limits[age - 1]}"] * (age > 0) + [f"at most {each}" for each in limits[age : age + 1]]
        )
        remark = f", and in {right:,} of {tried:,} cases where [{name}] came {wait} after such an event, "
        remark += "it joined the same two"
        return chain_of(model, (head, tail), [_step(model, relation_id)], remark)
    if paths := reasons_for(model, np.array([[head, relation, tail]]), 1)[0]:
        return _of_path(model, relation, paths[0])
    return _shared_link(model, head, relation, tail)
