"""Reads YAML, within limits that no file of options comes near. Aliases could make a tiny file expand without end."""

from typing import Any

import yaml

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath

MOST_VALUES, MOST_LEVELS = 100_000, 10
_CHARACTERS_PER_VALUE = 100


def read_yaml(file: AnyPath) -> Any:
    content = file.read_bytes()
    try:
        _refuse_beyond_limits(file, content)
        return yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from None
    except (ValueError, LookupError, AttributeError, OverflowError) as error:
        raise UserError(f"{file} has a date or a number that cannot be read ({error}). Mend it, or quote it.") from None


def _refuse_beyond_limits(file: AnyPath, content: bytes) -> None:
    """Counts an alias as all that it stands for, without expanding it."""
    values = 0
    open_nodes: list[tuple[str | None, int]] = []
    deepest = [0]
    anchored: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(content, yaml.SafeLoader):
        size = height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            deepest.append(0)
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = open_nodes.pop(), deepest.pop() + 1
            anchored[anchor] = values - before, height
        elif isinstance(event, yaml.ScalarEvent):
            size, _ = anchored[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_VALUE, 0
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_nodes):
                raise UserError(f"{file} has an alias, *{event.anchor}, that contains itself. Write its options out.")
            size, height = anchored.get(event.anchor, (0, 0))
        values, deepest[-1] = values + size, max(deepest[-1], height)
        if values > MOST_VALUES or len(open_nodes) + height > MOST_LEVELS:
            raise UserError(
                f"{file} is too large for options. With its aliases written out, it may hold {MOST_VALUES:,} values "
                f"in {MOST_LEVELS} levels. Write plain `key: value` lines."
            )
