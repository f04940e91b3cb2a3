"""How much memory there is, and how much of it a process uses as a cache."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

KEPT_BYTES = 512 * 2**20
"""Up to this size, a process keeps vectors that it would otherwise encode again, or copy to its GPU again."""


def machine_memory() -> int:
    """A container's limit, if that is less than the machine has."""
    memory = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def peak_memory() -> int:
    """This process's largest resident set. psutil knows it on Windows only."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
