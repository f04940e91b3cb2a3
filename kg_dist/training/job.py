"""What the workers are given."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

from kg_dist.config.schema import Config
from kg_dist.core.paths import AnyPath

STAGES = ("train", "index", "text", "mine", "fit", "evaluate")
"""They meet only through what they store."""
FEWEST_RANKED_ON_A_GPU = 250_000
"""Entities. With fewer, a CPU passes over all of them in seconds, so a GPU would only wait for the rules."""
FEWEST_INDEXED = 500_000
"""Entities. With fewer, scoring them all takes a query little longer than a vector index would."""


@dataclass(frozen=True)
class TrainingJob:
    config: Config
    """With every default resolved."""
    graph: AnyPath
    run: AnyPath
    engine: str
    last_epoch: int | None = None
    """End with that epoch's checkpoint, and neither test nor save a model."""
    pretrained: AnyPath | None = None
    """A run that has done this one's pre-training."""
    stages: tuple[str, ...] = STAGES
    leaves_gpus: bool = False

    @property
    def has_gpus(self) -> bool:
        return self.config.cluster.gpu and not self.leaves_gpus

    def by_resources(self, entity_count: int) -> list[Self]:
        """Its stages as jobs that hold only what they use. Stages in a row that use the same share their workers."""
        is_scanned = FEWEST_RANKED_ON_A_GPU <= entity_count < FEWEST_INDEXED
        on_gpus = ("train", *("fit", "evaluate") * is_scanned, *("text",) * bool(self.config.text.model))
        skipped = ("mine", "fit") * (not self.config.rules.enabled) + ("index",) * (entity_count < FEWEST_INDEXED)
        skipped += ("text",) * (not self.config.text.enabled)
        stages = [stage for stage in self.stages if stage not in skipped]
        runs = groupby(stages, lambda stage: self.has_gpus and stage not in on_gpus)
        return [replace(self, stages=tuple(some), leaves_gpus=leaves_gpus) for leaves_gpus, some in runs]


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and a checkpoint holds all of it."""
