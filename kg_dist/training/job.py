"""What the workers are given. Imports no torch, so neither need the process that only hands it over."""

from dataclasses import dataclass

from kg_dist.config import Config
from kg_dist.store.places import Place


@dataclass(frozen=True)
class TrainingJob:
    config: Config
    """With every default settled."""
    graph: Place
    run: Place
    engine: str
    last_epoch: int | None = None
    """End with that epoch's checkpoint, and neither test nor save a model."""
    warm_start: Place | None = None
    """A run that has trained this one's TransE epochs."""


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and a checkpoint holds all of it."""
