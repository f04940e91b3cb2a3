"""Messages on stderr."""

import logging
import sys

from kg_dist.core.text import inert


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a progress bar replaces it in order to stay below the messages.
        print(prefix + inert(record.getMessage()), file=sys.stderr, flush=True)


def show_messages() -> None:
    logger = logging.getLogger("kg_dist")
    logger.handlers = [_Messages()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
