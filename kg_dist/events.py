"""What the leading worker tells the process that the user watches."""

from collections.abc import Callable
from typing import NamedTuple


class Steps(NamedTuple):
    epoch: int
    epochs: int
    done: int
    total: int


class Note(NamedTuple):
    text: str


Event = Steps | Note
Report = Callable[[Event], None]
