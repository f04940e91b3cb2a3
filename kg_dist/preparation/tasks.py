"""Runs a stage's tasks on this machine's threads. Polars, Arrow and NumPy all work without Python's lock."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Self, TypeVar

from kg_dist.core.events import Report, Stage
from kg_dist.core.paths import AnyPath

Item = TypeVar("Item")
Result = TypeVar("Result")


class Tasks:
    """`cluster/ray_tasks.py` has a subclass that runs them on a cluster."""

    is_local = True
    """Whether a task may be handed things that live in this process."""

    def __init__(self, threads: int, report: Report) -> None:
        self._pool, self._report = ThreadPoolExecutor(threads), report
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)

    def begin(self, folder: AnyPath) -> None:
        """Refuses unless tasks can run, and can meet in that folder."""

    def for_reading(self) -> "Tasks":
        """Those that can reach the input."""
        return self

    def each(self, title: str | None, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The results in order, so the first fault in the input is the one raised. Without a title, tasks report."""
        if title:
            self.report(title, 0, len(items))
        for done, result in enumerate(self._results(task, items), start=1):
            if title:
                self.report(title, done, len(items))
            yield result

    def run(self, title: str | None, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(self.each(title, task, items))

    def report(self, title: str, done: int, total: int) -> None:
        """A long task that calls this is also stopped here, after Ctrl-C or another task's fault."""
        if self._stopping.is_set():
            raise CancelledError
        self._report(Stage(title, done, total))

    def _results(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return self._pool.map(task, items)
