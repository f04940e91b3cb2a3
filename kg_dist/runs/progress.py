"""A progress bar on stderr."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from kg_dist.core.events import Event, Note, Report, Stage, Steps

log = logging.getLogger(__name__)


@contextmanager
def shown_progress() -> Iterator[Report]:
    """A progress bar where somebody is watching; the notes are logged in any case."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    watched = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not watched) as progress:
        task = progress.add_task("Starting", total=None)

        def report(event: Event) -> None:
            if isinstance(event, Steps):
                description = f"Epoch {event.epoch}/{event.epochs}"
                progress.update(task, description=description, completed=event.done, total=event.total)
            elif isinstance(event, Stage):
                if event.title != progress.tasks[0].description:
                    progress.reset(task, description=event.title)
                progress.update(task, completed=event.done, total=event.total)
            elif isinstance(event, Note):
                log.log(logging.WARNING if event.is_warning else logging.INFO, "%s", event.text)

        yield report
