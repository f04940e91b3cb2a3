"""Makes the next item on another thread while this one is in use."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def made_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Making an item must take no collective, and must not read what using one changes. None is no item."""
    with ThreadPoolExecutor(1) as maker:

        def make() -> Item | None:
            return next(items, None)

        coming = maker.submit(make)
        while (item := coming.result()) is not None:
            coming = maker.submit(make)
            yield item
