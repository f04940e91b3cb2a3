"""Arrow's client for S3, and what it lacks: some retries, keys that are limited to a prefix, and a way to abort."""

import ctypes
import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from kg_dist.core.errors import Outage, UserError, as_infrastructure_error

if TYPE_CHECKING:
    from pyarrow import NativeFile
    from pyarrow.fs import FileInfo, FileSystem

Result = TypeVar("Result")

SCHEME = "s3://"
MOST_ATTEMPTS = 12
"""Of a request that fails in a way that may pass. The pauses double from 50 ms, to about 100 s in all."""
_FIRST_PAUSE_SECONDS = 0.05


class Clients(NamedTuple):
    patient: "FileSystem"
    """Makes `MOST_ATTEMPTS`."""
    quick: "FileSystem"
    """Makes two, without a pause."""


_clients: dict[str, Clients] = {}


def clients_for(key: PurePosixPath) -> Clients:
    """key: with the bucket as its first part. The first in each bucket is tried, since keys may open no other."""
    if (bucket := key.parts[0]) not in _clients:
        _clients[bucket] = _connect(key)
    return _clients[bucket]


def _connect(key: PurePosixPath) -> Clients:
    """Arrow takes the keys, the region and the endpoint from where AWS's own tools do."""
    from pyarrow.fs import AwsDefaultS3RetryStrategy, FileSystem, S3FileSystem

    try:
        (settings,) = FileSystem.from_uri(f"{SCHEME}{key.parts[0]}?allow_delayed_open=true")[0].__reduce__()[1]
        clients = Clients(
            *(S3FileSystem(**settings, retry_strategy=AwsDefaultS3RetryStrategy(most)) for most in (MOST_ATTEMPTS, 1))
        )
        try:
            _probe(clients.quick, key)
        except OSError as error:
            # An address at which nothing has ever answered is more likely wrong than down.
            if not _may_pass(error) or "NETWORK_CONNECTION" in str(error):
                raise ValueError(error) from None
            _probe(clients.patient, key)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and _may_pass(error):
            raise as_infrastructure_error(error) from None
        raise UserError(
            f"Cannot open the bucket {SCHEME}{key.parts[0]}: {error} Check its name, AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL for a store other than Amazon's."
        ) from None
    return clients


def _probe(store: "FileSystem", key: PurePosixPath) -> None:
    from pyarrow.fs import FileSelector

    if info_of(store, key).type.name == "NotFound":
        with suppress(FileNotFoundError):  # Only a listing tells a missing bucket from a missing object.
            store.get_file_info(FileSelector(str(key)))


def listing_of(store: "FileSystem", key: PurePosixPath, recursive: bool = False) -> list["FileInfo"]:
    from pyarrow.fs import FileSelector

    return store.get_file_info(FileSelector(str(key), allow_not_found=True, recursive=recursive))


def info_of(store: "FileSystem", key: PurePosixPath) -> "FileInfo":
    """Keys that are limited to a prefix are denied the prefix itself, and may be denied what does not exist."""
    from pyarrow.fs import FileInfo, FileType

    try:
        return store.get_file_info(str(key))
    except OSError as error:
        if not _is_denial(error):
            raise
        if listing_of(store, key):
            return FileInfo(str(key), FileType.Directory)
        beside = []
        with suppress(OSError):
            beside = listing_of(store, key.parent) if len(key.parts) > 1 else []
        if any(info.path == str(key) and info.is_file for info in beside):
            raise
        return FileInfo(str(key), FileType.NotFound)


@contextmanager
def absence_recognised(key: PurePosixPath) -> Iterator[None]:
    """For a request about one object, which may be denied only because there is none."""
    try:
        yield
    except OSError as error:
        if _is_denial(error) and not info_of(clients_for(key).patient, key).is_file:
            raise FileNotFoundError(f"{SCHEME}{key} does not exist") from None
        raise


def _is_denial(error: OSError) -> bool:
    return "ACCESS_DENIED" in str(error)


def _may_pass(error: OSError) -> bool:
    return isinstance(as_infrastructure_error(error), Outage)


def retried(request: Callable[[], Result]) -> Result:
    """For a request through the quick client."""
    for attempt in range(MOST_ATTEMPTS - 1):
        try:
            return request()
        except OSError as error:
            if not _may_pass(error):
                raise
        time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
    return request()


class ObjectReader(io.RawIOBase):
    """Arrow reads an error's body into the buffer for the answer, and does not retry if that is too short for it."""

    def __init__(self, key: PurePosixPath) -> None:
        self._key, self._position = key, 0
        self._file = retried(self._open)
        self._size: int = self._file.size()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        wanted = left if size < 0 else min(size, left)
        content = retried(lambda: self._read(wanted)) if wanted > 0 else b""
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _open(self) -> "NativeFile":
        with absence_recognised(self._key):
            return clients_for(self._key).quick.open_input_file(str(self._key))

    def _read(self, size: int) -> bytes:
        try:
            return self._file.read_at(size, self._position)
        except OSError:
            self._file = self._open()  # The lost error may have said that the object is gone.
            raise


@contextmanager
def uploading(store: "FileSystem", key: PurePosixPath) -> Iterator[IO[bytes]]:
    """A stream whose bytes become the object, whatever their number, only if the block ends well."""
    stream = store.open_output_stream(str(key), compression=None)
    try:
        yield stream
    except BaseException:
        # Arrow cannot abort an upload, and completes one whose stream is collected. So this one never is.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
        raise
    stream.close()
