"""Arrays in files that are mapped rather than read, so that the system keeps as much of them as it has room for."""

import io
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kg_dist.core.errors import writing_to
from kg_dist.store.checksums import CheckedFiles

LARGEST_READ = 2**24
"""Bytes. A smaller file is read after all."""
_AT_ONCE, _LONGEST_HEADER = 2**20, 4096


def mapped_bytes(files: CheckedFiles, name: str) -> NDArray[np.uint8]:
    """They outlive the file. Copy-on-write, since Numba would compile each kernel again for read-only arrays."""
    if isinstance(files.folder, Path):
        with files.by_path(name) as file:
            is_small = file.stat().st_size <= LARGEST_READ
            return np.fromfile(file, np.uint8) if is_small else np.asarray(np.memmap(file, np.uint8, "c"))
    with writing_to(tempfile.gettempdir()), tempfile.TemporaryFile(prefix="kg-dist-mapped-") as local:
        files.copy(name, local)
        local.flush()
        return np.asarray(np.memmap(local, np.uint8, "c"))


def mapped_array(files: CheckedFiles, name: str) -> np.ndarray:
    """Of an `.npy` file with one dimension."""
    content = mapped_bytes(files, name)
    np.lib.format.read_magic(header := io.BytesIO(content[:_LONGEST_HEADER].tobytes()))
    _, _, kind = np.lib.format.read_array_header_1_0(header)
    return content[header.tell() :].view(kind)


def reserved_array(file: Path, size: int, kind: type[np.generic]) -> np.ndarray:
    """Zeros in a new `.npy` file. Writing to a mapping on a full disk would kill the process, so it is filled first."""
    with file.open("wb") as stream:
        header = {"descr": np.dtype(kind).str, "fortran_order": False, "shape": (size,)}
        np.lib.format.write_array_header_1_0(stream, header)
        for first in range(0, size, _AT_ONCE):
            stream.write(bytes(np.dtype(kind).itemsize * min(_AT_ONCE, size - first)))
    return np.asarray(np.lib.format.open_memmap(file, "r+"))
