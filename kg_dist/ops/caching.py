"""Compiles with Numba, and keeps the result on disk where that is possible and safe."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from numba import njit

from kg_dist.store.checksums import checksum

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Any]:
    def decorate(function: Function) -> Any:
        # Numba notices changes to a kernel's own file only, though it inlines helpers from the files beside it.
        # Its cache files are named after the function, so a name that follows all of those finds no stale one.
        function.__qualname__ += f"_{_sources_checksum(Path(function.__code__.co_filename).parent)}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # No folder for the cache can be written, so every process compiles for itself.
            return njit(**options)(function)

    return decorate


@functools.cache
def _sources_checksum(folder: Path) -> str:
    return checksum(b"".join(file.read_bytes() for file in sorted(folder.glob("*.py"))))[:8]
