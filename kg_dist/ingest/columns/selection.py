"""Which column of a table plays which part: from the options, then the header, and as a last resort their order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns import signs
from kg_dist.ingest.columns.extra import ACCEPTED, NO, REJECTED, YES, is_negation
from kg_dist.ingest.columns.names import (
    EDGES,
    ENTITIES,
    TRIPLES,
    Positions,
    Roles,
    are_id_names,
    attribute_columns,
    description_column,
    find_name,
    is_family,
    position_of,
    relation_columns,
    type_of_end,
)
from kg_dist.ingest.sources.files import Source

SAMPLED_ROWS = 50_000
# What libraries call a column that has no name.
_NUMBERED = re.compile(r"(column_?|_c|f|V)?\d+|(Unnamed: 0)?")
# Gephi's and Neo4j's exports have these under `type`, and the relation under `label`.
_KINDS_OF_ROW = {"directed", "undirected", "mixed", "node", "relationship", "edge"}


@dataclass
class Selection:
    positions: Positions
    extra_columns: dict[str, int] = field(default_factory=dict)
    """Those of `truth`, `weight` and `time` that the table has."""
    end_types: dict[str, int | str] = field(default_factory=dict)
    """For `head` and `tail`, or for neither: the position of its type, or the type that all have."""
    flags: list[int] = field(default_factory=list)
    """Ignored columns that begin with nothing but truth values."""
    statement_ids: int | None = None
    """KGTK's column of ids, by which one row speaks of another."""
    details: dict[str, int] = field(default_factory=dict)
    """Of a table of entities: `description`, `attribute` and `value`, and `number NAME` for each column of numbers."""
    width: int = 0
    is_guessed: bool = False
    """Whether nothing but their order says what the columns are."""

    @property
    def used(self) -> set[int]:
        parts = (*self.positions, *self.extra_columns.values(), *self.end_types.values())
        return {position for position in parts if isinstance(position, int)}


def is_unnamed(header: Sequence[str] | None) -> bool:
    return not header or all(map(_NUMBERED.fullmatch, header))


def is_header(rows: pl.DataFrame, options: InputOptions, roles: Roles) -> bool:
    """Of an array's first row. Single letters may well be a small example's labels."""
    if options.header is not None:
        return options.header
    row = [cell or "" for cell in rows.row(0)]
    chosen = [name for name in (*(options.columns or ()), *options.extra_columns.values()) if isinstance(name, str)]
    if any(find_name(name, row) is not None for name in chosen if name):
        return True
    return max(map(len, row)) > 1 and bool(roles.recognise(row) or signs.starts_with_header(rows))


@dataclass
class Table:
    """The start of a source, from which its columns are chosen."""

    source: Source
    options: InputOptions
    roles: Roles
    header: Sequence[str] | None
    rows: pl.DataFrame
    """The first below the header, as trimmed text."""

    @property
    def names(self) -> list[str]:
        return list(self.header) if self.header else [str(position) for position in range(self.rows.width)]

    def __getitem__(self, position: int) -> pl.Series:
        return self.rows.to_series(position)

    def select(self) -> Selection:
        roles, names = self.roles, self.names
        found = Selection(tuple(range(len(roles.names))), self._extra_columns(), width=len(names))
        if not names:
            return found
        if self.options.columns:
            found.positions = roles.choose(self.source.name, self.options.columns, names)
        elif recognised := self._recognised(self.free(found)):
            found.positions = recognised
        else:
            free = self.free(found)
            found.positions = (*free, *range(len(names), len(names) + 3))[: len(roles.names)]
            found.is_guessed = True
        if roles == ENTITIES and not self.options.columns and self.source.known is not None:
            self._match_labels(found, self.source.known)
        if roles == ENTITIES and found.is_guessed and self.header and len(names) > 3:
            found.positions = *found.positions[:2], None  # Nothing says which of the others is a type.
        # One column may give the truth by its sign, and the weight by its size.
        is_signed = found.extra_columns.get("truth", -1) == found.extra_columns.get("weight")
        if len(found.used) < len(found.extra_columns) - is_signed + len(set(found.positions) - {None}):
            keys = ", ".join(f"input.{name}" for name in found.extra_columns)
            raise UserError(f"{self.source.name}: one column has two parts. Check {keys} and input.columns.")
        if roles.are_triples:
            self._add_what_describes_rows(found)
        elif roles == ENTITIES and not is_unnamed(self.header):
            self._add_details(found)
        return found

    def free(self, found: Selection) -> list[int]:
        """The columns that may hold labels: none that is empty or arrows, has another part, or numbers the rows."""
        free = [at for at in range(len(self.names)) if at not in found.extra_columns.values()]
        filled = [at for at in free if self[at].count() or (self.header and self.header[at])]
        filled = [at for at in filled if signs.fraction(self[at].head(200), r"^<?[-=]+>$") < 1]
        is_index = self.header and self.header[0] in ("", "Unnamed: 0") and signs.is_numeric(self[0])
        filled = filled[bool(is_index) :]
        return filled if self.roles.are_triples and filled else free[bool(is_index) :]

    def named_ends(self, free: Sequence[int]) -> list[int]:
        ends = [end or 0 for end in EDGES.recognise(self._only(free)) or ()]
        return [] if not ends or signs.are_a_period(self.rows, self.names, ends) else ends

    def named_relations(self, free: Sequence[int]) -> list[int]:
        """The columns that are named like a relation's and may hold one, the likeliest first."""
        return [at for at in relation_columns(self._only(free)) if self.may_be_relation(at)]

    def may_be_relation(self, at: int) -> bool:
        column, values = self[at], self._values(at)
        is_sure = at in relation_columns(self.names, are_sure=True) and at not in are_id_names(self.names)
        are_ids = not is_sure and len(values) > max(signs.FEWEST_ROWS, 0.8 * len(column))
        are_ids &= len(self.names) > 3 or signs.fraction(column, r"\d") > 0.9
        is_truth = self.names[at].strip().lower() == "label" and signs.are_truth_values(values)
        is_other = are_ids or is_truth or signs.are_dates(column) or signs.is_prose(column)
        return not len(column) or not (is_other or values <= _KINDS_OF_ROW)

    def _recognised(self, free: list[int]) -> Positions | None:
        positions = self.roles.recognise(self._only(free)) if self.header else None
        if not positions or not self.roles.are_triples:
            return positions
        head, tail = positions[0] or 0, positions[-1] or 0
        if signs.are_a_period(self.rows, self.names, [head, tail]):
            return None
        if self.roles != TRIPLES or (is_family(self._only(free)) and self.may_be_relation(positions[1] or 0)):
            return positions
        return next(((head, relation, tail) for relation in self.named_relations(free)), None)

    def _match_labels(self, found: Selection, labels: pl.Series) -> None:
        """Of a table of entities, the column that holds the graph's labels. In GraphRAG's that is `title`, not `id`."""
        distinct = [at for at in range(self.rows.width) if self[at].n_unique() > 0.9 * len(self.rows)]
        label, name, kind = found.positions
        matched = {at: signs.overlap(labels, self[at]) for at in (label or 0, *distinct)}
        best = max(matched, key=matched.__getitem__)
        # A large table's start may match by chance.
        if matched[best] > 1.5 * matched[label or 0] and (
            len(self.rows) < SAMPLED_ROWS // 10 or not matched[label or 0]
        ):
            takes_its_place = name is None or (found.is_guessed and name == best)
            found.positions = best, label if takes_its_place else name, None if kind == best else kind

    def _extra_columns(self) -> dict[str, int]:
        """In a given split, only what training needs must be in every file."""
        positions, names = {}, self.names
        for extra_column, column in self.options.extra_columns.items() if names else ():
            is_absent = column >= len(names) if isinstance(column, int) else find_name(column, names) is None
            is_needed = self.source.true and self.source.given_split == "train" and extra_column != "truth"
            if not is_absent or is_needed or self.source.given_split is None:
                positions[extra_column] = position_of(self.source.name, f"input.{extra_column}", column, names)
        return positions

    def _add_what_describes_rows(self, found: Selection) -> None:
        found.end_types, names = self._end_types(found), self.names
        ignored = sorted(set(range(len(names))) - found.used)
        found.flags = [
            at
            for at in ignored
            if (values := self._values(at)) <= {*YES, *NO, *ACCEPTED, *REJECTED}
            and (values or is_negation(names[at].strip()))
        ]
        negated = find_name("negated", self._only(found.flags))
        if negated is not None and self.options.marks and self.options.truth is None:
            found.extra_columns["truth"] = negated
            found.flags.remove(negated)
        if find_name("node1", names) == found.positions[0]:
            found.statement_ids = find_name("id", self._only(ignored))

    def _add_details(self, found: Selection) -> None:
        if found.is_guessed:  # A column of numbers is neither a name nor a type.
            label, *others = found.positions
            found.positions = (
                label,
                *(
                    at if at is not None and at < self.rows.width and not signs.is_numeric(self[at]) else None
                    for at in others
                ),
            )
        names = self._only([at for at in range(len(self.names)) if at not in found.positions])
        if (description := description_column(names)) is not None:
            found.details["description"] = description
        if long_form := attribute_columns(names):
            found.details |= dict(zip(("attribute", "value"), long_form, strict=True))
            return
        for at in (at for at, name in enumerate(names) if name not in ("", "_") and at not in are_id_names(names)):
            # Such a column may have gaps, which are spelt as `NA` and the like.
            if signs.fraction(self[at], signs.NUMBER_OR_DATE) > 0.5 and not signs.counts_upwards(self[at]):
                found.details[f"number {names[at].strip()}"] = at

    def _end_types(self, found: Selection) -> dict[str, int | str]:
        ends = {"head": found.positions[0] or 0, "tail": found.positions[-1] or 0}
        if self.options.types:
            return dict(zip(ends, self.options.types, strict=True))
        types = {end: type_of_end(self.names, at) for end, at in ends.items() if at < len(self.header or ())}
        usable = {end: kind for end, kind in types.items() if kind is not None and kind not in found.used}
        if len(usable) < 2 and self.options.typed_ids:
            raise UserError(
                f"{self.source.name} gives no types for input.typed_ids. Name each end's type column after it, "
                "as source_type for source_id. If each end has one type, give input.types=[A,B] instead."
            )
        return usable if len(usable) == 2 else {}

    def _only(self, positions: Sequence[int]) -> list[str]:
        kept = set(positions)
        return [name if at in kept else "" for at, name in enumerate(self.names)]

    def _values(self, position: int) -> set[str]:
        return set(self[position].drop_nulls().unique().str.to_lowercase())
