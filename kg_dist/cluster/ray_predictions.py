"""Answers batches of queries as Ray tasks, each of which reads the model from shared storage."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from kg_dist.cluster.ray_tasks import RayTasks
from kg_dist.cluster.session import existing_ray
from kg_dist.cluster.visibility import require_everywhere
from kg_dist.config.registry import register_all, registered
from kg_dist.config.schema import ClusterOptions
from kg_dist.core.paths import AnyPath
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.source import ModelSource
from kg_dist.preparation.tasks import Item, Result
from kg_dist.store.files import MANIFEST


def map_on_ray(
    address: str,
    options: ClusterOptions,
    model: LoadedModel,
    task: Callable[[LoadedModel, Item], Result],
    batches: Sequence[Item],
) -> Iterator[Result]:
    def require_shared(folder: AnyPath) -> None:
        require_everywhere([folder / MANIFEST])

    with existing_ray(address), RayTasks("predict", options, 1, lambda event: None, False, require_shared) as tasks:
        tasks.begin(model.stored.folder)
        models = registered({model.config.model.scorer, model.config.model.encoder})
        yield from tasks.each(None, partial(_with_model, ModelSource.of(model), models, task), batches)


def _with_model(
    source: ModelSource, models: list[Any], task: Callable[[LoadedModel, Item], Result], batch: Item
) -> Result:
    register_all(models)
    return task(source.changed(source.base()), batch)
