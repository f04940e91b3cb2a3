"""What INPUT stands for: files, a benchmark, the built-in graph, or a graph that is already prepared."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import xxhash

from kg_dist.config import InputOptions
from kg_dist.errors import UserError, nearest
from kg_dist.ingest.benchmarks import BENCHMARKS, count
from kg_dist.ingest.builtin import builtin_links
from kg_dist.ingest.reading import Dump, read_sources
from kg_dist.ingest.sources import Source, expand, find_sources
from kg_dist.store.graph import COLUMNS, PreparedGraph, is_prepared_graph
from kg_dist.store.run import RunFolder

log = logging.getLogger(__name__)

BUILTIN = "builtin"


@dataclass(frozen=True)
class RawInput:
    name: str
    sources: Sequence[Source] | None
    """None for the built-in graph."""
    is_benchmark: bool = False

    def read(self, options: InputOptions) -> Dump:
        if self.sources is None:
            rows = pl.DataFrame([link[:3] for link in builtin_links()], schema=COLUMNS, orient="row")
            return Dump(rows.with_columns(true=True, split=pl.lit(None, pl.String)))
        dump = read_sources(self.sources, options, trusted=self.is_benchmark)
        if self.is_benchmark and (found := count(dump.rows)) != (published := BENCHMARKS[self.name].counts):
            log.warning("This copy of %s has %s, but the benchmark has %s.", self.name, found, published)
        return dump

    def digest(self) -> str:
        """Changes with the files' bytes, but not with where they are."""
        parts = []
        for source in self.sources or ():
            digest = xxhash.xxh3_128(f"{source.split} {source.true}".encode())
            with source.file.open("rb") as stream:
                while block := stream.read(2**20):
                    digest.update(block)
            parts.append(digest.digest())
        return xxhash.xxh3_128_hexdigest(b"".join(sorted(parts)))


def resolve_input(arguments: Sequence[str | os.PathLike[str]]) -> RawInput | PreparedGraph:
    names = [os.fspath(argument) for argument in arguments] or [BUILTIN]
    if len(names) == 1 and (word := names[0].lower()) in (BUILTIN, *BENCHMARKS) and not _is_users_data(Path(names[0])):
        if word == BUILTIN:
            return RawInput(BUILTIN, None)
        from kg_dist.ingest.download import benchmark_folder

        return RawInput(word, find_sources([benchmark_folder(word)])[0], is_benchmark=True)

    paths = [path for name in names for path in _existing_paths(name)]
    for path in paths:
        if RunFolder(path).exists():
            raise UserError(f"{path} is a run, not a graph. Give its input, or {RunFolder(path).prepared}.")
        if is_prepared_graph(path):
            if len(paths) > 1:
                raise UserError(f"{path} is a prepared graph, which cannot be mixed with other inputs. Give it alone.")
            return PreparedGraph(path.resolve())
    sources, ignored = find_sources(paths)
    if ignored:
        log.warning("Read only the split's files, and not %s.", ", ".join(map(str, ignored)))
    return RawInput(paths[0].resolve().name.partition(".")[0], sources)


def _is_users_data(path: Path) -> bool:
    """`kg-dist run umls --out umls` must still mean the benchmark when it is repeated."""
    return path.exists() and not RunFolder(path).exists()


def _existing_paths(name: str) -> list[Path]:
    if name and (paths := expand(name)):
        for path in paths:
            if not (path.is_file() or path.is_dir()):
                raise UserError(f"{path} is not a regular file, and kg-dist reads its input twice. Save it to one.")
        return paths
    folder = Path(name).parent
    beside = [str(entry) for entry in folder.iterdir()] if folder.is_dir() else []
    guess = nearest(name, [*beside, *BENCHMARKS])[0]
    if guess == name:
        raise UserError(f"The benchmark {name} cannot be mixed with other inputs. Give it alone.")
    raise UserError(f"{name} is not a file, a folder or a benchmark. Did you mean {guess}?")
