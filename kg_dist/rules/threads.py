"""Work on items, shared among this process's threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Result = TypeVar("Result")


def on_threads(work: Callable[[range], Result], count: int, fewest_per_thread: int = 8) -> list[Result]:
    """work: takes every n-th of the items, which evens out their costs. As many threads as torch may use."""
    threads = max(1, min(torch.get_num_threads(), count // fewest_per_thread))
    if threads == 1:
        return [work(range(count))]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, (range(first, count, threads) for first in range(threads))))
