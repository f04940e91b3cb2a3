"""A question of several facts: triples whose ends may be variables, which they share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kg_dist.core.errors import UserError
from kg_dist.inference.answers.predictions import require_trained
from kg_dist.inference.loaded import LoadedModel

MOST_PATTERNS, MOST_VARIABLES = 6, 4
OWN_COLUMNS = ("probability", "known", "predicted")
_EXAMPLE = "?x occupation writer"

End = int | str
"""An entity's id, or a variable's name."""


class Pattern(NamedTuple):
    head: End
    relation: int
    tail: End

    @property
    def variables(self) -> list[str]:
        return [end for end in (self.head, self.tail) if isinstance(end, str)]


def variables_of(patterns: Sequence[Pattern]) -> list[str]:
    """In the order written."""
    return list(dict.fromkeys(name for pattern in patterns for name in pattern.variables))


def answer_first(patterns: Sequence[Pattern], answer: str | None) -> list[str]:
    """The variables. answer: the one that is asked for, if that is not the first."""
    names = variables_of(patterns)
    if (asked := names[0] if answer is None else str(answer).removeprefix("?")) not in names:
        raise UserError(f"The patterns have no variable {answer!r}. Ask for one of ?{', ?'.join(names)}.")
    return [asked, *(name for name in names if name != asked)]


def parse_patterns(model: LoadedModel, given: Iterable[Sequence[str]]) -> list[Pattern]:
    """Refuses all but a small tree that names an entity."""
    rows = list(given)
    if not rows or not all(
        isinstance(row, list | tuple) and len(row) == 3 and all(isinstance(part, str) for part in row) for row in rows
    ):
        raise UserError(f"Give each pattern as three texts, its head, relation and tail, such as {_EXAMPLE}.")
    if len(rows) > MOST_PATTERNS:
        raise UserError(f"The question has {len(rows):,} patterns. Ask with at most {MOST_PATTERNS}.")
    patterns = list(dict.fromkeys(_parsed(model, *row) for row in rows))
    names = variables_of(patterns)
    if len(names) > MOST_VARIABLES:
        raise UserError(f"The question has {len(names)} variables. Ask with at most {MOST_VARIABLES}.")
    if taken := set(names) & {*OWN_COLUMNS, *(f"{name}_name" for name in names)}:
        raise UserError(f"?{min(taken)} would have the name of another column of the answers. Rename it.")
    _require_tree(patterns, names)
    if all(len(pattern.variables) == 2 for pattern in patterns):
        raise UserError(f"The question names no entity to start from. Add a pattern such as {_EXAMPLE}.")
    return patterns


def _parsed(model: LoadedModel, head: str, relation: str, tail: str) -> Pattern:
    if _is_variable(relation):
        raise UserError(f"Only heads and tails can be variables. Put a relation in place of {relation}.")
    if "?" in (head, tail):
        raise UserError(f"Give each variable a name, as in {_EXAMPLE}.")
    ends = [end[1:] if _is_variable(end) else model.entities.id_of(end) for end in (head, tail)]
    pattern = Pattern(ends[0], model.relations.id_of(relation), ends[1])
    if not pattern.variables:
        raise UserError(f"The pattern {head!r} {relation!r} {tail!r} has no variable. Drop it, or use `score` for it.")
    for end in ends:
        if isinstance(end, int):
            require_trained(model, end)
    return pattern


def _is_variable(part: str) -> bool:
    return part.startswith("?") and part[1:].isidentifier()


def _require_tree(patterns: Sequence[Pattern], names: list[str]) -> None:
    joined = {name: {name} for name in names}
    for one, other in (pattern.variables for pattern in patterns if len(pattern.variables) == 2):
        if other in joined[one]:
            raise UserError(f"The pattern from ?{one} to ?{other} closes a cycle. Drop it, and `score` it afterwards.")
        both = joined[one] | joined[other]
        joined |= dict.fromkeys(both, both)
    if apart := [name for name in names if name not in joined[names[0]]]:
        raise UserError(f"No pattern joins ?{apart[0]} to ?{names[0]}. Add one, or ask two questions.")
