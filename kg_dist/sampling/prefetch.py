"""Prefetch: gets the next batches ready ahead of the step that trains on them."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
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


def made_in_chunks(items: Iterator[Item], finish: Callable[[list[Item]], list[Item]]) -> Generator[Item, None, None]:
    """Several at a time, while the code that makes them is still in the processor's cache. finish: takes each chunk."""
    while chunk := list(islice(items, _CHUNK)):
        yield from finish(chunk)
