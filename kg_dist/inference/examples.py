"""A few predictions to show at the end of a run."""

import numpy as np
import polars as pl

from kg_dist.evaluation.known import KnownAnswers
from kg_dist.evaluation.samples import sample_split
from kg_dist.inference.labels import Labels
from kg_dist.inference.model import Model
from kg_dist.sampling.queries import Queries
from kg_dist.store.model import StoredModel
from kg_dist.store.places import Place

_QUESTIONS = 3
_ANSWERS = 3
_MOST_ENTITIES = 1_000_000


def example_predictions(run: Place) -> pl.DataFrame | None:
    """The best tails outside train for a seeded few test questions; `held_out` marks those known to be true.

    None for a model so large that reading it again would keep the user waiting.
    """
    stored = StoredModel(run)
    if stored.graph.entity_count > _MOST_ENTITIES:
        return None
    graph, model = stored.graph, Model(run)
    triples = sample_split(graph, "test" if graph.triple_count("test") else "train", 100, stored.config.seed)
    one_per_relation = np.sort(np.unique(triples[:, 1], return_index=True)[1])[:_QUESTIONS]
    questions = Queries.one_side(triples[one_per_relation], graph.relation_count, ask_head=False)
    in_train = KnownAnswers(graph, questions, graph.fact_parts("train"))
    entities, relations = Labels.of_entities(graph), Labels.of_relations(graph)
    tables = []
    for place, (head, relation) in enumerate(zip(questions.anchors.tolist(), questions.directed.tolist(), strict=True)):
        trained = entities.of(in_train.pairs(slice(place, place + 1))[1])
        answers = model.predict(
            head=entities.of([head])[0],
            relation=relations.of([relation])[0],
            k=_ANSWERS + len(trained),
            include_known=True,
        )
        tables.append(answers.filter(~pl.col("tail").is_in(trained.implode())).head(_ANSWERS))
    return pl.concat(tables).drop("rank").rename({"known": "held_out"})
