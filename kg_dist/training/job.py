"""What the workers are given."""

from dataclasses import dataclass

from kg_dist.config.schema import Config
from kg_dist.core.paths import AnyPath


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


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and a checkpoint holds all of it."""
