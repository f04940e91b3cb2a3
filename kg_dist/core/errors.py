"""The exceptions that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A fault that the user can mend. Its message names the cause and the fix."""


class Obstacle(UserError):
    """A fault of the machines, the disk or the cluster, and not of the data or the options."""


def nearest(word: str, choices: Iterable[str], count: int = 1) -> list[str]:
    """The choices that look most like `word`, best first."""
    return difflib.get_close_matches(word, list(choices), n=count, cutoff=0)


def explain_os_error(error: OSError) -> str:
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{where}. Check the path, its permissions and the free space."
