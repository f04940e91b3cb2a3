"""Compiles with Numba, and keeps the result on disk where that is possible and safe."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from numba import njit
from numba.extending import is_jitted, register_jitable

from kg_dist.store.checksums import checksum

Function = TypeVar("Function", bound=Callable[..., Any])

_inlined: set[Callable[..., Any]] = set()


def compiled(**options: Any) -> Callable[[Function], Any]:
    def decorate(function: Function) -> Any:
        # Numba notices changes to a kernel's own file only, though it inlines helpers from others.
        # Its cache files are named after the function, so a name that follows all of those finds no stale one.
        function.__qualname__ += f"_{_sources_checksum(function)}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # No folder for the cache can be written, so every process compiles for itself.
            return njit(**options)(function)

    return decorate


def inline_in_kernels(module: ModuleType) -> None:
    """Lets kernels call the module's plain functions, which they must import by name."""
    for _, function in inspect.getmembers(module, inspect.isfunction):
        register_jitable(forceinline=True, _nrt=False)(function)
        _inlined.add(function)


def _sources_checksum(function: Callable[..., Any]) -> str:
    """Of the files in its folder, and of the helpers that its module has imported from anywhere."""
    sources = {_files_checksum(Path(function.__code__.co_filename).parent, "*.py")}
    for value in function.__globals__.values():
        if is_jitted(value) and value.__module__ != function.__module__:
            sources.add(value.py_func.__qualname__)  # It ends in the checksum of that helper's own sources.
        elif inspect.isfunction(value) and value in _inlined:
            file = Path(value.__code__.co_filename)
            sources.add(_files_checksum(file.parent, file.name))
    return checksum(" ".join(sorted(sources)).encode())[:8]


@functools.cache
def _files_checksum(folder: Path, pattern: str) -> str:
    return checksum(b"".join(file.read_bytes() for file in sorted(folder.glob(pattern))))
