"""What the readers of all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns import extra as extra_columns
from kg_dist.ingest.columns.names import ENTITIES, TRIPLES, Roles, id_space
from kg_dist.ingest.formats.descriptions import described_by_type
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.columns.selection import Sampler, Selection, is_header, is_unnamed, select_columns
from kg_dist.ingest.sources.files import Source
from kg_dist.ingest.columns.signs import bracket_doubts, row_doubts
from kg_dist.store.graph import COLUMNS

_FLAG_VALUES_KEPT = 5


class Reader(ABC):
    """Reads one source. Making one looks at the source's start only; each piece can then be read in any process."""

    has_columns = True
    has_header_among_rows = True
    """Whether columns that have no names may get them from the first row, as lists read from a CSV file do."""

    def __init__(self, source: Source, options: InputOptions, roles: Roles = TRIPLES) -> None:
        self.source, self.options, self.roles = source, options, roles
        self.selection = Selection(tuple(range(len(roles.names))))
        self.header: Sequence[str] | None = None
        self._header_is_row = False
        if not self.has_columns:
            for key in options.model_dump(
                include={*options.extra_columns, "relation", "typed_ids"}, exclude_defaults=True
            ):
                raise UserError(f"{source.name} has no columns to choose from. Drop input.{key}, or give a table.")

    def pieces(self) -> list[Piece]:
        return [WHOLE]

    def read(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        """Frames of the labels as text, then `minus`, and `weight` and `time` if the options name them.

        `minus` is set where the truth column says no, or without one, where the fourth column holds -1.
        A frame is empty only if it is there to let the caller take `tally.descriptions`.
        """
        is_first = piece.start == 0
        for rows in self._rows(piece, tally):
            if rows.is_empty() and not tally.descriptions:
                continue
            self._note_values(rows, tally)
            rows = self._with_types(rows.with_columns(self._labels()), tally)
            rows = rows.select(*(COLUMNS if self.roles.are_triples else self.roles.names), **self._extra_columns(rows))
            if is_first and self.roles.are_triples and len(rows):
                tally.first_triple, is_first = rows.row(0)[:3], False
                tally.doubts.update(self._doubts_about(rows))
            yield rows

    @property
    def fourth(self) -> int | None:
        """The column that may mark false triples: the first that is not one of a triple's, if it has no other part."""
        position = min(set(range(4)) - set(self.selection.positions))
        is_free = position not in self.selection.used and "truth" not in self.selection.extra_columns
        return position if self.roles == TRIPLES and is_free else None

    @property
    def parts(self) -> dict[str, int | None]:
        """The position of the column that plays each part: the roles, the attributes, and the ends' types."""
        selection = self.selection
        types = {f"{end}'s type": at for end, at in selection.end_types.items() if isinstance(at, int)}
        return dict(zip(self.roles.names, selection.positions, strict=True)) | selection.extra_columns | types

    def column_name(self, position: int) -> str:
        """As an option takes it."""
        name = self.header[position].strip() if self.header and position < len(self.header) else ""
        return name[:40] if name and not name.isdecimal() else str(position)

    @abstractmethod
    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        """Frames of the `_wanted` columns that the format has, after `_checked`. Bad rows are dealt with."""

    def _select(self, header: Sequence[str] | None, sampler: Sampler) -> None:
        def trimmed(size: int) -> pl.DataFrame:
            cells = pl.all().str.strip_chars()
            return sampler(size).select(pl.when(cells != "").then(cells))

        if self.has_header_among_rows and is_unnamed(header) and len(first := trimmed(1).fill_null("")):
            self._header_is_row = is_header(first.row(0), self.options, self.roles)
        self.header = list(first.row(0)) if self._header_is_row else header
        self.selection = select_columns(
            self.source, self.options, self.roles, self.header, lambda size: trimmed(size)[int(self._header_is_row) :]
        )

    def _below_header(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._header_is_row or not self.header:
            return rows
        labels = zip(self.roles.names, self.selection.positions, strict=True)
        named = (pl.col(name).str.strip_chars().eq_missing(self.header[at]) for name, at in labels if at is not None)
        return rows.filter(~pl.all_horizontal(named))

    def _doubts_about(self, first_rows: pl.DataFrame) -> Iterator[str]:
        if self.selection.is_guessed:
            yield from row_doubts(first_rows, self.selection.positions)
        if self.has_columns and "unwrap" not in self.options.model_fields_set:
            yield from bracket_doubts(first_rows)

    @property
    def _wanted(self) -> dict[str, int | None]:
        """The position of each column to read."""
        return self.parts | {name: at for at, name in self._flags.items()}

    @property
    def _flags(self) -> dict[int, str]:
        """The ignored columns whose values are noted, by position."""
        flags = {position: f"column {position}" for position in self.selection.flags}
        return flags if self.fourth is None else flags | {self.fourth: "fourth"}

    @property
    def _required(self) -> list[str]:
        types = [name for name in self._wanted if name.endswith("'s type") and self.options.typed_ids]
        return [*self.roles.names[: self.roles.required], *types]

    def _checked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds each attribute's value, and `whole`: whether a row has all that it needs."""
        filled = (pl.col(self._required).str.strip_chars().str.len_bytes() > 0).fill_null(False)
        is_whole = pl.sum_horizontal(filled) >= len(self._required) - self.roles.gaps
        for name, position in self.selection.extra_columns.items():
            texts = rows[name].str.strip_chars()
            if name == "truth":
                values = extra_columns.truths(texts, extra_columns.is_negation(self.column_name(position)))
            else:
                values = (
                    extra_columns.times(texts, self.options.time_format)
                    if name == "time"
                    else extra_columns.weights(texts)
                )
            rows = rows.with_columns(values.alias(f"{name} value"))
            is_whole &= pl.col(f"{name} value").is_not_null()
        return rows.with_columns(whole=is_whole)

    def _missing(self, row: dict[str, Any]) -> str:
        """What a row that is not whole lacks."""
        if name := next((name for name in self._required if not (row[name] or "").strip()), None):
            return f"the {name} is missing"
        name = next(name for name in self.selection.extra_columns if row[f"{name} value"] is None)
        return extra_columns.describe_fault(name, row[name], self.options.time_format)

    def _bad_rows(self, tally: Tally, count: int, first_fault: Callable[[], str], hint: str = "") -> None:
        """first_fault: gives the first one's place and what is wrong with it. Finding a line's number takes time."""
        if self.options.bad_rows == "refuse":
            raise UserError(f"{first_fault()}. Mend the row, or leave such rows out with input.bad_rows=skip.{hint}")
        tally.left_out["skipped"] += count

    def _note_values(self, rows: pl.DataFrame, tally: Tally) -> None:
        for position, name in self._flags.items():
            if name in rows.columns and len(seen := tally.flag_values.setdefault(position, set())) < _FLAG_VALUES_KEPT:
                seen.update(rows[name].unique().head(_FLAG_VALUES_KEPT).fill_null("").str.strip_chars())
        if "time" in self.selection.extra_columns:
            texts = rows["time"].str.strip_chars()
            is_number = extra_columns.numbers(texts).is_not_null() & (not self.options.time_format)
            for kind, examples in (("numbers", texts.filter(is_number)), ("dates", texts.filter(~is_number))):
                if len(examples):
                    tally.time_examples.setdefault(kind, examples[0])

    def _labels(self) -> list[pl.Expr]:
        labels = {name: pl.col(name) for name in self.roles.names}
        if self.options.unwrap:
            wrapping = r"""(?s)^\s*(?:'(.+)'|"(.+)"|<(.+)>)\s*$"""
            labels = {name: label.str.replace(wrapping, "${1}${2}${3}") for name, label in labels.items()}
        if self.options.trim:
            labels = {name: label.str.strip_chars() for name, label in labels.items()}
        if self.options.relation:
            labels["relation"] = pl.lit(self.options.relation)
        return [label.alias(name) for name, label in labels.items()]

    def _with_types(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """Types become part of the labels under `input.typed_ids`, and describe them otherwise."""
        types = {
            end: pl.lit(kind) if isinstance(kind, str) else pl.col(f"{end}'s type").str.strip_chars()
            for end, kind in self.selection.end_types.items()
        }
        separator = self.options.type_separator or "::"
        if self.options.typed_ids and self.roles == ENTITIES:
            space = id_space(self.header[self.selection.positions[0] or 0]) if self.header else None
            label, prefix = pl.col("label"), (pl.lit(space) if space else pl.col("type").str.strip_chars()) + separator
            return rows.with_columns(
                label=pl.when(~label.str.starts_with(prefix)).then(prefix + label).otherwise(label)
            )
        if self.options.typed_ids:
            return rows.with_columns(**{end: kind + separator + pl.col(end) for end, kind in types.items()})
        if types:
            ends = pl.concat(rows.select(label=end, type=kind) for end, kind in types.items())
            tally.descriptions.append(described_by_type(ends))
        return rows

    def _extra_columns(self, rows: pl.DataFrame) -> dict[str, pl.Expr]:
        present, minus = self.selection.extra_columns, pl.lit(False)
        if "truth" in present:
            minus = ~pl.col("truth value")
        elif "fourth" in rows.columns:
            minus = pl.col("fourth").fill_null("").str.strip_chars().is_in(["-1", "-1.0"])
        absent = {"weight": pl.lit(1, pl.Float32), "time": pl.lit(None, pl.Float64)}
        named = (name for name in absent if name in self.options.extra_columns)
        return {"minus": minus} | {name: pl.col(f"{name} value") if name in present else absent[name] for name in named}
