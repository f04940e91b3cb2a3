"""What preparation and the worker of rank zero tell the process that the user watches."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Steps(NamedTuple):
    epoch: int
    epochs: int
    done: int
    total: int


class Stage(NamedTuple):
    title: str
    done: int
    total: int


class Note(NamedTuple):
    text: str
    is_warning: bool = False


class Unsaved(NamedTuple):
    """Whether stopping at once would lose training that no checkpoint holds."""

    at_risk: bool


class Validated(NamedTuple):
    """A checkpoint holds this epoch, and the best one until then."""

    epoch: int
    best_mrr: float


class EpochEnded(NamedTuple):
    """A checkpoint holds it."""

    line: dict[str, Any]
    """Of the history."""


Event = Stage | Steps | Note | Unsaved | Validated | EpochEnded
Report = Callable[[Event], None]


def stage_progress(report: Report, title: str) -> Callable[[float], None]:
    """Takes the share of the stage that is done. It reports the start, and then each whole percent."""
    told = 0
    report(Stage(title, told, 100))

    def on_progress(fraction: float) -> None:
        nonlocal told
        if int(100 * fraction) > told:
            report(Stage(title, told := int(100 * fraction), 100))

    return on_progress
