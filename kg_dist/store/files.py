"""Writing that is either whole or absent, and the checks shared by every kind of folder."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kg_dist.errors import UserError

FORMAT_VERSION = 1
_LOCK = ".lock"


def write_text(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}.partial")
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # A path need not be valid UTF-8.
    draft.replace(file)


def write_json(file: Path, content: dict[str, Any]) -> None:
    write_text(file, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_manifest(file: Path, kind: str, content: dict[str, Any]) -> None:
    write_json(file, {"format_version": FORMAT_VERSION, "kind": kind, **content})


def read_manifest(file: Path, kind: str) -> dict[str, Any] | None:
    """The manifest's content; None if the file is absent, or is not ours, or describes another kind of folder."""
    try:
        content = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(content, dict) or content.get("kind") != kind:
        return None
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(f"{file.parent} was written by a newer kg-dist. Upgrade kg-dist to open it.")
    return content


def is_vacant(folder: Path) -> bool:
    """Whether writing a folder here would destroy nothing."""
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def part_name(index: int, suffix: str) -> str:
    return f"part-{index:05d}.{suffix}"


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """A scratch folder that becomes the vacant `target` if the block ends well, and is removed otherwise."""
    created = [folder for folder in target.parents if not folder.exists()]
    prefix = f".{target.name}.partial-"
    stage = target.with_name(prefix + secrets.token_hex(4))
    stage.mkdir(parents=True)
    try:
        with FileLock(stage / _LOCK):
            for other in target.parent.iterdir():
                if other.name.startswith(prefix) and other != stage:
                    _remove_if_abandoned(other)
            yield stage
        (stage / _LOCK).unlink(missing_ok=True)
        stage.replace(target)
    except BaseException:
        shutil.rmtree(stage, ignore_errors=True)
        with suppress(OSError):
            for folder in created:
                folder.rmdir()
        raise


def _remove_if_abandoned(stage: Path) -> None:
    """A process that was killed leaves its stage behind, which may be many times the size of its input."""
    if (stage / _LOCK).exists():
        with suppress(Timeout, OSError), FileLock(stage / _LOCK, blocking=False):
            shutil.rmtree(stage)
