"""Where results go."""

import logging
import re
import secrets
import time
from pathlib import Path

from kg_dist.cluster.environment import job_working_directory
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, Location, locate

log = logging.getLogger(__name__)


def output_folder(out: Location | None, name: str = "") -> AnyPath:
    """An absolute path, since workers change directory; without `out`, a new one under `~/kg-dist-runs`."""
    runs = Path.home() / "kg-dist-runs"
    if out is None:
        readable = re.sub(r"[^\w-]+", "-", name)[:40]
        return runs / f"{time.strftime('%Y%m%d-%H%M%S')}-{readable}-{secrets.token_hex(2)}"
    folder = locate(out).resolve()
    if isinstance(folder, Path) and (temporary := job_working_directory()) and folder.is_relative_to(temporary):
        folder = runs / folder.relative_to(temporary)
        log.warning("Ray deletes a job's working directory, so --out %s means %s.", out, folder)
    return folder


def output_file(out: Location) -> AnyPath:
    """For a Parquet table. It may replace another, but nothing else."""
    file = output_folder(out)
    if file.is_dir() or file.suffix.lower() not in (".parquet", ".pq"):
        raise UserError(f"{out} would be a Parquet file. Give it a name that ends in .parquet.")
    return file
