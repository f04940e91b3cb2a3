"""Ctrl-C during training asks for a checkpoint first. At any other time, or pressed again, it stops at once."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kg_dist.core.events import Event, Report, Unsaved

log = logging.getLogger(__name__)


class Interruption:
    def __init__(self, report: Report, remark: str = "Stopping after a checkpoint.") -> None:
        self._report, self._remark = report, remark
        self._at_risk = self._asked = self._announced = False

    def report(self, event: Event) -> None:
        """Training's events pass through here."""
        if isinstance(event, Unsaved):
            self._at_risk = event.at_risk
        else:
            self._report(event)

    def is_asked(self) -> bool:
        # Not from the handler, which may have interrupted another write to the terminal.
        if self._asked and not self._announced:
            self._announced = True
            log.info("%s Press Ctrl-C again to stop at once.", self._remark)
        return self._asked

    @contextmanager
    def handled(self) -> Iterator[None]:
        """SIGTERM too, with which schedulers end a job. Only the main thread can take signals."""
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, *_: object) -> None:
        if self._asked or not self._at_risk:
            raise KeyboardInterrupt
        self._asked = True
