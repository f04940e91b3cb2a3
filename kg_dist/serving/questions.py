"""What a model can be asked from outside. The service's routes and an agent's tools are both made from this list."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import polars as pl

from kg_dist.core.text import require_decoded
from kg_dist.inference.answers import browsing
from kg_dist.inference.answers.search import search
from kg_dist.inference.model import Model
from kg_dist.serving import requests, responses

Lane = Literal["quick", "slow", "searching", "discovering"]
"""Queries hold Python's lock for most of their time, so more threads would only slow each other. Long work has a thread
of its own, and keeps no single query waiting. So have searches, for which somebody who types is waiting, and
discoveries, which take longest of all."""


class Question(NamedTuple):
    name: str
    description: str
    arguments: type[requests.Arguments]
    shape: Any
    """Of its answer."""
    answer: Callable[[Model, Any], Any]
    lane: Lane | Callable[[Any], Lane] = "quick"
    methods: tuple[str, ...] = ("GET", "POST")
    """A POST takes the same arguments as a JSON object."""
    is_tool: bool = False


def _of_model(method: str) -> Callable[[Model, Any], Any]:
    return lambda model, asked: getattr(model, method)(**asked.model_dump(exclude={"format"}))


def _query(model: Model, asked: requests.Patterns) -> pl.DataFrame:
    require_decoded(*(part for pattern in asked.patterns for part in pattern))
    return _of_model("query")(model, asked)


def _discover(model: Model, asked: requests.Discover) -> pl.DataFrame:
    """In this process, whatever cluster is at hand."""
    from kg_dist.inference.curation.discovery import discover

    relation = _relation_id(model, asked.relation)
    return discover(
        model._at(asked.at), relation, asked.k, lambda own, task, parts: (task(own, each) for each in parts)
    )


def _rules(model: Model, asked: requests.Rules) -> pl.DataFrame:
    from kg_dist.inference.explain.reasons import rules_table

    found = rules_table(model._loaded, _relation_id(model, asked.relation), asked.k)
    return found.drop("body") if asked.format == "csv" else found


def _search(model: Model, asked: requests.Search) -> list[browsing.Record]:
    require_decoded(asked.text)
    return browsing.describe_entities(model._loaded, search(model._loaded.entities, asked.text, asked.k))


def _entities(model: Model, asked: requests.Entities) -> list[browsing.Record]:
    return browsing.describe_entities(model._loaded, model._loaded.entities.known_ids(asked.labels))


def _facts(model: Model, asked: requests.Facts) -> list[browsing.Record]:
    entity, relation = model._loaded.entities.id_of(asked.entity), _relation_id(model, asked.relation)
    return browsing.known_facts(model._at(asked.at), entity, asked.k, relation, asked.side, asked.offset)


def _relation_id(model: Model, label: str | None) -> int | None:
    return None if label is None else model._loaded.relations.id_of(label)


_GET = ("GET",)
QUESTIONS = (
    Question(
        "search", "The entities whose name or label fits the text, the best match first. Start here to find a label.",
        requests.Search, list[responses.Entity], _search, "searching", _GET, is_tool=True,
    ),
    Question(
        "facts", "What is known about an entity, by relation and side.",
        requests.Facts, list[responses.FactGroup], _facts, methods=_GET, is_tool=True,
    ),
    Question(
        "predict", "Given two of head, relation and tail, the likeliest third ones. `why` adds a reason to each.",
        requests.Predict, list[responses.Prediction], _of_model("predict"),
        lambda asked: "slow" if asked.relation is None else "quick", is_tool=True,
    ),
    Question(
        "paths", "The chains of known facts that support a triple.",
        requests.Paths, list[responses.Path], _of_model("paths"), is_tool=True,
    ),
    Question(
        "query", "The likeliest values of a variable, in patterns such as [\"?x\", \"born_in\", \"Oslo\"].",
        requests.Patterns, list[responses.Assignment], _query, "slow", ("POST",), is_tool=True,
    ),
    Question(
        "discover", "The likeliest missing triples of a relation, or of the whole graph.",
        requests.Discover, list[responses.Discovery], _discover, "discovering", is_tool=True,
    ),
    Question(
        "duplicates", "The pairs that are likeliest to be one entity.",
        requests.Duplicates, list[responses.Duplicate], _of_model("duplicates"), "discovering",
    ),
    Question(
        "similar", "The entities whose vectors are most like this one's.",
        requests.Similar, list[responses.SimilarEntity], _of_model("similar"),
    ),
    Question(
        "rules", "The most confident rules of a relation, or of each.",
        requests.Rules, list[responses.Rule], _rules, "slow",
    ),
    Question(
        "changes", "What updates have added, removed and marked false.",
        requests.Table, list[responses.Change], _of_model("changes"), "slow", _GET,
    ),
    Question(
        "entities", "The name, the type and the description of each label.",
        requests.Entities, list[responses.Entity], _entities,
    ),
    Question(
        "graph", "Its name, its size, its relations and its types, and what its probabilities rest on.",
        requests.Arguments, responses.Graph, lambda model, asked: model._overview, methods=_GET,
    ),
)  # fmt: skip
