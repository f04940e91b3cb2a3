"""Whole triples' scores, and entities' likeness."""

import numpy as np
import polars as pl
import torch
from torch.nn.functional import normalize

from kg_dist.evaluation.calibration import Calibration
from kg_dist.evaluation.evaluator import triple_scores
from kg_dist.inference.answers import Wanted
from kg_dist.inference.labels import ids_of_triples
from kg_dist.inference.predictions import known_rows
from kg_dist.inference.stored import Loaded, vectors_of
from kg_dist.store.graph import COLUMNS

_TRIPLES_AT_ONCE = 2**18


def load_calibration(model: Loaded) -> Calibration:
    return Calibration(**{name: tensor.numpy() for name, tensor in model.stored.calibration().items()})


def score_triples(model: Loaded, labelled: pl.DataFrame) -> pl.DataFrame:
    """Every row stays, in its order. One with a label that the model lacks gets nulls."""
    ids = ids_of_triples(model.entities, model.relations, labelled)
    is_known = known_rows(model, labelled, ids, "triples")
    triples, calibration = ids.filter(is_known).cast(pl.Int64).to_numpy(writable=True), load_calibration(model)
    pieces = (triples[at : at + _TRIPLES_AT_ONCE] for at in range(0, len(triples), _TRIPLES_AT_ONCE))
    scores = np.concatenate([triple_scores(model.scorer, model.vectors, piece) for piece in pieces])
    thresholds = pl.Series(calibration.thresholds[triples[:, 1]], nan_to_null=True)
    figures = {
        "score": scores.astype(np.float32),
        "calibrated_score": pl.Series(calibration.chances(triples[:, 1], scores), nan_to_null=True),
        "above_threshold": pl.Series(scores) > thresholds,
    }
    found = pl.DataFrame(figures | model.entities.names_of(head_name=triples[:, 0], tail_name=triples[:, 2]))
    places = pl.select(pl.when(is_known).then(is_known.cum_sum().cast(pl.Int64) - 1)).to_series()
    return labelled.select(COLUMNS).hstack(found.select(pl.all().gather(places)))


def similar_entities(model: Loaded, label: str, wanted: Wanted) -> pl.DataFrame:
    """By the cosine of the vectors, without the entity itself."""
    entity = model.entities.id_of(label)
    (direction,) = normalize(vectors_of(model.vectors, [entity]))
    cosines, best = torch.empty(0), torch.empty(0, dtype=torch.int64)
    for first, block in model.vectors.blocks():
        ids = torch.arange(first, first + len(block))
        counts = (ids != entity) & (True if wanted.allowed is None else torch.from_numpy(wanted.allowed[ids.numpy()]))
        cosines, best = torch.cat([cosines, (normalize(block) @ direction)[counts]]), torch.cat([best, ids[counts]])
        cosines, places = cosines.topk(min(wanted.k, len(cosines)))
        best = best[places]
    found = {"entity": model.entities.of(best.numpy()), "similarity": cosines.clamp(-1, 1).numpy()}
    return pl.DataFrame(found | model.entities.names_of(name=best.numpy()))
