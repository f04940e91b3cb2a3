"""What the readers of all formats share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns import extra
from kg_dist.ingest.columns.checks import marking_column
from kg_dist.ingest.columns.names import ENTITIES, TRIPLES, Roles, id_space, thing_named
from kg_dist.ingest.columns.selection import SAMPLED_ROWS, Selection, Table, is_header, is_unnamed
from kg_dist.ingest.formats.descriptions import FROM_TABLE, as_descriptions, described_by_numbers, described_by_type
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally
from kg_dist.ingest.formats.statements import without_statements
from kg_dist.ingest.sources.files import Source
from kg_dist.store.graph import COLUMNS

_FLAG_VALUES_KEPT = 5
# Neo4j prints `(:Type {name: x})` and `[:RELATION {since: 2001}]`.
_PRINTED_NAME = r"""^\s*\(\w*:.*[{,]\s*(?:name|title): *(?:"(.*?)"|([^,}]*))[,}].*$|^\s*\[\w*:(\w+).*\]$"""
_PRINTED_TYPE = r"^\s*\(\w*:(\w+).*\)$"


def options_for_entities(options: InputOptions, **own: Any) -> InputOptions:
    """The options that describe the layout of the triples do not apply to a table of entities."""
    shared = {"encoding", "trim", "bad_rows", "quoting", "typed_ids", "types", "type_separator"}
    return InputOptions(**options.model_dump(include=shared)).model_copy(
        update={"columns": options.entity_columns, **own}
    )


class Reader(ABC):
    """Reads one source. Making one looks at the source's start only; each piece can then be read in any process."""

    has_columns = True
    has_header_among_rows = True
    """Whether columns that have no names may get them from the first row, as lists read from a CSV file do."""
    delimiter = ""
    table: Table | None = None
    """Its start, until that has been checked."""
    nodes: "Reader | None" = None
    """For a document's own table of entities."""
    conventions = extra.Conventions()
    statements: pl.Series | None = None
    stated: pl.DataFrame | None = None
    """What `find_statements` gave, once a first reading has found some."""

    def __init__(self, source: Source, options: InputOptions, roles: Roles = TRIPLES) -> None:
        self.source, self.options, self.roles = source, options, roles
        self.selection = Selection(tuple(range(len(roles.names))))
        self.header: Sequence[str] | None = None
        self.header_is_row = False
        for key in () if self.has_columns else (*options.extra_columns, "relation", "typed_ids", "types"):
            if getattr(options, key) not in (None, False) or key in options.extra_columns:
                raise UserError(f"{source.name} has no columns to choose from. Drop input.{key}, or give a table.")

    def pieces(self) -> list[Piece]:
        return [WHOLE]

    def read(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        """Frames of the labels as text, then `minus`, and `weight` and `time` if the options name them.

        `minus` is set where the truth column says no, or without one, where the fourth column holds -1.
        A frame is empty only if it is there to let the caller take `tally.descriptions`.
        """
        stated = [self.stated] if self.stated is not None and piece.start == 0 else []
        for rows in itertools.chain(stated, (self._finished(rows, tally) for rows in self._rows(piece, tally))):
            if self.statements is not None:
                rows = without_statements(rows, self.statements, tally)
            if len(rows) and not tally.first_triple:
                tally.first_triple = rows.row(0)[:3]
            if len(rows) or tally.descriptions:
                yield rows

    def sample(self, size: int) -> pl.DataFrame:
        """At most so many of a table's first rows, with all their columns as text."""
        raise NotImplementedError

    @property
    def fourth(self) -> int | None:
        return marking_column(self.header or (), self.selection) if self.roles == TRIPLES else None

    @property
    def parts(self) -> dict[str, int | None]:
        """The position of the column that plays each part: the roles, the extra columns, and the ends' types."""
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

    def _select(self, header: Sequence[str] | None) -> None:
        cells = pl.all().str.strip_chars()
        rows = self.sample(SAMPLED_ROWS).select(pl.when(cells != "").then(cells))
        rows = rows.filter(pl.any_horizontal(pl.all().is_not_null())) if rows.width else rows
        if self.has_header_among_rows and is_unnamed(header) and len(rows):
            self.header_is_row = is_header(rows, self.options, self.roles)
        self.header = [name or "" for name in rows.row(0)] if self.header_is_row else header
        self.table = Table(self.source, self.options, self.roles, self.header, rows[int(self.header_is_row) :])
        self.selection = self.table.select()

    @property
    def _repeats_header(self) -> pl.Expr:
        """Files that were joined do."""
        if not self.header or (self.has_header_among_rows and not self.header_is_row):
            return pl.lit(False)
        named = [(name, at) for name, at in self.parts.items() if at is not None and at < len(self.header)]
        return pl.all_horizontal(
            pl.col(name).is_in([self.header[at], self.header[at].strip()]) for name, at in named
        ).fill_null(False)

    @property
    def _wanted(self) -> dict[str, int | None]:
        """The position of each column to read."""
        ids = {} if self.selection.statement_ids is None else {"id": self.selection.statement_ids}
        return self.parts | {name: at for at, name in self._flags.items()} | ids | self.selection.details

    @property
    def _flags(self) -> dict[int, str]:
        """The ignored columns whose values are noted, by position."""
        flags = {position: f"column {position}" for position in self.selection.flags}
        return flags if self.fourth is None else flags | {self.fourth: "fourth"}

    @property
    def _required(self) -> list[str]:
        types = [name for name in self._wanted if name.endswith("'s type") and self.options.typed_ids]
        return [*self.roles.names[: self.roles.required], *types]

    def _checked(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """Adds each extra column's value, and `whole`: whether a row has all that it needs."""
        filled = (pl.col(self._required).str.strip_chars().str.len_bytes() > 0).fill_null(False)
        is_whole, present = (
            pl.sum_horizontal(filled) >= len(self._required) - self.roles.gaps,
            self.selection.extra_columns,
        )
        texts, values = {name: rows[name].str.strip_chars() for name in present}, {}
        if "truth" in present:
            values["truth"] = extra.truths(texts["truth"], extra.is_negation(self.column_name(present["truth"])))
        if "time" in present:
            values["time"] = extra.times(texts["time"], self.options.time_format, self.conventions, tally.spellings)
        if "weight" in present:
            values |= self._weights(rows, texts["weight"], tally)
        rows = rows.with_columns(value.alias(f"{name} value") for name, value in values.items())
        return rows.with_columns(whole=pl.all_horizontal(is_whole, *(each.is_not_null() for each in values.values())))

    def _weights(self, rows: pl.DataFrame, texts: pl.Series, tally: Tally) -> dict[str, pl.Series]:
        """With the truth, if that is their sign."""
        signed, columns = (
            extra.weights(texts, self.options.decimal, self.conventions, tally.spellings),
            self.selection.extra_columns,
        )
        relations = (
            rows["relation"].str.strip_chars() if "relation" in rows.columns else texts.clear(len(rows)).fill_null("")
        )
        is_absent = texts.fill_null("") == ""
        tally.weighted.update(relations.filter(signed.is_not_null()).unique().drop_nulls())
        tally.unweighted.update(relations.filter(is_absent).unique().drop_nulls())
        signed = signed.zip_with(~is_absent | relations.is_in(list(self.conventions.weighted)), pl.Series([1.0]))
        if columns.get("truth") == columns["weight"]:
            return {"weight": signed.abs(), "truth": signed >= 0}
        if (signed < 0).any() and "truth" not in columns and self.options.bad_rows == "refuse":
            cause = f"{self.source.name}: the weight {texts.filter(signed < 0)[0]!r} is negative"
            fix = {"truth": self.column_name(columns["weight"])}
            raise Misreading(cause, fix, "A negative row is then a false one, and its weight is its size")
        return {"weight": pl.select(pl.when(signed >= 0).then(signed)).to_series()}

    def _whole_rows(self, rows: pl.DataFrame, piece: Piece, tally: Tally) -> pl.DataFrame:
        """rows: from `_checked`."""
        rows = rows.filter(~self._repeats_header)
        self._leave_out(rows.filter(~pl.col("whole")), len(rows), piece, tally)
        return rows.filter("whole")

    def _leave_out(self, bad: pl.DataFrame, among: int, piece: Piece, tally: Tally) -> None:
        if len(bad) and self.options.bad_rows == "refuse":
            fault = self._fault(bad.row(0, named=True), piece)
            if len(bad) > max(1, among / 3 + 1):
                raise UserError(f"{fault}. Many rows are faulty, so check its format and its columns.")
            raise UserError(f"{fault}. Mend the row, or leave such rows out with input.bad_rows=skip.")
        tally.left_out["skipped"] += len(bad)

    def _fault(self, row: dict[str, Any], piece: Piece) -> str:
        """A bad row's place, and what is wrong with it."""
        return f"{self.source.name}, row {row['row']}: {self._missing(row)}"

    def _missing(self, row: dict[str, Any]) -> str:
        """What a row that is not whole lacks."""
        if name := next((name for name in self._required if not (row[name] or "").strip()), None):
            return f"the {name} is missing"
        name = next(name for name in ("weight", "time", "truth") if row.get(f"{name} value", 0) is None)
        return extra.describe_fault(name, row[name], self.options.time_format)

    def _finished(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        for position, name in self._flags.items():
            if name in rows.columns and len(seen := tally.flag_values.setdefault(position, set())) < _FLAG_VALUES_KEPT:
                seen.update(rows[name].unique().head(_FLAG_VALUES_KEPT).fill_null("").str.strip_chars())
        printed = [rows[end].str.extract(_PRINTED_TYPE) for end in ("head", "tail") if self.options.unwrap]
        rows = rows.with_columns(self._labels())
        if "id" in rows.columns and self.statements is None:
            # A number may well be both a row's id and an entity.
            ids = rows.filter(pl.col("id") != pl.col("head"), pl.col("id").str.contains(r"\D"))["id"]
            tally.statement_hashes.append(ids.str.strip_chars().hash())
        rows = self._with_types(rows, printed if any(map(pl.Series.count, printed)) else [], tally)
        if self.selection.details:
            tally.descriptions += self._details(rows)
        return rows.select(*(COLUMNS if self.roles.are_triples else self.roles.names), **self._extra_columns(rows))

    def _details(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Of a table of entities."""
        if "description" in rows.columns:
            yield as_descriptions(rows.select("label", pl.col("description").str.strip_chars()), FROM_TABLE)
        if "attribute" in rows.columns:
            yield described_by_numbers(rows.select("label", "attribute", text="value"))
        if numbered := [name for name in rows.columns if name.startswith("number ")]:
            cells = rows.select("label", *numbered).unpivot(index="label", variable_name="attribute", value_name="text")
            yield described_by_numbers(cells.with_columns(pl.col("attribute").str.strip_prefix("number ")))

    def _labels(self) -> list[pl.Expr]:
        labels = {name: pl.col(name) for name in self.roles.names}
        if self.options.unwrap:
            for wrapping in (_PRINTED_NAME, r"""(?s)^\s*(?:'(.+)'|"(.+)"|<(.+)>)\s*$"""):
                labels = {name: label.str.replace(wrapping, "${1}${2}${3}") for name, label in labels.items()}
        if self.options.trim:
            labels = {name: label.str.strip_chars() for name, label in labels.items()}
        if self.options.relation:
            labels["relation"] = pl.lit(self.options.relation)
        return [label.alias(name) for name, label in labels.items()]

    def _with_types(self, rows: pl.DataFrame, printed: list[pl.Series], tally: Tally) -> pl.DataFrame:
        """Types become part of the labels under `input.typed_ids` and `input.types`, and describe them otherwise."""
        types = {
            end: pl.lit(kind) if isinstance(kind, str) else pl.col(f"{end}'s type").str.strip_chars()
            for end, kind in self.selection.end_types.items()
        } or dict(zip(("head", "tail"), map(pl.lit, printed), strict=False))
        separator, is_typed = self.options.type_separator or "::", self.options.typed_ids or self.options.types
        if is_typed and self.roles == ENTITIES:
            name = self.header[self.selection.positions[0] or 0] if self.header else ""
            named = (kind for kind in self.options.types or () if kind.lower() == thing_named(name))
            space = id_space(name) or next(named, None)
            label, prefix = pl.col("label"), (pl.lit(space) if space else pl.col("type").str.strip_chars()) + separator
            return rows.with_columns(
                label=pl.when(~label.str.starts_with(prefix)).then(prefix + label).otherwise(label)
            )
        if is_typed:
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
        absent = {"weight": (1, pl.Float32), "time": (None, pl.Float64)}
        return {"minus": minus} | {
            name: (pl.col(f"{name} value") if name in present else pl.lit(value)).cast(kind)
            for name, (value, kind) in absent.items()
            if name in self.options.extra_columns
        }
