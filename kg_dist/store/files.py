"""Writing that is either whole or absent, and the checks shared by every kind of folder."""

import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from kg_dist.core.errors import UserError, writing_to
from kg_dist.core.paths import AnyPath, ObjectPath, files_under, remove_folder
from kg_dist.store.checksums import CheckedFiles, checksum
from kg_dist.store.locks import LOCK, locked, taken
from kg_dist.store.migrations import FORMAT_VERSION, FoundChecksums, predates_checksums, upgraded

MANIFEST, RUN_MANIFEST = "manifest.json", "run.json"
_OWN_CHECKSUM = "own_checksum"
_DRAFT = ".partial"
_RUN_DRAFT = f".{RUN_MANIFEST}{_DRAFT}"
VERSIONS = ".manifests"
"""Holds each version of a manifest that is written more than once. SeaweedFS would hide a folder named `.versions`."""
_UNFINISHED = ".kg-dist-unfinished"
PROOF = ".seen-"
"""Starts the name of a file that shows whether another node sees its folder."""


@contextmanager
def durable(file: AnyPath) -> Iterator[IO[bytes]]:
    """A stream whose bytes are on the disk when the block ends, so that a manifest may then vouch for them."""
    with writing_to(file):
        if isinstance(file, ObjectPath):
            with file.writing() as stream:
                yield stream
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())


def replacing(file: AnyPath) -> AbstractContextManager[IO[bytes]]:
    """A stream whose bytes take the file's place only if the block ends well. An object's always do."""
    return _through_draft(file) if isinstance(file, Path) else durable(file)


@contextmanager
def _through_draft(file: Path) -> Iterator[IO[bytes]]:
    draft = file.parent / f".{file.name}{_DRAFT}"
    try:
        with durable(draft) as stream:
            yield stream
        draft.replace(file)
    except BaseException:
        with suppress(OSError):
            draft.unlink(missing_ok=True)
        raise


def write_text(file: AnyPath, text: str) -> None:
    if isinstance(file, Path):
        with replacing(file) as stream:
            stream.write(encoded(text))
    else:
        with writing_to(file):
            file.write_bytes(encoded(text))


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # A path need not be valid UTF-8.


def copy_file(source: AnyPath, target: AnyPath) -> None:
    with source.open("rb") as original, durable(target) as copy:
        shutil.copyfileobj(original, copy)


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_manifest(file: AnyPath, kind: str, content: dict[str, Any]) -> None:
    whole = json.loads(encoded(as_json({"format_version": FORMAT_VERSION, "kind": kind, **content})))
    write_text(file, as_json(whole | {_OWN_CHECKSUM: _checksum_of(whole)}))


def read_manifest(file: AnyPath, kind: str) -> dict[str, Any] | None:
    """The manifest's content; None if the file is absent, damaged or not ours, or describes another kind of folder."""
    return open_manifest(file, kind, "")[0]


def open_manifest(file: AnyPath, kind: str, way_out: str) -> tuple[dict[str, Any] | None, CheckedFiles]:
    """As `read_manifest`, with the files that it lists. way_out: what to do about a damaged one."""
    none = None, CheckedFiles(file.parent, {}, way_out)
    try:
        content = json.loads(text := file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return none
    if not isinstance(content, dict) or content.get("kind") != kind:
        return none
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise UserError(f"{file} was written by a newer kg-dist. Upgrade kg-dist to open it.")
    opened = file, checksum(text)
    if predates_checksums(content):
        checksums = FoundChecksums(content, opened)
    elif content.pop(_OWN_CHECKSUM, None) == _checksum_of(content):
        checksums = content.get("checksums", {})
    else:
        return none
    return upgraded(content, file.parent), CheckedFiles(file.parent, checksums, way_out, opened)


def _checksum_of(content: dict[str, Any]) -> str:
    return checksum(json.dumps(content, sort_keys=True).encode())


def withdraw(folder: AnyPath) -> None:
    """Remove a folder, its manifest first, so that what a crash leaves of it is not taken for a whole one."""
    (folder / MANIFEST).unlink(missing_ok=True)
    remove_folder(folder)


def entry_names(folder: AnyPath) -> set[str]:
    """Without locks and versions, and without the empty folders that an object store may list."""
    if isinstance(folder, ObjectPath):
        names = {name.partition("/")[0] for name in files_under(folder)}
    else:
        names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
    return {name for name in names if name.partition("-")[0] != LOCK and name != VERSIONS}


def is_vacant(folder: AnyPath, leftovers: Collection[str] = ()) -> bool:
    """Whether writing a folder here would destroy nothing but what kg-dist itself left unfinished.

    leftovers: the entries that `staged_folder` may have been given before it was cut off.
    """
    if folder.is_file():
        return False
    names = entry_names(folder)
    if _UNFINISHED in names and leftovers:
        return all(name in (_UNFINISHED, *leftovers) or name.startswith(PROOF) for name in names)
    return names <= {_RUN_DRAFT}


def part_name(index: int, suffix: str) -> str:
    return f"part-{index:05d}.{suffix}"


def staged_folder(target: AnyPath, entries: Collection[str]) -> AbstractContextManager[AnyPath]:
    """A folder to fill, which is the vacant `target` if the block ends well, and is removed otherwise.

    entries: the names that it may get, the manifest aside.
    """
    return renamed_into_place(target, alone=True) if isinstance(target, Path) else _written_in_place(target, entries)


@contextmanager
def renamed_into_place(target: Path, alone: bool = False) -> Iterator[Path]:
    """alone: refuse if another process is at the same work."""
    created = [folder for folder in target.parents if not folder.exists()]
    prefix = f".{target.name}{_DRAFT}-"
    stage = target.with_name(prefix + secrets.token_hex(4))
    stage.mkdir(parents=True)
    try:
        with locked(stage):
            for other in target.parent.iterdir():
                if other.name.startswith(prefix) and other != stage and _outlives_removal(other) and alone:
                    raise taken(target)
            yield stage
        (stage / LOCK).unlink(missing_ok=True)
        if target.is_dir() and is_vacant(target):
            with locked(target):
                for name in (_RUN_DRAFT, LOCK):
                    (target / name).unlink(missing_ok=True)
        stage.replace(target)
    except BaseException:
        remove_folder(stage)
        with suppress(OSError):
            for folder in created:
                folder.rmdir()
        raise


def _outlives_removal(stage: Path) -> bool:
    """A process that was killed leaves its stage behind, which may be many times the size of its input."""
    try:
        if (stage / LOCK).exists():
            with suppress(OSError), locked(stage):
                remove_folder(stage)
    except UserError:
        return True
    return False


@contextmanager
def _written_in_place(target: ObjectPath, entries: Collection[str]) -> Iterator[ObjectPath]:
    """An object store cannot rename, so a marker says that the folder is ours until its manifest does."""

    def clear() -> None:
        for name in [MANIFEST, *entries, *(name for name in entry_names(target) if name.startswith(PROOF))]:
            (target / name).unlink(missing_ok=True) if (target / name).is_file() else remove_folder(target / name)

    with locked(target):
        if not is_vacant(target, entries):
            raise UserError(f"Another run has written {target} meanwhile. Choose another --out.")
        write_text(target / _UNFINISHED, "")
        clear()
        try:
            yield target
        except BaseException:
            with suppress(OSError):
                clear()
                if entry_names(target).isdisjoint(entries):
                    (target / _UNFINISHED).unlink(missing_ok=True)
            raise
        (target / _UNFINISHED).unlink(missing_ok=True)
