"""A model's `updates/`: one table, by label, of all that has changed in its graph since training.

Each update writes the whole table under the next number, so it is whole or absent, and no late write can undo another.
"""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from kg_dist.core.errors import Damaged, InfrastructureError, UserError, writing_to
from kg_dist.core.paths import AnyPath
from kg_dist.store.checksums import checksum
from kg_dist.store.files import entry_names, replacing
from kg_dist.store.graph import DESCRIPTIONS
from kg_dist.store.locks import LOCK, locked

UPDATES = "updates"
PATIENCE_SECONDS = 120
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("head", "relation", "tail"), pa.large_string()),
        "true": pa.bool_(),  # Null for a triple that was removed.
        "weight": pa.float32(),
        "time": pa.float64(),
        # For a suggestion that was accepted or rejected: its logit by then, and the version of the model that gave it.
        "logit": pa.float64(),
        "judged_by": pa.large_string(),
    }
)
_NAME = re.compile(r"(\d{9})-([0-9a-f]{16})\.parquet")


class Updates(NamedTuple):
    model: AnyPath
    """The folder that holds `updates/`."""
    run: AnyPath | None = None
    """If the model is a run's, and so may be replaced."""

    @property
    def folder(self) -> AnyPath:
        return self.model / UPDATES

    def latest(self) -> str | None:
        return max(self._names(), default=None)

    def read(self) -> tuple[str | None, pa.Table]:
        """The latest's name, and its table of triples."""
        name, triples, _ = self.read_whole()
        return name, triples

    def entities(self) -> pa.Table:
        """Those that updates have described."""
        return self.read_whole()[2]

    def read_whole(self) -> tuple[str | None, pa.Table, pa.Table]:
        """A row of the stored table is a triple, or else describes the entity in its `label`."""
        while name := self.latest():
            try:
                content = (self.folder / name).read_bytes()
            except FileNotFoundError:
                if name != self.latest():  # Its successor has just been written.
                    continue
                content = b""
            if checksum(content) != name[10:26]:
                raise Damaged(self.folder / name, "Restore it from a copy, or delete it to drop all updates.")
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            count = len(table) - table["head"].null_count
            return name, table[:count].select(SCHEMA.names), table[count:].select(DESCRIPTIONS.names)
        return None, SCHEMA.empty_table(), DESCRIPTIONS.empty_table()

    def write(self, triples: pa.Table, entities: pa.Table) -> None:
        """While it is `locked`."""
        table = pa.concat_tables([triples.cast(SCHEMA), entities.cast(DESCRIPTIONS)], promote_options="default")
        pq.write_table(table, stream := pa.BufferOutputStream(), compression="zstd")
        content, earlier = stream.getvalue().to_pybytes(), self._names()
        with replacing(
            self.folder / f"{int(max(earlier, default='0')[:9]) + 1:09d}-{checksum(content)}.parquet"
        ) as file:
            file.write(content)
        for name in earlier + [name for name in entry_names(self.folder) if name.endswith(".partial")]:
            (self.folder / name).unlink(missing_ok=True)

    def copy_to(self, model: AnyPath) -> None:
        """While it is `locked`."""
        if name := self.latest():
            with replacing(model / UPDATES / name) as file:
                file.write((self.folder / name).read_bytes())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for other updates. A run's lock lies outside its model, whose replacement it guards too."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        with ExitStack() as stack:
            while not self._has_locked(stack):
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"Another update keeps writing {self.folder}. Repeat this one later.")
                time.sleep(0.01 + secrets.randbelow(50) / (1000 if isinstance(self.model, Path) else 25))
            yield

    def _has_locked(self, stack: ExitStack) -> bool:
        try:
            if isinstance(home := self.run or self.model, Path):
                with writing_to(home):
                    lock = FileLock(home / f"{LOCK}-{UPDATES}", blocking=False)
                    try:
                        stack.enter_context(lock.acquire())
                    except Timeout:
                        return False
            else:
                stack.enter_context(locked(self.folder))
        except UserError as refusal:
            if isinstance(refusal, InfrastructureError):
                raise
            return False
        return True

    def _names(self) -> list[str]:
        return list(filter(_NAME.fullmatch, entry_names(self.folder)))
