"""From the user's paths to the files to read, each with its split if the names give one."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kg_dist.errors import UserError
from kg_dist.ingest.lines import COMPRESSIONS

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FALSE_WORDS = {"neg", "negative", "negatives"}


class Source(NamedTuple):
    file: Path
    split: str | None = None
    true: bool = True


def extension(file: Path) -> str:
    """The format's extension in lower case, from before that of any compression."""
    return (Path(file.stem) if file.suffix.lower() in COMPRESSIONS else file).suffix.lower()


def expand(argument: str) -> list[Path]:
    """The paths that exist for one argument. A name that exists is never taken as a glob."""
    path = Path(argument).expanduser()
    return [path] if path.exists() else [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207


def find_sources(paths: Sequence[Path]) -> tuple[list[Source], list[Path]]:
    """The files to read, and the entries of a split folder that are not read."""
    if all(map(_split_of, paths)) and (sources := _given_split(paths)):
        return sources, []
    sources, ignored = [], []
    for path in paths:
        if path.is_dir() and (given := _given_split(_best_named(_entries(path)))):
            sources += given
            ignored += [file for file in _files(path) if file not in {source.file for source in given}]
        else:
            sources += map(Source, _files(path))
    if len({source.split is None for source in sources}) > 1:
        raise UserError("A folder with its own split cannot be mixed with other files. Add them to its train file.")
    return list(dict.fromkeys(sources)), ignored


def _words(path: Path) -> list[str]:
    name = path.name.lower().removesuffix(path.suffix.lower() if path.suffix.lower() in COMPRESSIONS else "")
    return re.split(r"[\W_]+", Path(name).stem)


def _split_of(path: Path) -> str | None:
    return next((_SPLIT_WORDS[word] for word in reversed(_words(path)) if word in _SPLIT_WORDS), None)


def _is_true(path: Path) -> bool:
    return not _FALSE_WORDS.intersection(_words(path))


def _best_named(entries: list[Path]) -> list[Path]:
    """`train.tsv` beats `train_sample.tsv`; without it, `train-0.tsv` and `train-1.tsv` are parts."""
    plain = {(_split_of(entry), True) for entry in entries if len(_words(entry)) == 1}
    return [entry for entry in entries if len(_words(entry)) == 1 or (_split_of(entry), _is_true(entry)) not in plain]


def _given_split(entries: Sequence[Path]) -> list[Source]:
    """Empty unless the names give training triples and some to hold out."""
    named = [entry for entry in entries if _split_of(entry)]
    splits = set(map(_split_of, named))
    if "train" not in splits or len(splits) < 2:
        return []
    return [Source(file, _split_of(entry), _is_true(entry)) for entry in named for file in _files(entry)]


def _entries(folder: Path) -> list[Path]:
    """Without markers such as `_SUCCESS`, hidden files, and the lock files of open spreadsheets."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_", "~$")))


def _files(path: Path) -> list[Path]:
    return [file for entry in _entries(path) for file in _files(entry)] if path.is_dir() else [path]
