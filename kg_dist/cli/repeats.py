"""Refuses what is given twice on a command line. The parser would keep the last value in silence."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from kg_dist.cli.arguments import is_assignment
from kg_dist.config.parsing import parse_assignments
from kg_dist.config.schema import FIELDS
from kg_dist.core.errors import UserError


class RefusingRepeats(TyperGroup):
    """Looks at each command's arguments before the command does."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None:
            # Other mistakes are left for the command to report.
            parser = command.make_parser(typer.Context(command, parent=ctx, resilient_parsing=True))
            values, _, given = parser.parse_args(list(arguments))
            _refuse_repeated_flags([each for each in given if isinstance(each, TyperOption)])
            _refuse_conflicts([word for words in values.values() if isinstance(words, tuple) for word in words])
        return name, command, arguments


def _refuse_repeated_flags(flags: list[TyperOption]) -> None:
    for flag, count in Counter(flags).items():
        if count > 1 and not flag.multiple:
            raise UserError(f"{flag.opts[0]} is given twice. Give it once.")


def _refuse_conflicts(words: list[str]) -> None:
    first: dict[str, str] = {}
    for word in filter(is_assignment, words):
        key = word.partition("=")[0]
        if key in FIELDS and parse_assignments([first.setdefault(key, word)]) != parse_assignments([word]):
            raise UserError(f"{key} is given twice, as {first[key]} and as {word}. Keep one.")
