"""The ways in which a table's columns are misread. Each is refused, with the options that would read it rightly."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from kg_dist.config.parsing import spell
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns import signs
from kg_dist.ingest.columns.extra import is_negation, numbers, speaks_of_truth
from kg_dist.ingest.columns.names import (
    EDGES,
    ENTITIES,
    TRIPLES,
    are_id_names,
    is_family,
    name_one_kind,
    quoted,
    relation_columns,
    thing_named,
)
from kg_dist.ingest.columns.selection import Selection, Table, is_unnamed

NAME = "NAME"
"""Stands for the relation's name, which only the user knows."""
_OTHER_FLAGS = {"key", "directed", "is_directional"}
"""Columns of networkx and STRING that hold truth values, and mean something else."""


class _Checked:
    """Each check raises a `Misreading`, or passes."""

    def __init__(self, table: Table, selection: Selection) -> None:
        self.table, self.selection, self.options = table, selection, table.options
        self.free, self.wanted = table.free(selection), len(table.roles.names)
        self.taken = [at for at in selection.positions if at is not None and at < table.rows.width]
        self.is_named = not is_unnamed(table.header)
        self.named_ends = table.named_ends(self.free) if self.is_named else []
        known = table.source.known
        is_known = known is not None and table.roles == TRIPLES and len(self.taken) == 3
        self.are_known = table[self.taken[1]].is_in(known.implode()) if known is not None and is_known else None

    def wrapped_rows(self) -> None:
        head, tail = self.table[0], self.table[max(self.free)]
        is_open = head.str.contains(r"""^(\d+[.)] |[-*] )?(\([^)]*|\[[^\]]*|\{[^}]*|"[^"]*|'.*')$|^\(\w*:.*\)$""")
        is_one_cell = len(self.free) == 1 and signs.fraction(head, r"\S[,;\t|]\s*\S") > 0.5
        is_wrapped = is_one_cell or 2 * (is_open & tail.str.contains(r"""[)\]}"'],?$""")).sum() > len(head)
        if is_wrapped and "unwrap" not in self.options.model_fields_set:
            self._refuse("its rows or labels stand in brackets or quotes", {"unwrap": True}, {"unwrap": False})

    def matrix(self) -> None:
        if signs.is_matrix(self.table.rows, self.table.header):
            self._refuse("it is an adjacency matrix, which names no relation", {"relation": NAME})

    def first_row(self) -> None:
        rows = self.table.rows.select(pl.nth(self.taken))
        if self.table.header or self.options.header is not None or len(rows) < 2 or not self.taken:
            return
        first, apart = [cell or "" for cell in self.table.rows.row(0)], signs.stand_apart(rows)
        is_odd = len(rows) >= signs.FEWEST_ROWS and apart[0] and apart.sum() <= 1 + len(rows) // 50
        if self.are_known is not None and self.are_known.any():
            is_odd = apart[0] and not self.are_known[0] and self.are_known.tail(-1).all()
        if is_odd or first == list(map(str, range(max(3, len(first))))):
            self._refuse(f"its first row, {quoted(first)}, looks like a header", {"header": True}, {"header": False})

    def too_few_columns(self) -> None:
        if len(self.free) < 2:
            cause = f"{self.table.source.name} has only one column to take a triple from"
            raise Misreading(cause, {}, "If it has more, set input.delimiter")

    def table_of_entities(self) -> None:
        found = ENTITIES.recognise(self.table.names) if self.is_named and not self.named_ends else None
        if found and found[1] is not None and not relation_columns(self.table.names, are_sure=True):
            cause = f"{self.table.source.name}: {self._listing}, and looks like a table of entities"
            raise Misreading(cause, {}, "Give it as input.entities=FILE, or name a triple's columns with input.columns")

    def row_ids(self) -> None:
        ids, *others = (self.table[at] for at in self.free[:5])
        is_so_named = self.is_named and self.table.names[self.free[0]].strip().lower() in ("id", "index", "row", "#")
        are_ids = signs.are_row_ids(ids, others, self.wanted) or (is_so_named and len(others) >= self.wanted)
        if are_ids and not self.named_ends:
            self._refuse(
                f"{self._listing}, and the first looks like row ids", self._likeliest(self.free[1:]), self._kept
            )

    def dates_as_relations(self) -> None:
        if self.wanted == len(self.taken) == 3 and signs.are_dates(self.table[self.taken[1]]):
            fix = self._likeliest(self.free) | {"time": self._called(self.taken[1])}
            self._refuse(f"{self._listing}, and the second holds dates, which are no relations", fix, self._kept)

    def no_relation(self) -> None:
        """A column of words between two named ends is taken for the relation."""
        if self.wanted == 3 and (self.named_ends or len(self.free) == 2):
            is_between = self.named_ends == self.free[::2] and len(self.free) == 3
            if not is_between or signs.is_numeric(self.table[self.free[1]]) or not self._may_be_relation(self.free[1]):
                self._refuse_as_edges(self.named_ends or self.free, "two ends, but no relation")

    def unknown_names(self) -> None:
        is_misplaced = self.wanted == 3 and self.table.named_relations(self.free)[:1] not in ([], self.free[1:2])
        if self.is_named and (len(self.free) > self.wanted or is_misplaced):
            fix = self._likeliest(self.free)
            if self.wanted == 3 or fix["columns"] != list(map(self._called, self.taken)):
                self._refuse(f"{self._listing}, and their names do not say which hold the triple", fix)

    def entities_as_relations(self) -> None:
        columns = [self.table[at] for at in self.taken]
        if len(columns) < 3 or len(self.table.rows) < signs.FEWEST_ROWS:
            return
        if signs.is_prose(columns[1]):
            self._refuse_as_edges(self.taken[::2], "two ends, and free text in place of a relation")
        if signs.fraction(columns[2], r"^\{") == 1:
            self._refuse_as_edges(self.taken[:2], "two ends and their attributes, but no relation")
        is_first = signs.is_first_a_relation(*columns)
        if is_first or signs.is_second_an_end(*columns):
            if not is_first and (signs.is_numeric(columns[2]) or signs.are_dates(columns[2])):
                self._refuse_as_edges(self.taken[:2], "two ends and a number or a date, but no relation")
            order = [self._called(self.taken[at]) for at in ((1, 0, 2) if is_first else (0, 2, 1))]
            self._refuse(f"{self._listing}, and the second holds entities", {"columns": order}, self._kept)

    def rival_relations(self) -> None:
        rivals = self.table.named_relations([at for at in self.free if at not in self.taken])
        if rivals and self.wanted == 2:
            cause = f"{self.table.source.name}: its column {self.table.names[rivals[0]]!r} may hold the relation"
            fix = {"columns": list(map(self._called, self.taken))}
            raise Misreading(cause, fix, "If it does, drop input.relation instead")
        if rivals and not is_family(self.table.names):
            taken, rival = self.table[self.taken[1]], self.table[rivals[0]]
            other = {"columns": list(map(self._called, (self.taken[0], rivals[0], self.taken[2])))}
            cause = f"{self._listing}, and more than one may hold the relation"
            if taken.null_count() > rival.null_count() or taken.n_unique() > max(3 * rival.n_unique(), len(taken) / 2):
                self._refuse(cause, other, self._kept)
            if self.taken[1] not in relation_columns(self.table.names, are_sure=True):
                self._refuse(cause, self._kept, other)

    def rival_ends(self) -> None:
        """A column such as `source` may say where a fact was found."""
        table, (head, tail) = self.table, self._ends
        if is_family(table.names) or signs.likeness(table[head], table[tail]) > 0.05:
            return
        for at in (at for at in self.free if at not in self.selection.used and not signs.is_numeric(table[at])):
            if head > tail and at < tail and table[at].n_unique() > max(2, table[head].n_unique()):
                fix = {"columns": list(map(self._called, (at, *self.taken[1:])))}
                self._refuse(f"{self._listing}, and more than one may hold the head", fix, self._kept)

    def ids_with_two_types(self) -> None:
        types = [self.table[at] if isinstance(at, int) else pl.lit(at) for at in self.selection.end_types.values()]
        ends = [pl.select(id=self.table[at], type=kind) for at, kind in zip(self._ends, types, strict=False)]
        if ends and len(twice := pl.concat(ends).drop_nulls().unique().filter(pl.col("id").is_duplicated())):
            raise ids_with_two_types(f"{self.table.source.name}: the id {twice['id'].sort()[0][:40]!r} has two types")

    def ends_that_share_ids(self) -> None:
        names = [self.table.names[at] for at in self._ends]
        things, (heads, tails) = list(map(thing_named, names)), (self.table[at] for at in self._ends)
        are_different = self.is_named and not name_one_kind(things) and not self.selection.end_types
        if are_different and signs.fraction(heads.filter(heads.is_in(tails.implode())), r"^\d+$") > 0.5:
            cause = f"{names[0]!r} and {names[1]!r} share ids, so that different things would become one entity"
            self._refuse(cause, {"types": things}, {"typed_ids": False})

    def ignored_truth(self) -> None:
        for at in set(self.selection.flags) - {marking_column(self.table.names, self.selection)}:
            refuse_truth_values(self.table.source.name, str(self._called(at)), set(self.table[at].drop_nulls()))

    @property
    def _ends(self) -> list[int]:
        return [self.taken[0], self.taken[-1]]

    @property
    def _kept(self) -> dict[str, Any]:
        return {"columns": list(map(self._called, self.taken))}

    @property
    def _listing(self) -> str:
        return (
            f"it has the columns {quoted(self.table.names, 20)}"
            if self.is_named
            else f"it has {len(self.free)} columns"
        )

    def _called(self, at: int) -> int | str:
        name = self.table.names[at].strip()
        return (
            name if self.is_named and re.fullmatch(r"[^\W\d][\w.]*", name) and self.table.names.count(name) == 1 else at
        )

    def _may_be_relation(self, at: int) -> bool:
        return self.table.may_be_relation(at) and not signs.are_measures(self.table[at])

    def _likeliest(self, among: Sequence[int]) -> dict[str, Any]:
        """The options that read the triple that those columns most probably hold."""
        table, names = self.table, [self.table.names[at] if self.is_named else "" for at in among]
        things, ids = list(map(thing_named, names)), [among[place] for place in are_id_names(names)]
        sides = [re.sub(r"^[xy][_.]|[_. ][abxy]$|[12]$", "?", name.lower()) for name in names]
        pairs = ([at for at, side in zip(among, sides, strict=True) if side == each] for each in sides if "?" in each)
        ends = self.named_ends or next((pair for pair in (*pairs, ids) if len(pair) == 2), [])
        sure = relation_columns(table.names, are_sure=True)[: len(among) - 2]
        ends = ends or signs.likeliest_ends(table.rows, [at for at in among if at not in sure])
        # The columns that are named after an end describe it.
        of_ends = {things[among.index(end)].partition("_")[0] for end in ends if end in among} - {""}
        others = [
            at
            for at, thing in zip(among, things, strict=True)
            if at not in ends and not thing.startswith(tuple(of_ends))
        ]
        unnamed = [at for at in others if not signs.is_numeric(table[at]) or (ends[0] < at < ends[1] == ends[0] + 2)]
        relations = table.named_relations(others) or list(filter(self._may_be_relation, unnamed))
        if self.wanted == 2 or not relations:
            return {"columns": list(map(self._called, ends))} | ({"relation": NAME} if self.wanted == 3 else {})
        return {"columns": list(map(self._called, (ends[0], relations[0], ends[1])))}

    def _refuse_as_edges(self, ends: Sequence[int], finding: str) -> None:
        fix: dict[str, Any] = {"relation": NAME}
        if (not self.named_ends and ends != self.free[:2]) or self.table.named_relations(self.free):
            fix["columns"] = list(map(self._called, ends))
        for at in (at for at in self.free if self.table.names[at].lower() == "weight" and self.options.weight is None):
            fix |= {"weight": self._called(at)} if (numbers(self.table[at]) > 0).fill_null(False).all() else {}
        others = [self._called(at) for at in self.free if at not in ends]
        columns = spell([self._called(ends[0]), others[0] if len(others) == 1 else "COLUMN", self._called(ends[1])])
        notes = [f"If another column holds the relation, give input.columns={columns} instead"] * bool(others)
        if not self.is_named and not self.options.types and all(signs.is_numeric(self.table[at]) for at in ends):
            notes.insert(0, "If the ends number different things, add their types, as input.types=[user,item]")
        raise Misreading(f"{self.table.source.name}: {self._listing}: {finding}", fix, ". ".join(notes))

    def _refuse(self, cause: str, fix: dict[str, Any], instead: dict[str, Any] | None = None) -> None:
        others = " ".join(f"input.{key}={spell(value)}" for key, value in (instead or {}).items())
        otherwise = f"If that is wrong, replace {' and '.join(f'input.{key}' for key in fix)} by {others}"
        raise Misreading(f"{self.table.source.name}: {cause}", fix, otherwise if instead else "")


def _always(checked: _Checked) -> bool:
    return True


def _if_guessed(checked: _Checked) -> bool:
    """A model that knows most of the relations vouches for the guess."""
    is_vouched = checked.are_known is not None and 2 * checked.are_known.sum() >= len(checked.are_known)
    return checked.selection.is_guessed and not is_vouched


def _if_recognised(checked: _Checked) -> bool:
    return not checked.selection.is_guessed and not checked.options.columns


def _if_ids_are_open(checked: _Checked) -> bool:
    return checked.options.typed_ids is None and not checked.options.types and len(checked.taken) == checked.wanted


def _if_truth_is_open(checked: _Checked) -> bool:
    return checked.options.marks and checked.options.truth is None


CHECKS: tuple[tuple[Callable[[_Checked], None], Callable[[_Checked], bool]], ...] = (
    (_Checked.wrapped_rows, _always),  # ('a', 'r', 'b')
    (_Checked.too_few_columns, _if_guessed),
    (_Checked.matrix, _if_guessed),
    (_Checked.first_row, _always),  # Vogel,Verhalten,Gegenüber
    (_Checked.table_of_entities, _if_guessed),  # id,name,type
    (_Checked.row_ids, _if_guessed),  # 17,a,r,b
    (_Checked.dates_as_relations, _if_guessed),  # a,2014-08-03,b
    (_Checked.no_relation, _if_guessed),  # source,target,weight
    (_Checked.unknown_names, _if_guessed),  # x_id,x_name,y_id,y_name
    (_Checked.entities_as_relations, _if_guessed),  # a,b,r or a,b,0.5
    (_Checked.rival_relations, _if_recognised),  # source,target,type,label
    (_Checked.rival_ends, _if_recognised),  # drug,relation,target,source
    (_Checked.ids_with_two_types, _if_ids_are_open),  # 7,gene,r,7,disease
    (_Checked.ends_that_share_ids, _if_ids_are_open),  # userId,movieId
    (_Checked.ignored_truth, _if_truth_is_open),  # a,r,b,no
)
"""In their order, each with when it applies."""


def check_columns(table: Table, selection: Selection) -> None:
    if table.roles in (TRIPLES, EDGES) and len(table.rows) and (checked := _Checked(table, selection)).free:
        for check, applies in CHECKS:
            if applies(checked):
                check(checked)


def marking_column(names: Sequence[str], selection: Selection) -> int | None:
    """The fourth, which marks false triples if it holds only 1 and -1. It must have no other part or meaning."""
    at = min(set(range(4)) - set(selection.positions))
    name = names[at].strip() if at < len(names) and not is_unnamed(names) else str(at)
    is_free = len(selection.positions) == 3 and at not in selection.used and "truth" not in selection.extra_columns
    return at if is_free and speaks_of_truth(name) and not is_negation(name) else None


def refuse_truth_values(source: str, name: str, values: set[str]) -> None:
    """values: of a column that is ignored. One that says "false" may be empty otherwise."""
    if name not in _OTHER_FLAGS and signs.are_truth_values(values | ({"no"} if is_negation(name) else set())):
        cause = f"{source}: column {name} holds truth values, and may say that some rows are false"
        if speaks_of_truth(name):
            raise Misreading(cause, {"truth": name}, "If all rows are true, give input.marks=false instead")
        raise Misreading(
            cause, {"marks": False}, f"If its 0, -1 or no marks a false row, give input.truth={name} instead"
        )


def ids_with_two_types(cause: str) -> Misreading:
    return Misreading(
        cause, {"typed_ids": True}, "If an id is one entity whatever its type, give input.typed_ids=false"
    )
