"""What a reader should take from a run's figures, in words."""

from collections.abc import Iterator
from typing import Any

from kg_dist.core.wording import reranker_outcome
from kg_dist.inference.labels import Labels

_WEAKEST, _FEWEST_TRIPLES = 3, 10


def findings(result: dict[str, Any] | None, metrics: dict[str, Any], relations: Labels) -> Iterator[str]:
    """result: the figures of the split that the report leads with."""
    if result:
        whole = result["filtered"]
        if whole["mrr"] < whole["popularity_mrr"]:
            yield "The model does worse than guessing each relation's most frequent answers. Do not rely on it."
        elif whole.get("mrr_low", 1) <= whole["popularity_mrr"]:
            yield "These triples do not show that the model beats guessing each relation's most frequent answers."
        if (baseline := result.get("repeating_the_past")) and whole["mrr_low"] <= baseline["mrr"]:
            yield "These events do not show that the model beats repeating the past."
        measured = [each for each in result["by_relation"].items() if each[1]["triples"] >= _FEWEST_TRIPLES]
        weakest = sorted(measured, key=lambda each: each[1]["mrr"])[: min(_WEAKEST, len(measured) // 2)]
        if weakest:
            names = relations.shown(relations.known_ids(label for label, _ in weakest))
            listed = ", ".join(f"{name} ({own['mrr']:.2f})" for name, (_, own) in zip(names, weakest, strict=True))
            yield f"Of the relations with at least {_FEWEST_TRIPLES} triples here, it has the lowest MRR on {listed}."
    if choice := (metrics.get("rules") or {}).get("reranker"):
        yield reranker_outcome(choice)
    if text := metrics.get("text"):
        yield (
            "Names, descriptions and numbers count as evidence, so the figures are not those of the links alone."
            if text["is_used"]
            else "Names, descriptions and numbers showed no gain, so the ranks rest on the links alone."
        )
