"""Answers batches of queries as Ray tasks, each of which reads the model from shared storage."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from kg_dist.cluster.ray_tasks import RayTasks
from kg_dist.cluster.session import existing_ray
from kg_dist.cluster.visibility import require_everywhere
from kg_dist.config.registry import register_all, registered
from kg_dist.config.schema import ClusterOptions
from kg_dist.core.paths import AnyPath
from kg_dist.inference.answers import Wanted
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.predictions import QueryBatch, predict_batch
from kg_dist.store.files import MANIFEST
from kg_dist.store.model import StoredModel


def predict_on_ray(
    address: str, options: ClusterOptions, model: StoredModel, wanted: Wanted, batches: Sequence[QueryBatch]
) -> Iterator[pl.DataFrame]:
    def require_shared(folder: AnyPath) -> None:
        require_everywhere([folder / MANIFEST])

    with existing_ray(address), RayTasks("predict", options, 1, lambda event: None, False, require_shared) as tasks:
        tasks.begin(model.folder)
        models = registered({model.config.model.scorer, model.config.model.encoder})
        yield from tasks.each(None, partial(_predict, model, models, wanted), batches)


def _predict(model: StoredModel, models: list[Any], wanted: Wanted, batch: QueryBatch) -> pl.DataFrame:
    register_all(models)
    return predict_batch(LoadedModel(model), wanted, batch)
