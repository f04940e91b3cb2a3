"""The files through which the stages' tasks meet. A task is given the folder, and shares no memory with another."""

import itertools
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.core.errors import writing_to
from kg_dist.core.paths import AnyPath, open_native, remove_folder

Column = NDArray[Any]
Columns = Mapping[str, Column | pa.Array]
ROWS_PER_BATCH = 2**15
_REQUESTS_AT_ONCE, _MOST_OPEN_OBJECTS = 16, 4096


def arrays(table: pa.Table | pa.RecordBatch, *names: str) -> list[Column]:
    return [table[name].to_numpy(zero_copy_only=False) for name in names]


@dataclass(frozen=True)
class Scratch:
    folder: AnyPath
    buckets: int = 1
    attempt: str = field(default_factory=secrets.token_hex)
    """Tells its files from those that an earlier `prepare` had under the same names."""

    def save(self, name: str, index: int | str, columns: Columns | pa.Table, compression: str | None = None) -> int:
        """Returns the file's size."""
        table = pa.table(columns)
        return self._write(name, index, table.schema, table.to_batches(), compression)

    def load(self, name: str, index: int | str) -> pa.Table:
        with self._open(name, index, "r") as stream:
            return pa.ipc.open_file(stream).read_all()

    def save_rows(self, name: str, index: int, columns: Columns | pa.Table) -> None:
        """In batches of one size, so that `load_rows` reads little more than it is asked for."""
        table = pa.table(columns).combine_chunks()
        self._write(name, index, table.schema, table.to_batches(ROWS_PER_BATCH))

    def load_rows(self, name: str, index: int, start: int, stop: int) -> pa.Table:
        with self._open(name, index, "r") as stream:
            file = pa.ipc.open_file(stream)
            wanted = range(file.num_record_batches)[start // ROWS_PER_BATCH : -(-stop // ROWS_PER_BATCH)]
            table = pa.Table.from_batches(map(file.get_batch, wanted), file.schema)
        return table.slice(start % ROWS_PER_BATCH, stop - start)

    def send(self, name: str, sender: int, columns: Columns | pa.Table, receivers: Column, asks: bool = False) -> None:
        """Deal rows to buckets, keeping their order. One that `asks` may collect `answers` later.

        A sender writes one file with a batch for each bucket, so files grow with the buckets and not with their square.
        """
        receivers = receivers.astype(np.min_scalar_type(self.buckets))  # NumPy sorts short integers by radix.
        order = np.argsort(receivers, kind="stable")
        self.send_in_order(name, sender, pa.table(columns).take(order), receivers)
        if asks:
            self.save(f"{name}/asked", sender, {"receiver": receivers})

    def send_in_order(self, name: str, sender: int, columns: Columns | pa.Table, receivers: Column) -> None:
        """As `send`, for rows that stand in the order of their buckets."""
        table = pa.table(columns)
        whole = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        rows = pa.record_batch(whole, schema=table.schema)
        self._write_runs(name, sender, rows, np.bincount(receivers, minlength=self.buckets))

    def receive(self, name: str, receiver: int) -> Iterator[pa.RecordBatch]:
        """A batch from each sender in turn."""
        if isinstance(self.folder, Path):
            for sender in range(self.buckets):
                with self._open(name, sender, "r") as stream:
                    yield pa.ipc.open_file(stream).get_batch(receiver)
            return
        # In an object store the wait for each answer outweighs its bytes.
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            read = partial(_read_batch, self, name, receiver)
            for first in range(0, self.buckets, _REQUESTS_AT_ONCE):
                yield from pool.map(read, range(first, min(first + _REQUESTS_AT_ONCE, self.buckets)))

    def answer(self, name: str, receiver: int, answers: Column, received: Iterable[pa.RecordBatch]) -> None:
        """answers: one for each row of the `received` batches."""
        self._write_runs(f"{name}/answers", receiver, pa.record_batch({"answer": answers}), map(len, received))

    def answers(self, name: str, sender: int) -> tuple[Column, Column]:
        """For each row that was sent, in the order given then: its answer, and the bucket that gave it."""
        (receivers,) = arrays(self.load(f"{name}/asked", sender), "receiver")
        (by_receiver,) = arrays(pa.Table.from_batches(self.receive(f"{name}/answers", sender)), "answer")
        answers = np.empty_like(by_receiver)
        answers[np.argsort(receivers, kind="stable")] = by_receiver
        return answers, receivers

    def by_hash(self, hashes: NDArray[np.uint64]) -> Column:
        """The bucket of each. Buckets are ranges, so sorting each one sorts the whole, however many there are."""
        return ((hashes >> np.uint64(32)) * np.uint64(self.buckets)) >> np.uint64(32)

    def by_id(self, ids: Column, count: int) -> Column:
        """The bucket of each, among `count` ids."""
        return ids // -(-count // self.buckets)

    def id_range(self, bucket: int, count: int) -> tuple[int, int]:
        size = -(-count // self.buckets)
        return min(bucket * size, count), min((bucket + 1) * size, count)

    def discard(self, *names: str) -> None:
        for name in names:
            remove_folder(self.folder / name)

    def _write_runs(self, name: str, index: int, rows: pa.RecordBatch, sizes: Iterable[int]) -> None:
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        self._write(name, index, rows.schema, (rows.slice(start, stop - start) for start, stop in bounds))

    def _write(
        self,
        name: str,
        index: int | str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        codec: str | None = None,
    ) -> int:
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        with writing_to(self._file(name, index)):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            with self._open(name, index, "w") as stream:
                with pa.ipc.new_file(stream, schema, options=options) as writer:
                    for batch in batches:
                        writer.write_batch(batch)
                return stream.tell()

    def _open(self, name: str, index: int | str, mode: str) -> pa.NativeFile:
        return open_native(self._file(name, index), mode)

    def _file(self, name: str, index: int | str) -> AnyPath:
        return self.folder / name / f"{index}.arrow"


def _read_batch(scratch: Scratch, name: str, receiver: int, sender: int) -> pa.RecordBatch:
    reader, lock = _opened_object(scratch, name, sender)
    with lock:
        return reader.get_batch(receiver)


@lru_cache(_MOST_OPEN_OBJECTS)
def _opened_object(scratch: Scratch, name: str, sender: int) -> tuple[pa.ipc.RecordBatchFileReader, threading.Lock]:
    """Opening takes three requests and a batch only one, so a process opens each once for all its tasks."""
    return pa.ipc.open_file(scratch._open(name, sender, "r")), threading.Lock()
