"""What INPUT stands for: files, data frames, a benchmark, the built-in graph, or a graph that is already prepared."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import xxhash

from kg_dist.config.schema import InputOptions, flatten
from kg_dist.core.errors import UserError, nearest
from kg_dist.core.paths import AnyPath, ObjectPath, locate
from kg_dist.ingest.advice import Fix, Misreading, with_tried_advice
from kg_dist.ingest.columns.names import TRIPLES, Roles
from kg_dist.ingest.formats.choice import open_reader
from kg_dist.ingest.formats.pieces import WHOLE, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.reading import (
    Dump,
    must_be_read_again,
    no_triples,
    open_entity_readers,
    open_readers,
    read_whole,
    warn_of_ignored_columns,
)
from kg_dist.ingest.sources.arrays import rows_as_frame
from kg_dist.ingest.sources.benchmarks import BENCHMARKS
from kg_dist.ingest.sources.builtin import builtin_links
from kg_dist.ingest.sources.files import SPLIT_WORDS, Source, expand, find_sources, openke_tables, with_scopes
from kg_dist.ingest.sources.frames import is_frame
from kg_dist.store.graph import COLUMNS, PreparedGraph, is_prepared_graph
from kg_dist.store.results import ResultsFolder, kind_of_results

log = logging.getLogger(__name__)

BUILTIN = "builtin"
FRAME = "<data frame>"
"""What the options of a run say for `input.entities` if that was a frame."""
ENTITY_FRAME = "the frame of entities"
_TRIED_SOURCES = 10
_NAMES = (str, os.PathLike, ObjectPath)


@dataclass(frozen=True)
class RawInput:
    name: str
    sources: Sequence[Source]
    options: InputOptions
    entity_sources: Sequence[Source] = ()
    is_benchmark: bool = False
    is_own: bool = False
    """Whether kg-dist made it, so that nothing needs to be said about how it was read."""
    roles: Roles = TRIPLES
    aliases: pl.DataFrame | None = None
    relation_names: pl.DataFrame | None = None
    """What another graph has stored, in place of the files of `input.same_as` and `input.relations`."""

    @property
    def split_is_given(self) -> bool:
        return self.sources[0].split is not None

    def readers(self) -> list[Reader]:
        return open_readers(self.sources, self.options, self.roles, not (self.is_benchmark or self.is_own))

    def entity_readers(self, readers: Sequence[Reader]) -> list[Reader]:
        """readers: of the triples. Without a table of the user's, documents give their own nodes."""
        if not self.entity_sources:
            return [reader.nodes for reader in readers if reader.nodes]
        first = _first_rows(readers[0], Tally())
        labels = pl.concat([first["head"], first["tail"]]) if len(first) and not self.is_own else None
        return open_entity_readers([replace(each, known=labels) for each in self.entity_sources], self.options)

    def read(self) -> Dump:
        """All of it, in memory."""
        with self.advising():
            dump = read_whole(self.readers())
        if not self.is_benchmark:
            warn_of_ignored_columns(dump.findings)
        return dump

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Turns a `Misreading` into a refusal with all the options that the input's start needs."""
        try:
            yield
        except Misreading as first:
            refusal = with_tried_advice(first, self._first_triple)
            is_shared = "relation" in first.fix and len(self.sources) > 1 and not self.split_is_given
            raise UserError(f"{refusal}{' All the files then get that one relation.' * is_shared}") from None

    def _first_triple(self, fix: Fix) -> Sequence[str]:
        given = self.options.model_dump(exclude_unset=True) | {key: fix[key] for key in fix if key != "files"}
        tables = [source for source in self.sources if source.name == fix.get("entities")]
        kept = [each for each in self.sources if each.name in fix.get("files", [each.name]) and each not in tables]
        options = InputOptions.model_validate(given)
        tried = replace(self, sources=kept, options=options, entity_sources=tables or self.entity_sources)
        findings = {reader: [Tally()] for reader in tried.readers()[:_TRIED_SOURCES]}
        tried.entity_readers(list(findings))
        firsts = [_first_rows(reader, tally) for reader, (tally,) in findings.items()]
        if must_be_read_again(findings):
            firsts = [_first_rows(reader, Tally()) for reader in findings]
        if not any(map(len, firsts)):
            raise no_triples(findings)
        return next(filter(len, firsts)).row(0)[:3]

    def digest(self, mapper: Callable[[Callable[[Source], bytes], list[Source]], Iterable[bytes]] = map) -> str:
        """Changes with the files' bytes and the frames' labels, but not with where the files are."""
        files = [Source(locate(file)) for file in self.options.other_files.values()]
        parts = mapper(partial(_digest, self.options), [*self.sources, *self.entity_sources, *files])
        return xxhash.xxh3_128_hexdigest(b"".join(sorted(parts)))

    def with_absolute_paths(self) -> "RawInput":
        sources, entity_sources = (
            [source if source.frame is not None else replace(source, file=source.file.absolute()) for source in group]
            for group in (self.sources, self.entity_sources)
        )
        files = {key: str(locate(file).absolute()) for key, file in self.options.other_files.items()}
        options = self.options.model_copy(update=files)
        return replace(self, sources=sources, entity_sources=entity_sources, options=options)


def described_sources(rows: pl.DataFrame) -> list[Source]:
    """rows: of entities, as a graph stores them. Returns them as tables of entities."""
    numbers = rows.select(pl.col("label").alias("id"), "numbers").explode("numbers").drop_nulls().unnest("numbers")
    tables = rows.drop("numbers").rename({"label": "id"}), numbers
    return [Source(Path(ENTITY_FRAME), frame=table) for table in tables if len(table)]


def _first_rows(reader: Reader, tally: Tally) -> pl.DataFrame:
    return next((rows for piece in reader.pieces() for rows in reader.read(piece, tally) if len(rows)), pl.DataFrame())


def _digest(options: InputOptions, source: Source) -> bytes:
    digest = xxhash.xxh3_128(f"{source.split} {source.true}".encode())
    if source.frame is not None:
        is_table = source.name == ENTITY_FRAME
        reader = (
            open_entity_readers([source], options)[0] if is_table else open_reader(source, options, is_checked=False)
        )
        for rows in reader.read(WHOLE, tally := Tally()):
            digest.update("".join(each.write_ndjson() for each in (rows, *tally.descriptions * is_table)).encode())
            tally.descriptions.clear()
        return digest.digest()
    for file in (source.file, *openke_tables(source.file)):
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return digest.digest()


def without_entity_frame(options: Mapping[str, Any] | None) -> tuple[dict[str, Any], Any]:
    """Options that can be stored, and the frame that was given as `input.entities`, if one was."""
    flat = flatten(options or {})
    frame = rows_as_frame(flat.get("input.entities"))
    return (flat | {"input.entities": FRAME}, frame) if is_frame(frame) else (flat, None)


def resolve_input(inputs: Any, options: InputOptions, entity_frame: Any = None) -> RawInput | PreparedGraph:
    """inputs: a path, a name or rows in memory; a list of those; or a mapping from splits to those.

    For a graph that kg-dist reads from a model, it is a partial function from the entities' sources to the input.
    """
    entity_sources = [] if entity_frame is None else [Source(Path(ENTITY_FRAME), frame=entity_frame)]
    if options.entities not in (None, FRAME):
        entity_sources = find_sources(_existing_paths(str(options.entities), benchmarks=False))[0]
    source = _resolved(inputs, options, entity_sources)
    for key, file in source.options.other_files.items() if isinstance(source, RawInput) else ():
        if not locate(file).is_file():
            raise UserError(f"input.{key}={file} is not a file. Give one, or `none`.")
    if isinstance(source, RawInput) and options.entities == FRAME and entity_frame is None:
        raise UserError("input.entities was a data frame, which options cannot keep. Give it again, or a file.")
    return source


def _resolved(inputs: Any, options: InputOptions, entity_sources: list[Source]) -> RawInput | PreparedGraph:
    spared = [source.file for source in entity_sources]
    if isinstance(inputs, partial):
        return inputs(entity_sources)
    if isinstance(inputs, Mapping):
        return RawInput("splits", _sources_by_split(inputs, spared), options, entity_sources)
    items = _listed(inputs) or [BUILTIN]
    if len(items) == 1 and not is_frame(items[0]):
        path = locate(items[0])
        if (word := items[0].lower()) in (BUILTIN, *BENCHMARKS) and not _is_users_data(path):
            return RawInput(word, _named_sources(word), options, entity_sources, word != BUILTIN, word == BUILTIN)
        if is_prepared_graph(path):
            return PreparedGraph(path.resolve())
    name = "frame" if is_frame(items[0]) else locate(items[0]).resolve().name.partition(".")[0]
    return RawInput(name, _sources(items, spared), options, entity_sources)


def _listed(inputs: Any) -> Sequence[Any]:
    """Frames as they are, and everything else as text."""
    inputs = rows_as_frame(inputs)
    items = (
        list(map(rows_as_frame, inputs)) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    )
    if not all(isinstance(item, _NAMES) or is_frame(item) for item in items):
        raise UserError(
            "Give the input as a path, a benchmark's name, a data frame, an array, a list of tuples, "
            "or a list of paths and frames."
        )
    return [
        item if is_frame(item) else os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items
    ]


def _named_sources(name: str) -> list[Source]:
    if name == BUILTIN:
        frame = pl.DataFrame([link[:3] for link in builtin_links()], schema=COLUMNS, orient="row")
        return [Source(Path("the built-in graph"), frame=frame)]
    from kg_dist.ingest.sources.download import benchmark_folder

    return find_sources([benchmark_folder(name)])[0]


def _sources(items: Sequence[Any], spared: list[AnyPath], called: str = "data frame") -> list[Source]:
    paths = [path for item in items if not is_frame(item) for path in _existing_paths(item)]
    for path in paths:
        if kind := kind_of_results(path):
            raise UserError(
                f"{path} holds a kg-dist {kind}, not a graph. Give its input, or {ResultsFolder(path).prepared}."
            )
        if is_prepared_graph(path):
            raise UserError(f"{path} is a prepared graph, which cannot be mixed with other inputs. Give it alone.")
    sources, ignored = find_sources(paths, spared)
    if ignored:
        more = f" and {len(ignored) - 10} more" if len(ignored) > 10 else ""
        log.warning("Did not read %s%s.", ", ".join(map(str, ignored[:10])), more)
    frames = list(filter(is_frame, items))
    if frames and any(source.split for source in sources):
        raise UserError("A split folder cannot be mixed with data frames. Give {'train': [...], 'test': ...}.")
    for number, frame in enumerate(frames, start=1):
        sources.append(Source(Path(f"{called} {number}" if len(frames) > 1 else f"the {called}"), frame=frame))
    if not sources:
        raise UserError(f"There are no triples in {', '.join(map(str, paths)) or 'the input'}: it has no data files.")
    return sources


def _sources_by_split(inputs: Mapping[Any, Any], spared: list[AnyPath]) -> list[Source]:
    splits = [SPLIT_WORDS.get(str(key).lower()) for key in inputs]
    if None in splits or "train" not in splits:
        raise UserError(
            "A mapping gives a split: its keys are 'train', and 'valid' or 'test'. Give columns as a frame."
        )
    return with_scopes(
        [
            replace(source, given_split=split)
            for split, items in zip(splits, inputs.values(), strict=True)
            for source in _sources(_listed(items), spared, f"{split} frame")
        ]
    )


def _is_users_data(path: AnyPath) -> bool:
    """`kg-dist run umls --out umls` must still mean the benchmark when it is repeated."""
    return path.exists() and not kind_of_results(path)


def _existing_paths(name: str, benchmarks: bool = True) -> list[AnyPath]:
    if name and (paths := expand(name)):
        for path in paths:
            if not (path.is_file() or path.is_dir()):
                raise UserError(f"{path} is not a regular file, and kg-dist reads its input twice. Save it to one.")
        return paths
    folder = locate(name).parent
    beside = [str(entry) for entry in folder.iterdir()] if folder.is_dir() else []
    if not benchmarks:
        raise UserError(
            f"input.entities={name} is not a file.{''.join(f' Did you mean {g}?' for g in nearest(name, beside))}"
        )
    guess = nearest(name, [*beside, *BENCHMARKS])[0]
    if guess == name:
        raise UserError(f"The benchmark {name} cannot be mixed with other inputs. Give it alone.")
    raise UserError(f"{name} is not a file, a folder or a benchmark. Did you mean {guess}?")
