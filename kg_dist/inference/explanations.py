"""Why an entity has its vector, and a triple its score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kg_dist.inference.facts import Facts
from kg_dist.inference.stored import Links, Loaded, vectors_of
from kg_dist.models.sparsity import sparse_degrees
from kg_dist.models.transparse import TranSparse

NEARLY_UNIFORM = 0.5
"""Weights are nearly uniform if none is further from 1 / K than this share of it."""
_TRIPLE_COLUMNS = {
    "kind": pl.String, "value": pl.Float64, "component": pl.Int64, "share": pl.Float64, "entity": pl.String,
    "neighbour": pl.String, "relation": pl.String, "direction": pl.String, "side": pl.String, "pattern": pl.String,
    "non_zeros": pl.Int64,
}  # fmt: skip


def routing_weights(model: Loaded, entity: int) -> pl.DataFrame:
    """A row for each heard neighbour and component, and for each table if the scorer has several."""
    router, links = model.router("explain an entity, only a triple"), model.heard(entity)
    rows = vectors_of(model.rows, [entity, *links.neighbours])
    weights = router.shares(rows, torch.tensor([0]), torch.arange(1, len(rows))[None])[0].numpy()
    places, tables, components = np.indices(weights.shape).reshape(3, -1)
    named = _named(model, Links(*(column[places] for column in links)))
    names = {name: named.pop(name) for name in ["neighbour_name"] if name in named}
    figures = {"component": components, "weight": weights.ravel()} | ({"table": tables} if weights.shape[1] > 1 else {})
    return pl.DataFrame(named | figures | names)


def remarks(model: Loaded, entity: int, weights: pl.DataFrame) -> Iterator[str]:
    """What a reader of those weights should know."""
    linked = Facts(model.graph, ["train"], model.added_triples if entity in model.added_links else None)
    heard, components = len(model.heard(entity).neighbours), model.config.router.components
    yield f"The router heard {heard:,} of this entity's {linked.neighbour_count(entity):,} neighbours in train."
    if heard and not model.config.router.neighbour_weight:
        yield "With router.neighbour_weight=0, they have no effect on its vector."
    elif heard and np.abs((values := weights["weight"].to_numpy()) * components - 1).max() <= NEARLY_UNIFORM:
        yield (
            f"The weights are nearly uniform: all lie between {values.min():.3f} and "
            f"{values.max():.3f}, where averaging gives {1 / components:.3f}. Read little into their order."
        )


def explain_triple(model: Loaded, head: int, relation: int, tail: int) -> pl.DataFrame:
    """Rows of four kinds: the `score`, each `component`'s part in it, each `neighbour`'s effect, each `matrix`."""
    heads, tails = vectors_of(model.vectors, [head, tail])[:, None]
    terms = model.scorer.triple_terms(heads, torch.tensor([relation]), tails)[0].double()
    records: list[dict[str, Any]] = [{"kind": "score", "value": (score := terms.sum().item())}]
    if model.config.model.encoder == "router":
        parts = terms.view(model.scorer.tables, model.config.router.components, -1).sum(dim=(0, 2)).tolist()
        records += [
            {"kind": "component", "value": part, "component": component, "share": part / score if score else None}
            for component, part in enumerate(parts)
        ]
        removals = (row for end in dict.fromkeys([head, tail]) for row in _removals(model, end, head, relation, tail))
        records += sorted(removals, key=lambda row: -abs(row["value"]))
    if isinstance(model.scorer, TranSparse):
        records += _matrices(model, model.scorer, relation)
    names = dict.fromkeys(("entity_name", "neighbour_name") if model.entities.has_names else (), pl.String)
    return pl.DataFrame(records, schema=_TRIPLE_COLUMNS | names)


def _named(model: Loaded, links: Links) -> dict[str, pl.Series]:
    return {
        "neighbour": model.entities.of(links.neighbours),
        "relation": model.relations.of(links.relations),
        "direction": pl.Series(["incoming", "outgoing"]).gather(links.outgoing),
        **model.entities.names_of(neighbour_name=links.neighbours),
    }


def _removals(model: Loaded, end: int, head: int, relation: int, tail: int) -> list[dict[str, Any]]:
    """How the score changes if `end` is routed without one of its neighbours."""
    links = model.heard(end)
    count, rows = len(links.neighbours), vectors_of(model.rows, [end, *links.neighbours])
    # The first list is whole, and each of the others lacks one.
    lists = torch.arange(1, count + 1).repeat(count + 1, 1)
    lists[1:].fill_diagonal_(-1)
    varied = model.router("explain")(rows, torch.zeros(count + 1, dtype=torch.int64), lists)

    def vectors(entity: int) -> Tensor:
        return varied if entity == end else vectors_of(model.vectors, [entity]).expand_as(varied)

    scores = model.scorer.whole_triples(vectors(head), torch.full([count + 1], relation), vectors(tail))
    own = {"entity": model.entities.of([end] * count), **model.entities.names_of(entity_name=[end] * count)}
    table = pl.DataFrame({"value": (scores[1:] - scores[0]).numpy()} | own | _named(model, links))
    return table.with_columns(kind=pl.lit("neighbour")).to_dicts()


def _matrices(model: Loaded, scorer: TranSparse, relation: int) -> Iterator[dict[str, Any]]:
    options = model.config.transparse
    shared, head, tail = sparse_degrees(model.graph.relation_counts(), options.theta_min)[relation].tolist()
    sizes, label = scorer.matrices.offsets.diff().tolist(), model.relations.of([relation])[0]
    for at, (side, theta) in enumerate(
        {"both": shared}.items() if options.matrices == "share" else {"head": head, "tail": tail}.items()
    ):
        non_zeros = sizes[relation + at * scorer.relation_count]
        yield {
            "kind": "matrix",
            "value": theta,
            "relation": label,
            "side": side,
            "pattern": options.pattern,
            "non_zeros": non_zeros,
        }
