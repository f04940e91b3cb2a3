"""Why an entity has its vector, and a triple its score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.graph.keys import end_of
from kg_dist.graph.queries import Queries
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.neighbours import Links
from kg_dist.store.graph import Triples

NEARLY_UNIFORM = 0.5
"""Weights are nearly uniform if none is further from 1 / K than this share of it."""
_TRIPLE_COLUMNS = {
    "kind": pl.String, "value": pl.Float64, "component": pl.Int64, "share": pl.Float64, "entity": pl.String,
    "neighbour": pl.String, "relation": pl.String, "direction": pl.String, "side": pl.String, "pattern": pl.String,
    "non_zeros": pl.Int64, "feature": pl.String,
}  # fmt: skip


def routing_weights(model: LoadedModel, entity: int) -> pl.DataFrame:
    """A row for each sampled neighbour and component, and for each part of the vector if the scorer has several."""
    model.require_neighbours("explain an entity, only a triple")
    if not (encoder := model.link_model.encoder).has_components:
        raise UserError(f"The {encoder.name} encoder has no routing weights to show. Give a triple to explain instead.")
    links = model.sampled_neighbours(entity)
    block = model.block([entity], [links])
    weights = encoder.component_weights(model.rows.gather(block.ids.numpy()), block)[0, : len(links.neighbours)].numpy()
    positions, parts, components = np.indices(weights.shape).reshape(3, -1)
    named = _named(model, Links(*(column[positions] for column in links)))
    names = {name: named.pop(name) for name in ["neighbour_name"] if name in named}
    figures = {"component": components, "weight": weights.ravel()} | ({"table": parts} if weights.shape[1] > 1 else {})
    return pl.DataFrame(named | figures | names)


def are_nearly_uniform(model: LoadedModel, weights: pl.DataFrame) -> bool:
    return bool((np.abs(weights["weight"].to_numpy() * model.config.router.components - 1) <= NEARLY_UNIFORM).all())


def remarks(model: LoadedModel, entity: int, weights: pl.DataFrame) -> Iterator[str]:
    """What a reader of those weights should know."""
    linked = np.setdiff1d(end_of(model.facts.on_paths.row(entity)), [entity])
    sampled, components = len(model.sampled_neighbours(entity).neighbours), model.config.router.components
    yield f"The router sampled {sampled:,} of this entity's {len(linked):,} neighbours."
    if sampled and not model.config.router.neighbour_weight:
        yield "With router.neighbour_weight=0, they have no effect on its vector."
    elif sampled and are_nearly_uniform(model, weights):
        values = weights["weight"].to_numpy()
        yield (
            f"The weights are nearly uniform: all lie between {values.min():.3f} and "
            f"{values.max():.3f}, where averaging gives {1 / components:.3f}. Read little into their order."
        )


def explain_triple(model: LoadedModel, head: int, relation: int, tail: int) -> pl.DataFrame:
    """Rows of several kinds: the `score`, each `feature`'s contribution in the re-ranker, each `component`'s part in
    the embedding's score, each `neighbour`'s effect on that, and each `matrix`.
    """
    triple, records = np.array([[head, relation, tail]]), []
    if model.has_rules:
        records += [{"kind": "score", "value": model.predictor().score_triples(triple).item()}]
        records += _with_shares("feature", _contributions(model, triple))
    if model.time is None:  # A forecast owes little to the embedding, which may not even know its ends.
        records += _of_embedding(model, head, relation, tail)
    names = dict.fromkeys(("entity_name", "neighbour_name") if model.entities.has_names else (), pl.String)
    return pl.DataFrame(records, schema=_TRIPLE_COLUMNS | names)


def _of_embedding(model: LoadedModel, head: int, relation: int, tail: int) -> list[dict[str, Any]]:
    scorer, encoder = model.link_model.scorer, model.link_model.encoder
    heads, tails = model.vectors.gather([head, tail])[:, None]
    terms = scorer.triple_terms(heads, torch.tensor([relation]), tails)[0].double()
    records: list[dict[str, Any]] = [] if model.has_rules else [{"kind": "score", "value": terms.sum().item()}]
    if encoder.has_components:
        values = terms.view(scorer.parts, model.config.router.components, -1).sum(dim=(0, 2)).tolist()
        records += _with_shares("component", dict(enumerate(values)))
    if encoder.uses_neighbours:
        removals = (row for end in dict.fromkeys([head, tail]) for row in _removals(model, end, head, relation, tail))
        records += sorted(removals, key=lambda row: -abs(row["value"]))
    label = model.relations.of([relation])[0]
    return records + [{"kind": "matrix", "relation": label} | matrix for matrix in scorer.describe_matrices(relation)]


def _with_shares(kind: str, values: dict[Any, float]) -> list[dict[str, Any]]:
    """Parts may cancel, so a share is of the sum of their sizes."""
    total = sum(map(abs, values.values()))
    return [
        {"kind": kind, "value": value, kind: name, "share": value / total if total else None}
        for name, value in values.items()
    ]


def _contributions(model: LoadedModel, triple: Triples) -> dict[str, float]:
    """The largest first. Each is the mean over the sides on which the re-ranker places the triple."""
    sides = [Queries.one_side(triple, model.relations.count, ask_head) for ask_head in (False, True)]
    found = [_of_one_side(model, side) for side in sides]
    if not (placed := [values for values in found if values is not None]):
        return {}
    means = {name: sum(values.get(name, 0) for values in placed) / len(placed) for each in placed for name in each}
    return {name: means[name] for name in sorted(means, key=lambda name: -abs(means[name])) if means[name]}


def _of_one_side(model: LoadedModel, query: Queries) -> dict[str, float] | None:
    from kg_dist.ranking.contributions import contributions_among, feature_contributions

    if not model.forecasts:
        return feature_contributions(model.predictor().by_stage(query)[0][0], query)
    ((forecasts, _),), reranker = model.forecasts.shortlists(query), model.forecasts.forecaster.reranker
    if not reranker or not reranker.ensembles:
        return None
    return contributions_among(reranker, query, forecasts.candidates[0], forecasts.inputs[0])


def _named(model: LoadedModel, links: Links) -> dict[str, pl.Series]:
    return {
        "neighbour": model.entities.of(links.neighbours),
        "relation": model.relations.of(links.relations),
        "direction": pl.Series(["incoming", "outgoing"]).gather(links.outgoing),
        **model.entities.names_of(neighbour_name=links.neighbours),
    }


def _removals(model: LoadedModel, end: int, head: int, relation: int, tail: int) -> list[dict[str, Any]]:
    """How the score changes if `end` is encoded without one of its neighbours."""
    if not len((links := model.sampled_neighbours(end)).neighbours):
        return []
    count, whole = len(links.neighbours), model.block([end], [links])
    assert whole.relation_ids is not None
    # The first list is whole, and each of the others lacks one.
    is_removed = torch.arange(-1, count)[:, None] == torch.arange(whole.neighbours.shape[1])
    block = whole._replace(
        seed_nodes=whole.seed_nodes.repeat(count + 1),
        neighbours=whole.neighbours.where(~is_removed, -1),
        relation_ids=whole.relation_ids.where(~is_removed, -1),
    )
    varied = model.link_model.encode(model.rows.gather(block.ids.numpy()), block)

    def vectors(entity: int) -> Tensor:
        return varied if entity == end else model.vectors.gather([entity]).expand_as(varied)

    scores = model.link_model.scorer.whole_triples(vectors(head), torch.full([count + 1], relation), vectors(tail))
    own = {"entity": model.entities.of([end] * count), **model.entities.names_of(entity_name=[end] * count)}
    table = pl.DataFrame({"value": (scores[1:] - scores[0]).numpy()} | own | _named(model, links))
    return table.with_columns(kind=pl.lit("neighbour")).to_dicts()
