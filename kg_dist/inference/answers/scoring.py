"""Whole triples' scores, and entities' likeness."""

import numpy as np
import polars as pl

from kg_dist.inference.answers.best import AnswerOptions
from kg_dist.inference.answers.predictions import known_rows, require_embedded
from kg_dist.inference.answers.probabilities import judge
from kg_dist.inference.labels import ids_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import COLUMNS

_TRIPLES_AT_ONCE = 2**18


def score_triples(model: LoadedModel, labelled: pl.DataFrame) -> pl.DataFrame:
    """Every row stays, in its order. One with a label that the model lacks gets nulls."""
    ids = ids_of_triples(model.entities, model.relations, labelled)
    is_known = known_rows(model, labelled, ids, "triples")
    triples, predictor = ids.filter(is_known).cast(pl.Int64).to_numpy(writable=True), model.predictor()
    pieces = (triples[at : at + _TRIPLES_AT_ONCE] for at in range(0, len(triples), _TRIPLES_AT_ONCE))
    scores, probabilities, is_above = np.hstack([judge(model, predictor, piece) for piece in pieces])
    by_embedding = predictor.first.score_triples(triples) if model.has_vectors and model.time is None else np.nan
    figures = {
        "score": pl.Series(scores, nan_to_null=True).cast(pl.Float32),
        "calibrated_score": pl.Series(probabilities, nan_to_null=True),
        "above_threshold": pl.Series(is_above, nan_to_null=True).cast(pl.Boolean),
        "embedding_score": pl.Series(np.where(np.isnan(scores), np.nan, by_embedding), nan_to_null=True).cast(
            pl.Float32
        ),
        "known": model.known.contains(triples),
    }
    found = pl.DataFrame(figures | model.entities.names_of(head_name=triples[:, 0], tail_name=triples[:, 2]))
    positions = pl.select(pl.when(is_known).then(is_known.cum_sum().cast(pl.Int64) - 1)).to_series()
    return labelled.select(COLUMNS).hstack(found.select(pl.all().gather(positions)))


def similar_entities(model: LoadedModel, label: str, answer_options: AnswerOptions) -> pl.DataFrame:
    """By the cosine of the vectors, without the entity itself."""
    require_embedded(model, entity := model.entities.id_of(label))
    masks = [mask for mask in (answer_options.allowed, model.embedded) if mask is not None]
    top = model.embedding().most_similar(entity, answer_options.k, np.logical_and.reduce(masks) if masks else None)
    found = {"entity": model.entities.of(top.ids), "similarity": top.scores}
    return pl.DataFrame(found | model.entities.names_of(name=top.ids))
