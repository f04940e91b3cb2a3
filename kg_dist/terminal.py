"""Messages and progress, on stderr."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from kg_dist.events import Event, Note, Report, Stage, Steps

log = logging.getLogger(__name__)

# Control characters, those that reorder or break the line around them, and a path's bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNSAFE.sub(lambda match: repr(match[0])[1:-1], text)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a progress bar replaces it in order to stay below the messages.
        print(prefix + inert(record.getMessage()), file=sys.stderr, flush=True)


def show_messages() -> None:
    logger = logging.getLogger("kg_dist")
    logger.handlers = [_Messages()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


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
