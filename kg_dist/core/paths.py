"""Where a file is: on a file system, or in an object store, which Arrow reaches."""

import fnmatch
import functools
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

from kg_dist.core.errors import Outage, UserError, as_infrastructure_error

if TYPE_CHECKING:
    from pyarrow import NativeFile
    from pyarrow.fs import FileInfo, FileSystem

SCHEME = "s3://"
MOST_ATTEMPTS = 12
"""Of a request that fails in a way that may pass. The pauses double from 50 ms, to about 100 s in all."""
_READ_AHEAD = 4 * 2**20


@functools.cache
def _store(bucket: str) -> "FileSystem":
    """Arrow takes the keys, the region and the endpoint from where AWS's own tools do."""
    from pyarrow.fs import AwsDefaultS3RetryStrategy, FileSystem, S3FileSystem

    try:
        quick, _ = FileSystem.from_uri(f"{SCHEME}{bucket}?allow_delayed_open=true")
        (settings,) = quick.__reduce__()[1]
        store = S3FileSystem(**settings, retry_strategy=AwsDefaultS3RetryStrategy(max_attempts=MOST_ATTEMPTS))
        try:
            found = quick.get_file_info(bucket)
        except OSError as error:
            # An address at which nothing has ever answered is more likely wrong than down.
            if not isinstance(as_infrastructure_error(error), Outage) or "NETWORK_CONNECTION" in str(error):
                raise ValueError(error) from None
            found = store.get_file_info(bucket)
        if found.type.name == "NotFound":
            raise ValueError("It does not exist.")
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and isinstance(outage := as_infrastructure_error(error), Outage):
            raise outage from None
        raise UserError(
            f"Cannot open the bucket {SCHEME}{bucket}: {error} Check its name, AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL for a store other than Amazon's."
        ) from None
    return store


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

    def __str__(self) -> str:
        return f"{SCHEME}{self.key}"

    def __truediv__(self, name: str) -> "ObjectPath":
        return ObjectPath(self.key / name)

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
        return ObjectPath(self.key.parent) if len(self.key.parts) > 1 else self

    @property
    def store(self) -> "FileSystem":
        return _store(self.key.parts[0])

    def absolute(self) -> "ObjectPath":
        return self

    def resolve(self) -> "ObjectPath":
        return self

    def info(self) -> "FileInfo":
        return self.store.get_file_info(str(self.key))

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self.listed[0] if self.listed else self.info().is_file

    def is_dir(self) -> bool:
        return not self.listed[0] if self.listed else self.info().type.name == "Directory"

    def listing(self, recursive: bool = False) -> list["FileInfo"]:
        from pyarrow.fs import FileSelector

        return self.store.get_file_info(FileSelector(str(self.key), allow_not_found=True, recursive=recursive))

    def iterdir(self) -> Iterator["ObjectPath"]:
        return map(_as_listed, self.listing())

    def glob(self, pattern: str) -> Iterator["ObjectPath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            matches = [self, *(_as_listed(info) for info in self.listing(recursive=True))]
        elif set(first).isdisjoint("*?["):
            matches = [self / first] if rest or (self / first).exists() else []
        else:
            matches = [entry for entry in self.iterdir() if fnmatch.fnmatchcase(entry.name, first)]
        for match in matches:
            if not rest:
                yield match
            elif not match.is_file():
                yield from match.glob(rest)

    def open(self, mode: str) -> IO[bytes]:
        """An object that is written appears when its stream is closed."""
        return io.BufferedReader(open_native(self, "r"), _READ_AHEAD) if mode == "rb" else open_native(self, "w")

    def read_bytes(self) -> bytes:
        with open_native(self, "r") as stream:
            return stream.read()

    def mkdir(self, parents: bool, exist_ok: bool) -> None:
        """A folder is only a prefix of keys."""

    def replace(self, target: "ObjectPath") -> None:
        """For one object, by copying it."""
        self.store.move(str(self.key), str(target.key))

    def unlink(self, missing_ok: bool) -> None:
        with suppress(*[FileNotFoundError] * missing_ok):
            self.store.delete_file(str(self.key))


AnyPath = Path | ObjectPath
Location = str | os.PathLike[str] | ObjectPath
"""A path as the user gives it."""


def _as_listed(info: "FileInfo") -> ObjectPath:
    return ObjectPath(PurePosixPath(info.path), (info.is_file, info.size or 0))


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
    """Unbuffered, and read by Arrow without Python's lock. mode: `r` or `w`."""
    if isinstance(file, Path):
        import pyarrow as pa

        return pa.OSFile(os.fsencode(file), mode)
    if mode == "r":
        return file.store.open_input_file(str(file.key))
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
            folder.store.delete_dir(str(folder.key))
