"""The exceptions that users are meant to see."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# How Arrow names the failures of S3 that pass.
_PASSING = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|NETWORK_CONNECTION"
    r"|UNKNOWN \(HTTP status (429|5\d\d)\))"
)
# Polars passes a failed write on as an error of its own.
_IN_POLARS = re.compile(r"underlying IO error: (.*?)(?: \(os error \d+\))?$", re.MULTILINE)
_OF_THE_GPU = re.compile(r"(CUDA|NCCL|cuBLAS|cuDNN)( driver)? error(:| in:)|CUDA out of memory|Triton Error")


class UserError(Exception):
    """A fault that the user can mend. Its message names the cause and the fix."""


class InfrastructureError(UserError):
    """A fault of the machines, the disk or the cluster, and not of the data or the options."""


class Outage(InfrastructureError):
    """An object store has been failing for longer than a request is retried. A later attempt may work."""


class Damaged(UserError):
    """A stored file is not as it was written."""

    def __init__(self, file: object, way_out: str) -> None:
        super().__init__(file, way_out)
        self.cause = f"{file} is missing or damaged."

    def __str__(self) -> str:
        return f"{self.cause} {self.args[1]}"


class Replaced(UserError):
    """A folder was written again after it had been opened."""


class CaptureInvalidated(UserError):
    """Recording a CUDA graph failed half-way. Only a new process can use the GPU safely."""

    def __str__(self) -> str:
        return f"The captured GPU step {self.args[0]}. Repeat the command with cluster.capture=false."


def naming_line(error: BaseException) -> str:
    """The line of its message that names it. That is the last, except that CUDA's end in advice on debugging."""
    lines = str(error).strip().splitlines() or [repr(error)]
    return next((line for line in reversed(lines) if _OF_THE_GPU.search(line)), lines[-1]).strip()


def nearest(word: str, choices: Iterable[str], count: int = 1, likeness: float = 0) -> list[str]:
    """The choices that look most like `word`, best first. likeness: the least that counts, from 0 to 1."""
    return difflib.get_close_matches(word, list(choices), n=count, cutoff=likeness)


def as_infrastructure_error(error: OSError, writing: object = None) -> InfrastructureError:
    """writing: the file, if it was being written."""
    if passing := _PASSING.search(str(error)):
        return Outage(f"The object store keeps failing ({passing[1]}). Repeat the command when it has recovered.")
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error  # Arrow's own words are long.
    if writing is not None:
        return InfrastructureError(
            f"Cannot write {writing}: {cause}. Check the free space and the permissions, then repeat the command."
        )
    where = f": {error.filename}" if error.filename else ""
    return InfrastructureError(f"{cause}{where}. Check the path, its permissions and the free space.")


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Names the file or folder if a write fails, which the error of a full disk does not."""
    try:
        yield
    except OSError as error:
        raise as_infrastructure_error(error, writing=place) from None
    except Exception as error:
        if not (hidden := _IN_POLARS.search(str(error))):
            raise
        raise as_infrastructure_error(OSError(hidden[1]), writing=place) from None
