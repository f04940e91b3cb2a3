"""Answers batches of queries as Ray tasks, each of which reads the model from shared storage."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from kg_dist.cluster.ray_tasks import RayTasks
from kg_dist.cluster.session import existing_ray
from kg_dist.cluster.visibility import require_everywhere
from kg_dist.config import ClusterOptions
from kg_dist.inference.answers import Wanted
from kg_dist.inference.predictions import QueryBatch, predict_batch
from kg_dist.inference.stored import Loaded
from kg_dist.store.files import MANIFEST
from kg_dist.store.places import Place


def predict_on_ray(
    address: str, options: ClusterOptions, model: Place, wanted: Wanted, batches: Sequence[QueryBatch]
) -> Iterator[pl.DataFrame]:
    def require_shared(folder: Place) -> None:
        require_everywhere([folder / MANIFEST])

    with existing_ray(address), RayTasks("predict", options, 1, lambda event: None, False, require_shared) as tasks:
        tasks.begin(model)
        yield from tasks.each(None, partial(_predict, model, wanted), batches)


def _predict(model: Place, wanted: Wanted, batch: QueryBatch) -> pl.DataFrame:
    return predict_batch(Loaded(model), wanted, batch)
