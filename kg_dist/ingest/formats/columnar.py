"""Reads Parquet files and data frames, whose columns have names and types."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, full_path
from kg_dist.ingest.columns.names import TRIPLES, Roles
from kg_dist.ingest.formats.pieces import Piece, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.sources.files import Source
from kg_dist.ingest.sources.frames import CONVERSION_FAULTS, as_series, frame_batches, frame_columns

BATCH_ROWS = 2**17
PIECE_ROWS = 2**22


class ColumnarReader(Reader):
    @abstractmethod
    def _batches(self, piece: Piece, tally: Tally, positions: list[int]) -> Iterator[tuple[int, list[pl.Series]]]:
        """The number of rows before each batch, and its columns at those positions."""

    @abstractmethod
    def _first_cells(self, size: int) -> Callable[[int], pl.Series]:
        """Gives the first rows of the column at a position."""

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        wanted = {name: at for name, at in self._wanted.items() if at is not None and at < len(self._names)}
        for name, at in wanted.items():
            if at in self._unreadable and at in self.selection.used:
                raise UserError(f"{self.source.name}: cannot read {self._names[at]!r} as the {name}. Make it text.")
        wanted = {name: at for name, at in wanted.items() if at not in self._unreadable}
        absent = {name: pl.lit(None, pl.String) for name in self.roles.names if name not in wanted}
        positions = list(dict.fromkeys(wanted.values()))
        for before, columns in self._batches(piece, tally, positions):
            rows = pl.DataFrame(
                {name: self._as_text(name, columns[positions.index(at)]) for name, at in wanted.items()}
            )
            is_empty = pl.all_horizontal(pl.col(list(wanted)).fill_null("") == "")
            rows = rows.with_columns(**absent).with_row_index("row", before + 1).filter(~is_empty)
            yield self._whole_rows(self._checked(rows, tally), piece, tally)

    def _select_among(self, names: Sequence[str]) -> None:
        self._names = names
        self._unreadable: set[int] = set()
        self._select(names)

    def sample(self, size: int) -> pl.DataFrame:
        """A column that cannot be made text is null."""
        cells, columns = self._first_cells(size), {}
        for position in range(len(self._names)):
            try:
                columns[str(position)] = self._as_text("", cells(position))
            except CONVERSION_FAULTS:
                self._unreadable.add(position)
        absent = pl.repeat(None, len(pl.DataFrame(columns)), dtype=pl.String, eager=True)
        return pl.DataFrame({str(at): columns.get(str(at), absent) for at in range(len(self._names))})

    def _as_text(self, role: str, column: pl.Series) -> pl.Series:
        is_label = role in self.roles.names[: self.roles.required] and column.null_count() < len(column)
        # pandas turns integers into floats when one is missing, and 7.0 would not be the entity 7.
        if not column.dtype.is_nested() and not (is_label and column.dtype.is_float()):
            with suppress(pl.exceptions.PolarsError):
                return column.cast(pl.String)
        if not is_label:
            return pl.repeat(None, len(column), dtype=pl.String, eager=True)
        raise UserError(
            f"{self.source.name}: the column {column.name!r} holds {column.dtype} values, which have no one spelling. "
            f"Make them text or integers, or choose another {role} with {self.roles.option}."
        )


class ParquetReader(ColumnarReader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles = TRIPLES) -> None:
        super().__init__(source, options, roles)
        with self._opened() as file:
            # pandas saves the row numbers of a filtered frame.
            self._stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            self._group_rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        self._from_path = {key: value for key, value in _hive_keys(source.file) if key not in self._stored}
        self._select_among([*self._stored, *self._from_path])

    def pieces(self) -> list[Piece]:
        before = itertools.accumulate(self._group_rows, initial=0)
        runs = itertools.groupby(range(len(self._group_rows)), key=lambda _: next(before) // PIECE_ROWS)
        return [Piece(groups[0], groups[-1] + 1) for groups in (list(run) for _, run in runs)]

    def _batches(self, piece: Piece, tally: Tally, positions: list[int]) -> Iterator[tuple[int, list[pl.Series]]]:
        names = [self._names[position] for position in positions]
        first = before = sum(self._group_rows[: piece.start])
        groups = range(len(self._group_rows))[piece.start : piece.stop]
        with self._opened() as file:
            # One row group at a time, or Arrow keeps all that it has read.
            for group in groups:
                for batch in file.iter_batches(BATCH_ROWS, [group], [name for name in names if name in self._stored]):
                    tally.bytes_read = self.source.size * (before + len(batch) - first) // sum(self._group_rows)
                    yield before, [self._column(batch, name) for name in names]
                    before += len(batch)

    def _first_cells(self, size: int) -> Callable[[int], pl.Series]:
        with self._opened() as file:
            batch = next(file.iter_batches(size), None) or pa.RecordBatch.from_pylist([], file.schema_arrow)
        return lambda position: self._column(batch, self._names[position])

    def _column(self, batch: pa.RecordBatch, name: str) -> pl.Series:
        if name in self._from_path:
            return pl.repeat(self._from_path[name], len(batch), dtype=pl.String, eager=True)
        return as_series(name, batch.column(batch.schema.names.index(name)))

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with self.source.file.open("rb") as stream:
            try:
                yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            except (pa.ArrowException, OSError) as error:
                raise UserError(f"Cannot read {self.source.name} as Parquet: {error} Check that it is whole.") from None


class FrameReader(ColumnarReader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles, frame: Any) -> None:
        """frame: the source's own, or what a document holds."""
        super().__init__(source, options, roles)
        self._frame = frame
        self._select_among(frame_columns(frame))

    def _first_cells(self, size: int) -> Callable[[int], pl.Series]:
        first = self._frame.head(size).collect() if isinstance(self._frame, pl.LazyFrame) else self._frame
        return lambda position: next(frame_batches(first, [position], size), [pl.Series(dtype=pl.String)])[0]

    def _batches(self, piece: Piece, tally: Tally, positions: list[int]) -> Iterator[tuple[int, list[pl.Series]]]:
        before = 0
        for columns in frame_batches(self._frame, positions, BATCH_ROWS):
            if self.source.size:
                tally.bytes_read = self.source.size * (before + len(columns[0])) // len(self._frame)
            yield before, columns
            before += len(columns[0])


def _hive_keys(file: AnyPath) -> Iterator[tuple[str, str | None]]:
    """Spark and Arrow move a column that they partition by into the folders' names: `relation=treats/part-0`."""
    for folder in itertools.takewhile(lambda folder: "=" in folder.name, full_path(file).parents):
        key, _, value = folder.name.partition("=")
        yield unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
