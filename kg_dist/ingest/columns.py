"""Which columns hold head, relation and tail."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kg_dist.config import InputOptions
from kg_dist.errors import UserError, nearest

_FAMILIES = (
    ("head", "relation", "tail"),
    ("subject", "predicate", "object"),
    ("node1", "label", "node2"),
    ("startid", "type", "endid"),
    ("h", "r", "t"),
    ("s", "p", "o"),
)
_USUAL_WORDS = (
    ("head", "subject", "node1", "source", "src", "from", "start", "subj", "entity1", "e1"),
    ("relation", "predicate", "relationship", "rel", "pred", "metaedge", "edge", "interaction", "property", "type",
     "label"),
    ("tail", "object", "node2", "target", "dst", "dest", "destination", "to", "end", "obj", "entity2", "e2"),
)  # fmt: skip
_ENDINGS = ("", "id", "entity", "node", "type", "name", "label")


class Layout(NamedTuple):
    positions: tuple[int, ...]
    """Of head, relation and tail."""
    has_header: bool


def find_layout(file: Path, first_row: Sequence[str], options: InputOptions) -> Layout:
    """first_row: the fields of the first line that has enough of them."""
    recognised = _recognise(first_row)
    if options.columns is None:
        if options.header is False or (recognised is None and not options.header):
            return Layout((0, 1, 2), has_header=False)
        return Layout(recognised or (0, 1, 2), has_header=True)
    by_name = any(isinstance(column, str) for column in options.columns)
    positions = tuple(_position(file, column, first_row) for column in options.columns)
    return Layout(positions, by_name or recognised is not None if options.header is None else options.header)


def _recognise(row: Sequence[str]) -> tuple[int, ...] | None:
    # Neo4j writes `:START_ID(Person)`; others write `Head`, `"head"`, `?head` or `# head`.
    names = ["".join(filter(str.isalnum, field.partition("(")[0].casefold())) for field in row]
    for family in _FAMILIES:
        if set(family) <= set(names):
            return tuple(names.index(name) for name in family)
    positions = []
    for words in _USUAL_WORDS:
        spellings = [word + ending for ending in _ENDINGS for word in words if word + ending in names]
        if not spellings:
            return None
        positions.append(names.index(spellings[0]))
    return tuple(positions)


def _position(file: Path, column: int | str, row: Sequence[str]) -> int:
    if isinstance(column, int):
        if column >= len(row):
            raise UserError(f"{file} has {len(row)} columns, so input.columns takes positions 0 to {len(row) - 1}.")
        return column
    names = [field.strip().casefold() for field in row]
    if column.casefold() not in names:
        raise UserError(
            f"{file} has no column {column!r} for input.columns. Did you mean {nearest(column, row)[0]!r}? "
            "If the header is further down, set input.skip_rows."
        )
    return names.index(column.casefold())
