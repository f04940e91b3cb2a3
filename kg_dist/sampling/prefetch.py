"""Prefetch: gets the next batches ready ahead of the step that trains on them."""

import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
_CHUNK = 16


def prefetched(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Another thread makes the next item while this one is in use.

    Making an item must take no collective, and must not read what using one changes. None is no item.
    """
    with ThreadPoolExecutor(1) as maker:

        def make() -> Item | None:
            return next(items, None)

        coming = maker.submit(make)
        while (item := coming.result()) is not None:
            coming = maker.submit(make)
            yield item


def made_in_chunks(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Several at a time, while the code that makes them is still in the processor's cache."""
    while chunk := list(islice(items, _CHUNK)):
        yield from chunk


class Background:
    """A thread that lasts as long as this object. A new one for each task would fault in a heap of its own.

    Unlike a pool's thread, it keeps nobody waiting if a result is not asked for, as after a crash.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=_run_each, args=(self._tasks,), daemon=True).start()
        weakref.finalize(self, self._tasks.put, None)

    def submit(self, make: Callable[[], Item]) -> Future[Item]:
        future: Future[Item] = Future()

        def run() -> None:
            try:
                future.set_result(make())
            except Exception as error:
                future.set_exception(error)

        self._tasks.put(run)
        return future


def _run_each(tasks: SimpleQueue[Callable[[], None] | None]) -> None:
    while task := tasks.get():
        task()
        del task  # It holds its result, and its owner.
