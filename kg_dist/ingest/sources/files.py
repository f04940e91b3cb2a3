"""From the user's paths to the files to read, each with its split if the names give one."""

import glob
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, ObjectPath, full_path, locate, size_of
from kg_dist.ingest.formats.lines import COMPRESSIONS
from kg_dist.store.graph import is_prepared_graph
from kg_dist.store.run import RunFolder

FORMATS = {
    **dict.fromkeys((".tsv", ".csv", ".txt", ".sif", ".tab", ".psv"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    ".jsonld": "jsonld",
    ".graphml": "graphml",
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".nt", ".nq", ".ntriples", ".nquads"), "ntriples"),
    **dict.fromkeys((".ttl", ".turtle", ".trig", ".n3"), "turtle"),
    **dict.fromkeys((".rdf", ".owl", ".rdfs", ".xml"), "rdfxml"),
}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FALSE_WORDS = {"neg", "negative", "negatives"}
_OPENKE_TABLES = ("entity2id", "relation2id")
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|(md5|sha\d+|check)sums?)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|html?|docx?|png|jpe?g|svg|py|ipynb|sh|r|log|crc|md5|sha\d+|ya?ml|bak|tmp)|.*~"
)


@dataclass(frozen=True, eq=False)
class Source:
    file: AnyPath
    given_split: str | None = None
    true: bool = True
    scope: str = ""
    """Keeps its blank nodes apart from those of other files."""
    frame: Any = None
    """A data frame to read instead; `file` is then only what messages call it."""
    is_pooled: bool = False
    """Whether it is trained on, whatever its `given_split`."""
    known: pl.Series | None = None
    """Labels that it is expected to hold: a model's relations, or for a table of entities, some of the graph's."""

    @property
    def split(self) -> str | None:
        return None if self.is_pooled else self.given_split

    @property
    def name(self) -> str:
        return str(self.file)

    @property
    def blank_suffix(self) -> str:
        return f"@{self.scope}" if self.scope else ""

    @cached_property
    def size(self) -> int:
        return size_of(self.file) if self.frame is None else 0


def extension(file: AnyPath) -> str:
    """The format's extension in lower case, from before that of any compression."""
    return (Path(file.stem) if file.suffix.lower() in COMPRESSIONS else file).suffix.lower()


def expand(argument: str) -> list[AnyPath]:
    """The paths that exist for one argument. A name that exists is never taken as a glob."""
    if (path := locate(argument)).exists():
        return [path]
    if isinstance(path, ObjectPath):
        bucket, _, pattern = str(path.key).partition("/")
        return sorted(ObjectPath(PurePosixPath(bucket)).glob(pattern), key=full_path)
    return [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207


def find_sources(paths: Sequence[AnyPath], spared: Collection[AnyPath] = ()) -> tuple[list[Source], list[AnyPath]]:
    """The files to read, and those beside them that are not read. `spared` ones serve another purpose."""
    # A shell's `*` brings along markers, which are empty, and an OpenKE folder's tables.
    tables = {table for path in paths for table in openke_tables(path)}
    paths = [path for path in paths if path not in tables and not (_is_marker(path) and not size_of(path))]
    sources = _given_split(paths) if all(map(_split_of, paths)) else []
    ignored: list[AnyPath] = []
    for path in [] if sources else paths:
        found = _in_folder(path) if path.is_dir() else [Source(path)]
        sources += found
        ignored += set(_files(path)) - {file for source in found for file in (source.file, *openke_tables(source.file))}
    spared = {file.resolve() for file in spared}
    distinct = {source.file.resolve(): source for source in sources}
    sources = [source for file, source in distinct.items() if file not in spared]
    if len({source.split is None for source in sources}) > 1:
        raise UserError("A folder with its own split cannot be mixed with other files. Add them to its train file.")
    return with_scopes(sources), sorted((file for file in ignored if file.resolve() not in spared), key=full_path)


def with_scopes(sources: list[Source]) -> list[Source]:
    """Each file's path from the folder that they share, which is the same wherever that folder is."""
    files = [full_path(source.file) for source in sources]
    if len(files) < 2:
        return sources
    root = os.path.commonpath([file.parent for file in files])
    scopes = (os.fsencode(file.relative_to(root)).decode(errors="backslashreplace") for file in files)
    return [replace(source, scope=scope) for source, scope in zip(sources, scopes, strict=True)]


def openke_tables(file: AnyPath) -> list[AnyPath]:
    """The tables of entities and relations beside a file such as `train2id.txt`; none for any other file."""
    stem = _stem(file)
    if not stem.endswith("2id") or stem in _OPENKE_TABLES:
        return []
    beside = {_stem(entry): entry for entry in _entries(file.parent)}
    return [beside[name] for name in _OPENKE_TABLES] if set(_OPENKE_TABLES) <= set(beside) else []


def _in_folder(folder: AnyPath) -> list[Source]:
    entries = [entry for entry in _entries(folder) if entry.is_dir() or not _NOT_DATA.fullmatch(entry.name.lower())]
    if numbered := [entry for entry in entries if openke_tables(entry)]:
        named = [entry for entry in numbered if _split_of(entry)]
        return _given_split(named) or list(map(Source, named or numbered))
    if given := _given_split(_best_named(entries)):
        return given
    return [source for entry in entries for source in (_in_folder(entry) if entry.is_dir() else [Source(entry)])]


def _stem(path: AnyPath) -> str:
    name = path.name.lower().removesuffix(path.suffix.lower() if path.suffix.lower() in COMPRESSIONS else "")
    return Path(name).stem


def _words(path: AnyPath) -> list[str]:
    return re.split(r"[\W_]+", _stem(path).removesuffix("2id"))


def _split_of(path: AnyPath) -> str | None:
    return next((SPLIT_WORDS[word] for word in reversed(_words(path)) if word in SPLIT_WORDS), None)


def _is_true(path: AnyPath) -> bool:
    return not _FALSE_WORDS.intersection(_words(path))


def _best_named(entries: list[AnyPath]) -> list[AnyPath]:
    """`train.tsv` beats `train_sample.tsv`; without it, `train-0.tsv` and `train-1.tsv` are parts."""
    plain = {(_split_of(entry), True) for entry in entries if len(_words(entry)) == 1}
    return [entry for entry in entries if len(_words(entry)) == 1 or (_split_of(entry), _is_true(entry)) not in plain]


def _given_split(entries: Sequence[AnyPath]) -> list[Source]:
    """Empty unless the names give training triples and some to hold out."""
    named = [entry for entry in entries if _split_of(entry)]
    splits = set(map(_split_of, named))
    if "train" not in splits or len(splits) < 2:
        return []
    files = ((entry, file) for entry in named for file in _files(entry) if not _NOT_DATA.fullmatch(file.name.lower()))
    return [Source(file, _split_of(entry), _is_true(entry)) for entry, file in files]


def _is_marker(path: AnyPath) -> bool:
    """Such as `_SUCCESS`, a hidden file, or the lock file of an open spreadsheet."""
    return path.name.startswith((".", "_", "~$")) and not re.fullmatch(r"\.\.|_.*=.*", path.name)


def _entries(folder: AnyPath) -> list[AnyPath]:
    """Without markers, and without what kg-dist wrote there itself."""
    entries = (entry for entry in folder.iterdir() if not _is_marker(entry))
    entries = (e for e in entries if not (e.is_dir() and (is_prepared_graph(e) or RunFolder(e).exists())))
    return sorted(entries, key=full_path)


def _files(path: AnyPath) -> list[AnyPath]:
    return [file for entry in _entries(path) for file in _files(entry)] if path.is_dir() else [path]
