"""What a person needs to find their way around a model's graph: entities by part of their name, and their facts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kg_dist.graph.queries import Queries
from kg_dist.inference.loaded import LoadedModel

Record = dict[str, Any]


def describe_entities(model: LoadedModel, ids: Sequence[int]) -> list[Record]:
    """`label`, `name` and `type`."""
    names, codes = model.types
    types = [names[code - 1] if code else None for code in codes[list(ids)].tolist()]
    rows = zip(model.entities.of(ids), model.entities.of(ids, "name"), types, strict=True)
    return [{"label": label, "name": name, "type": kind} for label, name, kind in rows]


def known_facts(model: LoadedModel, entity: int, k: int) -> list[Record]:
    """For each relation and `side` that the entity has answers on: their `count`, and `k` of them as `entities`."""
    count, is_symmetric = model.relations.count, model.graph.is_symmetric()
    relation_ids = np.concatenate([np.arange(count), count + np.flatnonzero(~is_symmetric)])
    anchors = np.full(len(relation_ids), entity)
    known = model.known.answers(Queries(anchors, relation_ids, anchors))
    asking, starts, sizes = known.answered()
    return [
        {
            "relation": model.relations.of([relation_id % count])[0],
            "side": "tail" if relation_id < count else "head",
            "count": size,
            "entities": describe_entities(model, known.answers_at(slice(start, start + min(size, k))).tolist()),
        }
        for relation_id, start, size in np.column_stack([relation_ids[asking], starts, sizes]).tolist()
    ]
