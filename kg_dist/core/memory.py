"""How much memory there is, and how much of it a process uses as a cache."""

import os
from contextlib import suppress
from pathlib import Path

KEPT_BYTES = 512 * 2**20
"""Up to this size, a process keeps vectors, labels or triples that it would otherwise make or read again."""


def machine_memory() -> int:
    """A container's limit, if that is less than the machine has."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory
