"""Finds a benchmark on disk, or downloads it and checks it against its published counts."""

import logging
import os
import tempfile
from pathlib import Path

import pooch

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.reading import open_readers, read_whole
from kg_dist.ingest.sources.benchmarks import BENCHMARKS, count
from kg_dist.ingest.sources.files import Source, find_sources
from kg_dist.store.files import renamed_into_place

log = logging.getLogger(__name__)


def benchmark_folder(name: str) -> Path:
    """A split folder: under `KG_DIST_DATA`, or else in the user's cache."""
    if (data := os.environ.get("KG_DIST_DATA")) and (local := Path(data).expanduser() / name).is_dir():
        return local
    cached = Path(pooch.os_cache("kg-dist")) / name
    if not cached.is_dir():
        with renamed_into_place(cached) as stage, tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            for source in _checked_sources(name, _download(name, Path(scratch))):
                Path(source.name).rename(stage / source.file.name)
    return cached


def _by_hand(name: str) -> str:
    return f"Try again, or put its train, valid and test files in DIR/{name} and set KG_DIST_DATA=DIR."


def _download(name: str, folder: Path) -> Path:
    """Returns the folder that holds the split files."""
    benchmark = BENCHMARKS[name]
    host = os.environ.get("KG_DIST_MIRROR", "https://github.com").rstrip("/")
    log.info("Downloading %s (%s) from %s/%s.", name, benchmark.credit, host, benchmark.repository)
    pooch.get_logger().setLevel(logging.WARNING)
    files: list[Path] = []
    for path in benchmark.paths:
        url = f"{host}/{benchmark.repository}/raw/HEAD/{path}"
        unpack = pooch.Untar() if path.endswith(".tar.gz") else pooch.Unzip() if path.endswith(".zip") else None
        try:
            fetched = pooch.retrieve(url, None, Path(path).name, folder, unpack)
        except Exception as error:  # The network and each archive format have their own kinds.
            raise UserError(f"Could not download {name} from {url}: {error}. {_by_hand(name)}") from None
        files += map(Path, fetched if unpack else [fetched])
    trains = (file for file in files if "train" in file.name and not file.name.startswith("."))
    return next((file.parent for file in trains), folder)


def _checked_sources(name: str, folder: Path) -> list[Source]:
    expected = BENCHMARKS[name].counts
    try:
        sources, _ = find_sources([folder])
        found = count(read_whole(open_readers(sources, InputOptions(), is_checked=False)).rows)
    except UserError:
        raise UserError(f"The download of {name} does not hold its triples. {_by_hand(name)}") from None
    if found != expected:
        raise UserError(f"The download of {name} has {found}, but the benchmark has {expected}. {_by_hand(name)}")
    return sources
