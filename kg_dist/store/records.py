"""Manifests that are written more than once, such as `run.json`.

In an object store, a request that timed out may still arrive after a later one, and would bring back the old content.
So each version has a name of its own there, and the highest counts. The plain name holds a copy for other programs.
"""

import time
from typing import Any

from kg_dist.core.paths import AnyPath, ObjectPath
from kg_dist.store.files import VERSIONS, read_manifest, write_manifest


def read_record(file: AnyPath, kind: str) -> dict[str, Any] | None:
    """As `read_manifest`."""
    # A version that has just been removed was outdated by the copy too.
    newest = (read_manifest(version, kind) for version in _versions(file)[-1:])
    return next(newest, None) or read_manifest(file, kind)


def write_record(file: AnyPath, kind: str, content: dict[str, Any]) -> None:
    earlier = _versions(file)
    if earlier or isinstance(file, ObjectPath):  # A folder on a disk may be a copy of one in an object store.
        number = int(earlier[-1].name.split("-")[-2]) + 1 if earlier else 1
        # The time puts a repeated command's version above one that the command before had given up on.
        write_manifest(file.parent / VERSIONS / f"{file.name}-{number:09d}-{time.time_ns()}", kind, content)
    write_manifest(file, kind, content)
    for version in earlier:
        version.unlink(missing_ok=True)


def remove_record(file: AnyPath) -> None:
    for each in (*_versions(file), file):
        each.unlink(missing_ok=True)


def _versions(file: AnyPath) -> list[AnyPath]:
    """From the oldest on."""
    return sorted((file.parent / VERSIONS).glob(f"{file.name}-*"), key=str)
