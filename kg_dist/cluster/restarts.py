"""Counts the losses of a run's workers, and the time that it has waited for them."""

import time

from kg_dist.core.errors import UserError
from kg_dist.core.events import Note, Report, Unsaved

UNEXPLAINED = "Ray took it down, as it does when a node is drained"


class Restarts:
    """Ray reports one loss many times while a node drains, or not at all. So each start can be lost only once."""

    def __init__(self, most: int, report: Report) -> None:
        self._most, self._report, self._losses = most, report, 0
        self._waiting_since: float | None = time.monotonic()
        self._has_ended = False

    @property
    def waited(self) -> float | None:
        """In seconds; None while the workers run, and once their work has ended."""
        return None if self._waiting_since is None else time.monotonic() - self._waiting_since

    def started(self) -> None:
        self._has_ended = False
        self.lost(UNEXPLAINED)
        self._waiting_since = None

    def ended(self) -> None:
        self._has_ended = True

    def lost(self, reason: str) -> None:
        if self._waiting_since is not None or self._has_ended:
            return
        self._losses, self._waiting_since = self._losses + 1, time.monotonic()
        self._report(Unsaved(False))
        if self._losses > self._most:
            raise UserError(
                f"A worker was lost ({reason}), and cluster.restarts={self._most} are used up. "
                "Ray's logs have more. Repeat the command to resume from the last checkpoint."
            )
        self._report(Note(f"A worker was lost ({reason}). Restart {self._losses} of {self._most}."))
