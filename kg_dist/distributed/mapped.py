"""Memory that lies in a file, of which the system keeps as much at hand as it has room for."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from kg_dist.core.errors import InfrastructureError, writing_to
from kg_dist.core.text import in_bytes

# On many systems /tmp is itself held in memory.
_ON_DISK = Path("/var/tmp")


def mapped_zeros(*shape: int) -> Tensor:
    """Its file has no name, so it goes with the process however that ends."""
    count = torch.Size(shape).numel()
    is_usable = "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK)
    folder, size = _ON_DISK if is_usable else tempfile.gettempdir(), 4 * max(1, count)
    if (free := shutil.disk_usage(folder).free) < size:
        raise InfrastructureError(
            f"The entity table needs {in_bytes(size)} in {folder}, which has {in_bytes(free)} free. "
            "Set TMPDIR to a larger disk, or use more workers."
        )
    with writing_to(folder), tempfile.TemporaryFile(dir=folder, prefix="kg-dist-rows-") as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # Otherwise a disk that fills later would kill the process.
            os.posix_fallocate(file.fileno(), 0, size)
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=torch.float32)[:count].view(shape)
