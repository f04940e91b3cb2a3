"""Refusals whose advice has been tried, so that one of them names all the options that an input needs."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kg_dist.config.parsing import spell
from kg_dist.core.errors import UserError

Fix = Mapping[str, Any]
"""Options of the group `input`, without its name. The key `files` says which of the input's files to give alone."""
_MOST_FAULTS = 8


class Misreading(UserError):
    """Reading on would probably give wrong triples."""

    def __init__(self, cause: str, fix: Fix, otherwise: str = "") -> None:
        """otherwise: a sentence on what to give if the cause was misjudged."""
        super().__init__(cause, fix, otherwise)
        self.cause, self.fix, self.otherwise = cause, fix, otherwise

    def __str__(self) -> str:
        return _joined(self.cause, self.fix and f"Give {_spelt(self.fix)}", self.otherwise)


def with_tried_advice(first: Misreading, attempt: Callable[[Fix], Sequence[str]]) -> UserError:
    """attempt: reads the start of the input with more options, and returns its first triple."""
    fix: Fix = {}
    found, outcome = [first], ""
    while len(found) < _MOST_FAULTS and (more := {**fix, **found[-1].fix}) != fix:
        try:
            outcome = f", which reads the first triple as {shown(attempt(fix := more))}"
        except Misreading as further:
            found.append(further)
        except UserError as refusal:
            outcome = f". One more fault then remains. {refusal}"
    # The same file need not be named twice.
    place = first.cause.partition(": ")[0] + ": "
    causes = dict.fromkeys([first.cause, *(f"Also, {each.cause.removeprefix(place)}" for each in found[1:])])
    causes.pop(f"Also, {first.cause.removeprefix(place)}", None)
    otherwise = dict.fromkeys(each.otherwise for each in found)
    return UserError(_joined(*causes, f"Give {_spelt(fix)}{outcome}" if outcome else "", *otherwise))


def shown(triple: Sequence[str | None]) -> str:
    return f"({', '.join(repr(label and label[:100]) for label in triple)})"


def _spelt(fix: Fix) -> str:
    options = [f"input.{key}={spell(value)}" for key, value in fix.items() if key != "files"]
    words = [shlex.quote(word) if " " in word else word for word in (*fix.get("files", ()), *options)]
    return "just " * ("files" in fix) + " ".join(words)


def _joined(*sentences: Any) -> str:
    return " ".join(sentence.rstrip(".") + "." for sentence in sentences if sentence)
