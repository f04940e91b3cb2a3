"""The first stage: each piece of the input becomes blocks of labels on disk, which are then dealt to buckets."""

import math
import shutil
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.core.labels import normalised_labels
from kg_dist.core.paths import AnyPath
from kg_dist.core.text import in_bytes
from kg_dist.ingest.columns.names import ENTITIES
from kg_dist.ingest.formats.descriptions import FROM_ALIAS, FROM_ENDS, FROM_TABLE, as_descriptions
from kg_dist.ingest.formats.pieces import Piece, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.reading import Findings, is_marked
from kg_dist.preparation.kinds import kind_of
from kg_dist.preparation.scratch import Scratch
from kg_dist.preparation.tasks import Tasks
from kg_dist.store.graph import ALIAS_LINKS

BUCKET_ROWS = 2**21
BUCKET_BYTES = 2**28
BLOCKS = "blocks"
_BLOCK_ROWS = 2**17
# The least that the later stages write for each row, besides its labels.
_DISK_PER_ROW = 60


class Block(NamedTuple):
    name: str
    rows: int
    size: int
    """In memory, in bytes."""
    kinds: tuple[int, int] = (0, 0)
    """Of a row without `minus`, and of one with it."""


class Work(NamedTuple):
    name: str
    reader: Reader
    piece: Piece


class Spilled(NamedTuple):
    blocks: list[Block]
    descriptions: list[Block]
    """What its rows say about entities."""
    tally: Tally
    disk: int
    """What its rows will need."""


def spill_piece(
    scratch: Scratch, aliases: pl.DataFrame, watch: Callable[[Work, int, int], None] | None, work: Work
) -> Spilled:
    """watch: is told the bytes read so far, and the disk that their rows will need."""
    blocks: list[Block] = []
    descriptions: list[Block] = []
    tally, disk, source = Tally(), 0, work.reader.source

    def spill(frame: pl.DataFrame, to: list[Block]) -> None:
        nonlocal disk
        if len(aliases) and "head" in frame.columns:
            merged = pl.concat(aliases.get_columns()).implode()
            for own, other in (("head", "tail"), ("tail", "head")):
                links = frame.select(alias=own, relation="relation", other=other, outgoing=own == "head")
                tally.links_of_merged.append(links.filter(pl.col("alias").is_in(merged)))
        frame = _with_aliases_replaced(frame, aliases, work.reader.options.trim)
        for rows in frame.iter_slices(min(_BLOCK_ROWS, BUCKET_ROWS)):
            table = rows.to_arrow()
            to.append(Block(f"{work.name}-{len(blocks) + len(descriptions)}", len(table), table.nbytes))
            disk += scratch.save(BLOCKS, to[-1].name, table, "lz4") + _DISK_PER_ROW * len(table)

    for frame in work.reader.read(work.piece, tally):
        if work.reader.roles == ENTITIES:
            spill(as_descriptions(frame, FROM_TABLE), descriptions)
        elif "weight" in frame.columns and source.true and source.split in (None, "train"):
            counts = (frame["weight"] > 0) | frame["minus"]
            tally.left_out["weightless"] += int((~counts).sum())
            spill(frame.filter(counts), blocks)
        else:
            spill(frame, blocks)
        while tally.descriptions:
            spill(tally.descriptions.pop(), descriptions)
        if watch:
            watch(work, tally.bytes_read, disk)
    return Spilled(blocks, descriptions, tally, disk)


def _with_aliases_replaced(rows: pl.DataFrame, aliases: pl.DataFrame, merges_spellings: bool) -> pl.DataFrame:
    """What is said of an alias stays, so that it keeps its name. It is also said of its entity, at a worse rank."""

    def replaced(labels: pl.Series) -> pl.Series:
        own, old = (
            pl.Series(normalised_labels(each.to_arrow())) if merges_spellings else each
            for each in (labels, aliases["alias"])
        )
        return own.replace_strict(old, aliases["label"], default=None).fill_null(labels).alias(labels.name)

    if aliases.is_empty():
        return rows
    if "label" not in rows.columns:
        return rows.with_columns(replaced(rows["head"]), replaced(rows["tail"]))
    of_entities = rows.with_columns(replaced(rows["label"]), pl.col("rank").clip(FROM_ALIAS, FROM_ENDS))
    return pl.concat([rows, of_entities.filter(of_entities["label"] != rows["label"])])


def links_of_aliases(findings: Findings, aliases: pl.DataFrame) -> pl.DataFrame:
    """As `Tally.links_of_merged`, of the aliases alone. `is_shared` says whether its entity's own label had it too."""
    found = [links for tallies in findings.values() for tally in tallies for links in tally.links_of_merged]
    links = pl.concat([pl.DataFrame(ALIAS_LINKS.empty_table()).drop("is_shared"), *found]).unique()
    as_merged = pl.struct(pl.col("alias", "other").replace(aliases["alias"], aliases["label"]), "relation", "outgoing")
    links = links.with_columns(is_shared=as_merged.is_duplicated())
    return links.filter(pl.col("alias").is_in(aliases["alias"].implode())).sort(pl.all())


def spill_input(
    scratch: Scratch, tasks: Tasks, aliases: pl.DataFrame, title: str, readers: Sequence[Reader]
) -> tuple[list[Block], list[Block], Findings]:
    """Returns the blocks of triples first, and then those that describe entities."""
    pieces = [(reader, piece) for reader in readers for piece in reader.pieces()]
    works = [Work(f"{title}-{number}", *pair) for number, pair in enumerate(pieces)]
    watch = _Watch(scratch.folder, readers, partial(tasks.report, f"Reading {title}"))
    results = []
    task = partial(spill_piece, scratch, aliases, watch if tasks.is_local else None)
    for work, result in zip(works, tasks.each(None, task, works), strict=True):
        watch(work, result.tally.bytes_read, result.disk)
        results.append(result)
    findings: Findings = {reader: [] for reader in readers}
    for work, result in zip(works, results, strict=True):
        findings[work.reader].append(result.tally)
    blocks = []
    for work, result in zip(works, results, strict=True):
        source, marked = work.reader.source, is_marked(work.reader, findings[work.reader])
        kinds = (kind_of(source.split, source.true), kind_of(source.split, source.true and not marked))
        blocks += [block._replace(kinds=kinds) for block in result.blocks]
    return blocks, [block for result in results for block in result.descriptions], findings


def count_buckets(blocks: Sequence[Block]) -> int:
    return max(1, math.ceil(sum(map(_weight, blocks))))


def deal_blocks(blocks: Sequence[Block], buckets: int) -> list[list[Block]]:
    """Runs of about equal weight."""
    groups: list[list[Block]] = [[] for _ in range(buckets)]
    total, before = sum(map(_weight, blocks)), 0.0
    for block in blocks:
        groups[min(buckets - 1, int(buckets * before / total))].append(block)
        before += _weight(block)
    return groups


def _weight(block: Block) -> float:
    """The share of a bucket that it fills."""
    return max(block.rows / BUCKET_ROWS, block.size / BUCKET_BYTES)


class _Watch:
    """Reports progress, and refuses as soon as what a source has given so far shows that the disk will not do."""

    def __init__(self, folder: AnyPath, readers: Sequence[Reader], report: Callable[[int, int], None]) -> None:
        self._folder, self._report = folder, report
        self._free = shutil.disk_usage(folder).free if isinstance(folder, Path) else None
        self._sizes = {reader: reader.source.size for reader in readers}
        self._pieces: dict[Reader, dict[str, tuple[int, int]]] = {reader: {} for reader in readers}
        self._size, self._read, self._needed = sum(self._sizes.values()), 0, 0
        self._lock = threading.Lock()
        report(0, self._size)

    def __call__(self, work: Work, read: int, disk: int) -> None:
        with self._lock:
            pieces, before = self._pieces[work.reader], self._projected(work.reader)
            self._read += read - pieces.get(work.name, (0, 0))[0]
            pieces[work.name] = (read, disk)
            self._needed += self._projected(work.reader) - before
        if self._free is not None and self._needed > self._free:
            raise UserError(
                f"Preparing this input needs {in_bytes(self._needed)} of disk or more, but "
                f"{self._folder.parent.parent} has {in_bytes(self._free)} free. Free some, or give an --out on "
                "another disk."
            )
        self._report(self._read, self._size)

    def _projected(self, reader: Reader) -> int:
        read, disk = (sum(piece[place] for piece in self._pieces[reader].values()) for place in (0, 1))
        return disk * self._sizes[reader] // read if read else disk
