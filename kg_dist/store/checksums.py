"""Reading the files that a manifest vouches for: each is as it was written, or else is refused by name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

import xxhash

from kg_dist.core.errors import Damaged, Replaced, UserError
from kg_dist.core.paths import AnyPath

Checksums = dict[str, str]
"""By each file's path from its folder."""
_CHUNK_BYTES = 2**22
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def checksum_of_stream(stream: IO[bytes], copy: IO[bytes] | None = None) -> str:
    state = xxhash.xxh3_64()
    while chunk := stream.read(_CHUNK_BYTES):
        state.update(chunk)
        if copy:
            copy.write(chunk)
    return state.hexdigest()


def checksum_of_file(file: AnyPath) -> str:
    with file.open("rb") as stream:
        return checksum_of_stream(stream)


class _Inside(Mapping[str, str]):
    """The checksums of a subfolder. A view, since some are only worked out when they are asked for."""

    def __init__(self, checksums: Mapping[str, str], prefix: str) -> None:
        self._checksums, self._prefix = checksums, prefix

    def __getitem__(self, name: str) -> str:
        return self._checksums[self._prefix + name]

    def __contains__(self, name: object) -> bool:
        return f"{self._prefix}{name}" in self._checksums

    def __iter__(self) -> Iterator[str]:
        return (path.removeprefix(self._prefix) for path in self._checksums if path.startswith(self._prefix))

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class CheckedFiles:
    """A file on a disk is hashed at its first reading, and again only when it has been touched since."""

    folder: AnyPath
    checksums: Mapping[str, str] | None
    """None for files that are still being worked on, which nothing vouches for."""
    way_out: str = "Restore it from a copy."
    manifest: tuple[AnyPath, str] | None = None
    """The file that describes the folder, and its checksum when the folder was opened."""
    _trusted: dict[str, tuple[int, ...]] = field(default_factory=dict, init=False, compare=False, repr=False)

    def under(self, name: str) -> Self:
        """Those of a subfolder."""
        inside = None if self.checksums is None else _Inside(self.checksums, f"{name}/")
        return replace(self, folder=self.folder / name, checksums=inside)

    def of_manifest(self) -> Self:
        """The manifest alone, as it was when the folder was opened."""
        assert self.manifest is not None
        return replace(self, folder=self.manifest[0].parent, checksums={self.manifest[0].name: self.manifest[1]})

    def has(self, name: str) -> bool:
        return name in (self.checksums or ())

    def read(self, name: str) -> bytes:
        with self._present(name):
            before, content = self._stamp(name), (self.folder / name).read_bytes()
            if not self._is_trusted(name, before):
                self._accept(name, checksum(content), before)
        return content

    @contextmanager
    def by_path(self, name: str) -> Iterator[Path]:
        """For a file on a disk that is to be mapped rather than read."""
        with self._present(name):
            if not self._is_trusted(name, before := self._stamp(name)):
                self._accept(name, checksum_of_file(self.folder / name), before)
            assert isinstance(self.folder, Path)
            yield self.folder / name
            if self._stamp(name) != before:
                raise self.fault(name)

    def copy(self, name: str, target: IO[bytes]) -> str:
        """Returns the checksum."""
        with self._present(name), (self.folder / name).open("rb") as stream:
            self._accept(name, found := checksum_of_stream(stream, target), None)
        return found

    def verify(self, names: Iterable[str] | None = None) -> None:
        """By default, all that have a checksum."""
        for name in self.checksums or () if names is None else names:
            with self._present(name):
                self._accept(name, checksum_of_file(self.folder / name), None)

    def fault(self, name: str) -> UserError:
        return self._replacement() or Damaged(self.folder / name, self.way_out)

    def is_replaced(self) -> bool:
        return self._replacement() is not None

    def _replacement(self) -> UserError | None:
        if self.manifest is None:
            return None
        with suppress(*_ABSENT):
            if checksum_of_file(self.manifest[0]) == self.manifest[1]:
                return None
        return Replaced(f"{self.manifest[0].parent} has changed since it was loaded. Load it again.")

    def _accept(self, name: str, found: str, stamp: tuple[int, ...] | None) -> None:
        if self.checksums is not None and self.checksums.get(name) != found:
            raise self.fault(name)
        if stamp:
            self._trusted[name] = stamp

    def _is_trusted(self, name: str, before: tuple[int, ...] | None) -> bool:
        return before is not None and self._trusted.get(name) == before == self._stamp(name)

    def _stamp(self, name: str) -> tuple[int, ...] | None:
        if not isinstance(file := self.folder / name, Path):
            return None
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    @contextmanager
    def _present(self, name: str) -> Iterator[None]:
        try:
            yield
        except _ABSENT:
            raise self.fault(name) from None
