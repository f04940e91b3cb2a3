"""What a person needs to find their way around a model's graph: what it is, its entities, and their facts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from kg_dist.core.text import spelt_time
from kg_dist.core.wording import probability_basis
from kg_dist.graph.queries import Queries
from kg_dist.inference.loaded import LoadedModel

Record = dict[str, Any]
_USUAL_FRACTION, _MOST_SAMPLED = 0.8, 100_000


def describe_entities(model: LoadedModel, ids: Sequence[int]) -> list[Record]:
    names, codes = model.types
    is_described = model.has_vectors and model.graph.manifest["entities"]["described"]
    columns = {
        "label": model.entities.of(ids),
        "name": model.entities.of(ids, "name"),
        "type": [names[code - 1] if code else None for code in codes[list(ids)].tolist()],
        "shown": model.entities.shown(ids),
        "description": model.texts["description"].gather(list(ids)) if is_described else [None] * len(ids),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def known_facts(
    model: LoadedModel, entity: int, k: int, relation: int | None = None, side: str | None = None, offset: int = 0
) -> list[Record]:
    """For each relation and `side` that the entity has answers on: their `count`, and `k` of them as `entities`."""
    count, is_symmetric = model.relations.count, model.graph.is_symmetric()
    relation_ids = np.concatenate([np.arange(count), count + np.flatnonzero(~is_symmetric)])
    if relation is not None:
        relation_ids = relation_ids[relation_ids % count == relation]
    if side is not None:
        relation_ids = relation_ids[(relation_ids >= count) == (side == "head")]
    anchors = np.full(len(relation_ids), entity)
    known = model.known.answers(Queries(anchors, relation_ids, anchors))
    asking, starts, sizes = known.answered()
    return [
        {
            "relation": model.relations.of([relation_id % count])[0],
            "side": "tail" if relation_id < count else "head",
            "count": size,
            "entities": describe_entities(
                model, known.answers_at(slice(start + min(offset, size), start + min(offset + k, size))).tolist()
            ),
        }
        for relation_id, start, size in np.column_stack([relation_ids[asking], starts, sizes]).tolist()
    ]


def overview(model: LoadedModel) -> Record:
    ids, probability = np.arange(model.relations.count), model.described_probability()
    relations, kind = model.relations.of(ids).to_list(), model.graph.kind_of_times()
    columns = relations, model.relations.shown(ids), model.graph.is_symmetric().tolist(), *_usual_types(model)
    keys = "label", "shown", "is_symmetric", "head_type", "tail_type"
    return {
        "name": model.graph.manifest["name"],
        "entities": model.entities.count,
        "triples": model.fact_count,
        "relations": relations,
        "relation_details": [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)],
        "types": model.types[0],
        "has_rules": model.has_rules,
        "forecasts_after": spelt_time(model.parts.forecast_model.trained_until, kind) if model.can_forecast else None,
        "example": describe_entities(model, [model.entities.id_of(model.graph.manifest["degrees"]["hub"])])[0],
        "probability": probability,
        "probability_basis": probability_basis(probability),
    }


def _usual_types(model: LoadedModel) -> list[list[str | None]]:
    """For heads and for tails, by relation: the type that most of them have."""
    (names, codes), found = model.types, []
    triples = model.graph.triple_part("train", 0)[:_MOST_SAMPLED] if names else np.empty((0, 3), np.int64)
    for ends in (triples[:, 0], triples[:, 2]):
        counts = pl.DataFrame({"relation": triples[:, 1], "code": codes[ends]}).group_by("relation", "code").len()
        usual = counts.filter(
            pl.col("len") >= _USUAL_FRACTION * pl.col("len").sum().over("relation"), pl.col("code") > 0
        )
        by_relation = {relation: names[code - 1] for relation, code, _ in usual.rows()}
        found.append([by_relation.get(relation) for relation in range(model.relations.count)])
    return found
