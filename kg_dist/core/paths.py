"""Where a file is: on a file system, or in an object store, which Arrow reaches."""

import fnmatch
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

from kg_dist.core.errors import UserError
from kg_dist.core.object_store import (
    SCHEME,
    ObjectReader,
    absence_recognised,
    clients_for,
    info_of,
    listing_of,
    retried,
    uploading,
)

if TYPE_CHECKING:
    from pyarrow import NativeFile
    from pyarrow.fs import FileInfo, FileSystem

_READ_AHEAD = 4 * 2**20

Guard = tuple[PurePosixPath, Callable[[], None]]
"""A folder's key, and what raises an error unless it may still be written."""
GUARDS: list[Guard] = []
"""Of the folders that this process has leased."""


@dataclass(frozen=True)
class ObjectPath:
    """As much of `pathlib.Path` as kg-dist uses. It holds no connection, so it can be sent to another node.

    universal-pathlib is no substitute: it reads `::` in a key as a chain of file systems and `[` as a glob, and it
    sends a request for each entry of a listing.
    """

    key: PurePosixPath
    """With the bucket as its first part."""
    listed: tuple[bool, int] | None = field(default=None, compare=False, repr=False)
    """Whether it was a file, and its size, in the listing that found it. This spares a request for each entry."""
    guards: tuple[Guard, ...] = field(default=(), compare=False, repr=False)
    """Those of the process that sent it here, so that its workers stop writing when it must."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectPath, (self.key, self.listed, self._guards())

    def __str__(self) -> str:
        return f"{SCHEME}{self.key}"

    def __truediv__(self, name: str) -> "ObjectPath":
        return ObjectPath(self.key / name, guards=self.guards)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "ObjectPath":
        return ObjectPath(self.key.parent, guards=self.guards) if len(self.key.parts) > 1 else self

    @property
    def store(self) -> "FileSystem":
        return clients_for(self.key).patient

    def absolute(self) -> "ObjectPath":
        return self

    def resolve(self) -> "ObjectPath":
        return self

    def info(self) -> "FileInfo":
        return info_of(self.store, self.key)

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self.listed[0] if self.listed else self.info().is_file

    def is_dir(self) -> bool:
        return not self.listed[0] if self.listed else self.info().type.name == "Directory"

    def listing(self, recursive: bool = False) -> list["FileInfo"]:
        return listing_of(self.store, self.key, recursive)

    def iterdir(self) -> Iterator["ObjectPath"]:
        return map(self._as_listed, self.listing())

    def glob(self, pattern: str) -> Iterator["ObjectPath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            matches = [self, *map(self._as_listed, self.listing(recursive=True))]
        elif set(first).isdisjoint("*?["):
            matches = [self / first] if rest or (self / first).exists() else []
        else:
            matches = [entry for entry in self.iterdir() if fnmatch.fnmatchcase(entry.name, first)]
        for match in matches:
            if not rest:
                yield match
            elif not (match.listed and match.is_file()):  # The keys may not allow a question about a folder above.
                yield from match.glob(rest)

    def open(self, mode: str) -> IO[bytes]:
        """An object that is written appears when its stream is closed."""
        return io.BufferedReader(ObjectReader(self.key), _READ_AHEAD) if mode == "rb" else open_native(self, "w")

    def read_bytes(self) -> bytes:
        return ObjectReader(self.key).readall()

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """The object appears, or replaces another, only if the block ends well."""
        with uploading(self.store, self.key) as stream:
            yield stream
            self.require_lease()

    def write_bytes(self, content: bytes) -> None:
        """For a small object. A lease may run out between two attempts, so each asks again."""

        def attempt() -> None:
            self.require_lease()
            with uploading(clients_for(self.key).quick, self.key) as stream:
                stream.write(content)

        retried(attempt)

    def mkdir(self, parents: bool, exist_ok: bool) -> None:
        """A folder is only a prefix of keys."""

    def unlink(self, missing_ok: bool) -> None:
        self.require_lease()
        with suppress(*[FileNotFoundError] * missing_ok), absence_recognised(self.key):
            self.store.delete_file(str(self.key))

    def require_lease(self) -> None:
        """Refuses if it lies in a leased folder that another run has taken over."""
        for _, require in self._guards():
            require()

    def _guards(self) -> tuple[Guard, ...]:
        return tuple(guard for guard in (*self.guards, *GUARDS) if self.key.is_relative_to(guard[0]))

    def _as_listed(self, info: "FileInfo") -> "ObjectPath":
        return ObjectPath(PurePosixPath(info.path), (info.is_file, info.size or 0), self.guards)


AnyPath = Path | ObjectPath
Location = str | os.PathLike[str] | ObjectPath
"""A path as the user gives it."""


def locate(location: Location) -> AnyPath:
    if isinstance(location, ObjectPath):
        return location
    if not isinstance(location, str | os.PathLike):
        raise UserError(f"Expected the path of a file or a folder, but got a {type(location).__name__}.")
    scheme, is_address, key = os.fspath(location).partition("://")
    if not is_address or not scheme.isalnum():
        return Path(location).expanduser()
    bucket = key.partition("/")[0]
    if f"{scheme.lower()}://" != SCHEME or not bucket or not set(bucket).isdisjoint(":@?"):
        # The address is not repeated, since it may hold a password.
        raise UserError(f"Cannot open that {scheme}:// address. Give a path, or {SCHEME}BUCKET/PATH without keys.")
    return ObjectPath(PurePosixPath(key))


def full_path(path: AnyPath) -> PurePosixPath:
    """For comparing the names of paths of either kind."""
    return PurePosixPath("/", SCHEME, path.key) if isinstance(path, ObjectPath) else PurePosixPath(path.absolute())


def open_native(file: AnyPath, mode: Any) -> "NativeFile":
    """Unbuffered, for Arrow's readers and writers. mode: `r` or `w`."""
    import pyarrow as pa

    if isinstance(file, Path):
        return pa.OSFile(os.fsencode(file), mode)
    if mode == "r":
        return pa.PythonFile(ObjectReader(file.key), "r")
    file.require_lease()
    return file.store.open_output_stream(str(file.key), compression=None)


def size_of(file: AnyPath) -> int:
    if isinstance(file, Path):
        return file.stat().st_size
    return file.listed[1] if file.listed else file.info().size or 0


def files_under(folder: AnyPath) -> list[str]:
    """The paths from `folder` of all the files in and below it."""
    if isinstance(folder, Path):
        return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
    return sorted(info.path.removeprefix(f"{folder.key}/") for info in folder.listing(recursive=True) if info.is_file)


def remove_folder(folder: AnyPath) -> None:
    """As far as that is possible."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        with suppress(OSError):
            folder.require_lease()
            folder.store.delete_dir(str(folder.key))
