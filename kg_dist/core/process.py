"""Being a guest in the caller's process: its settings do not change our results, and ours do not outlast a call."""

import functools
import multiprocessing
import os
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import ParamSpec, TypeVar

from kg_dist.core.errors import UserError, as_infrastructure_error

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _SharedSettings:
    """Those that all threads share. The first call to begin saves them, and the last to end puts them back."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._calls += 1
            if self._calls > 1:
                return
            self._filters, self._start_method = warnings.filters[:], multiprocessing.get_start_method(allow_none=True)
            self._dtype = None
            if (torch := sys.modules.get("torch")) and torch.get_default_dtype() != torch.float32:
                self._dtype = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls:
                return
            # Libraries change the first two as they are imported, which we leave until they are needed.
            warnings.filters[:] = self._filters  # type: ignore[index]
            if self._start_method is None:
                multiprocessing.set_start_method(None, force=True)
            if self._dtype:
                sys.modules["torch"].set_default_dtype(self._dtype)


_settings = _SharedSettings()
_first_worker: int | None = None


@contextmanager
def own_settings() -> Iterator[None]:
    """Around every call of the interface. It also words a failure of the storage for the user."""
    try:
        with _settings, ExitStack() as modes:
            if torch := sys.modules.get("torch"):
                if torch.is_inference_mode_enabled():
                    modes.enter_context(torch.inference_mode(False))
                if torch.is_autocast_enabled("cpu"):
                    modes.enter_context(torch.autocast("cpu", enabled=False))
            yield
    except OSError as error:
        raise as_infrastructure_error(error) from error


@contextmanager
def random_state_kept() -> Iterator[None]:
    """For libraries that draw from Python's generator. It also undoes other threads' draws, so use it sparingly."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def allow_many_open_files() -> None:
    """As many as the system grants, in place of the usual 1,024."""
    if sys.platform != "win32":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):  # macOS names a limit that it does not grant.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function of the interface that computes, and so starts the threads of Polars and torch."""

    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        global _first_worker
        if _first_worker not in (None, os.getpid()):
            raise UserError(
                "This process was forked after kg-dist had been used, and would hang on threads that it lacks. "
                'Start it with multiprocessing.get_context("spawn"), or use kg-dist only after the fork.'
            )
        _first_worker = os.getpid()
        with own_settings():
            return function(*arguments, **named)

    return guarded


def public_steps(steps: Iterator[Result]) -> Iterator[Result]:
    """For such a function's lazy result, which must hold no None."""
    advance = public(lambda: next(steps, None))
    while (step := advance()) is not None:
        yield step
