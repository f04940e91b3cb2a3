"""Which column of a table plays which part: from the options, then the header, and as a last resort their order."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns.names import (
    EDGES,
    TRIPLES,
    Positions,
    Roles,
    find_name,
    header_doubts,
    position_of,
    quoted,
    relation_columns,
    type_of_end,
)
from kg_dist.ingest.columns.extra import NO, YES, is_negation
from kg_dist.ingest.columns.checks import refuse_unlikely_guess
from kg_dist.ingest.sources.files import Source
from kg_dist.ingest.columns.signs import are_a_period, are_truth_values

SAMPLED_ROWS = 200
# What libraries call a column that has no name.
_NUMBERED = re.compile(r"(column_?|_c|f)?\d+")
# Gephi's and Neo4j's exports have these under `type`, and the relation under `label`.
_KINDS_OF_ROW = {"directed", "undirected", "mixed", "node", "relationship"}

Sampler = Callable[[int], pl.DataFrame]
"""Gives at most so many of a table's first rows, with all their columns as text."""


@dataclass
class Selection:
    positions: Positions
    extra_columns: dict[str, int] = field(default_factory=dict)
    """Those of `truth`, `weight` and `time` that the table has."""
    end_types: dict[str, int | str] = field(default_factory=dict)
    """For `head` and `tail`, or for neither: the position of its type, or the type that all have."""
    flags: list[int] = field(default_factory=list)
    """Ignored columns that begin with nothing but truth values."""
    width: int = 0
    is_guessed: bool = False
    """Whether nothing but their order says what the columns are."""
    doubts: list[str] = field(default_factory=list)

    @property
    def used(self) -> set[int]:
        parts = (*self.positions, *self.extra_columns.values(), *self.end_types.values())
        return {position for position in parts if isinstance(position, int)}


def is_unnamed(header: Sequence[str] | None) -> bool:
    return not header or all(map(_NUMBERED.fullmatch, header))


def is_header(row: Sequence[str], options: InputOptions, roles: Roles) -> bool:
    """row: the first of an array. Single letters may well be a small example's labels."""
    if options.header is not None:
        return options.header
    chosen = [name for name in (*(options.columns or ()), *options.extra_columns.values()) if isinstance(name, str)]
    is_recognised = roles.recognise(row) or (roles == TRIPLES and EDGES.recognise(row))
    return any(find_name(name, row) is not None for name in chosen if name) or bool(
        is_recognised and min(map(len, row)) > 1
    )


def select_columns(
    source: Source, options: InputOptions, roles: Roles, header: Sequence[str] | None, sampler: Sampler
) -> Selection:
    return _Selector(source, options, roles, header, cache(sampler)).select()


@dataclass
class _Selector:
    source: Source
    options: InputOptions
    roles: Roles
    header: Sequence[str] | None
    sampler: Sampler

    def select(self) -> Selection:
        roles, header = self.roles, self.header
        names = list(header) if header else [str(position) for position in range(self.sampler(SAMPLED_ROWS).width)]
        found = Selection(tuple(range(len(roles.names))), width=len(names))
        if not names:
            return found
        found.extra_columns = self._extra_columns(names)
        free = ["" if position in found.extra_columns.values() else name for position, name in enumerate(names)]
        if self.options.columns:
            found.positions = roles.choose(self.source.name, self.options.columns, names)
        elif header and (recognised := roles.recognise(free)) and not self._are_a_period(names, recognised):
            found.positions = recognised
            if roles.are_triples:
                self._check_relation(found, free)
        else:
            self._guess(found, names)
        if len(found.used) < len(found.extra_columns) + len(set(found.positions) - {None}):
            keys = ", ".join(f"input.{name}" for name in found.extra_columns)
            raise UserError(f"{self.source.name}: one column has two parts. Check {keys} and input.columns.")
        if roles.are_triples:
            found.end_types = self._end_types(found)
            if ignored := set(range(len(names))) - found.used:
                found.flags = [
                    at for at in sorted(ignored) if self._holds_only(at, {*YES, *NO}, or_nothing=is_negation(names[at]))
                ]
        return found

    def _are_a_period(self, names: Sequence[str], positions: Positions) -> bool:
        return self.roles.are_triples and len(names) > 3 and are_a_period(self.sampler(SAMPLED_ROWS), names, positions)

    def _extra_columns(self, names: Sequence[str]) -> dict[str, int]:
        """In a given split, only what training needs must be in every file."""
        positions = {}
        for extra_column, column in self.options.extra_columns.items():
            is_absent = column >= len(names) if isinstance(column, int) else find_name(column, names) is None
            is_needed = self.source.true and self.source.given_split == "train" and extra_column != "truth"
            if not is_absent or is_needed or self.source.given_split is None:
                positions[extra_column] = position_of(self.source.name, f"input.{extra_column}", column, names)
        return positions

    def _check_relation(self, found: Selection, names: list[str]) -> None:
        """names: a header that was recognised."""
        kind = find_name("kind", names)
        others = (at for at in (*relation_columns(names), kind) if at is not None and at not in found.positions)
        telling = (at for at in others if not self._holds_only(at, _KINDS_OF_ROW, or_nothing=True))
        if self.roles == EDGES:
            if (rival := next(telling, None)) is not None:
                found.doubts.append(f"ignored {names[rival]!r}. If it holds the relation, drop input.relation.")
            return
        head, relation, tail = found.positions
        if find_name("label", names) == relation and are_truth_values(self._values(relation or 0)):
            found.doubts.append(
                "its relations are truth values. If they are meant so, give input.relation=NAME input.truth=label."
            )
        if find_name("type", names) != relation or not self._holds_only(relation or 0, _KINDS_OF_ROW):
            found.doubts += header_doubts(names, found.positions)
        elif (rival := next(telling, None)) is not None:
            found.positions = head, rival, tail
        else:
            found.doubts.append("its column of types names no relation. Name one with input.relation=NAME.")

    def _guess(self, found: Selection, names: list[str]) -> None:
        roles, name = self.roles, self.source.name
        free = [position for position in range(len(names)) if position not in found.extra_columns.values()]
        is_named = not is_unnamed(self.header)
        if roles.are_triples:
            may_be_header = not self.header and self.options.header is None
            refuse_unlikely_guess(name, roles, names, free, is_named, may_be_header, self.sampler)
            found.positions = tuple(free[: len(roles.names)])
        elif self.header and len(names) < roles.fewest_fields:
            raise UserError(f"{name} has only the columns {quoted(names)}. It needs {_listed(roles)}.")
        found.is_guessed = True
        if is_named and not self.options.header:
            taken = [names[position] for position in free[: len(roles.names)]]
            found.doubts.append(f"took {quoted(taken)} for {_listed(roles)}. Choose otherwise with {roles.option}.")

    def _end_types(self, found: Selection) -> dict[str, int | str]:
        ends = {"head": found.positions[0] or 0, "tail": found.positions[-1] or 0}
        types = {end: type_of_end(self.header, position) for end, position in ends.items()} if self.header else {}
        usable = {end: kind for end, kind in types.items() if kind is not None and kind not in found.used}
        if len(usable) < 2 and self.options.typed_ids:
            raise UserError(
                f"{self.source.name} gives no types for input.typed_ids. Name each end's type column after it, "
                f"as source_type for source_id{', and set input.header=true' * (not self.header)}. Or drop the option."
            )
        return usable if len(usable) == 2 else {}

    def _holds_only(self, position: int, words: set[str], or_nothing: bool = False) -> bool:
        values = self._values(position)
        return values <= words and (bool(values) or or_nothing)

    def _values(self, position: int) -> set[str]:
        return set(self.sampler(SAMPLED_ROWS).to_series(position).drop_nulls().str.to_lowercase())


def _listed(roles: Roles) -> str:
    return f"{', '.join(roles.names[:-1])} and {roles.names[-1]}"
