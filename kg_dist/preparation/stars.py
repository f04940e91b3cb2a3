"""Groups the training triples into stars, and those into blocks that carry their entities' sampled neighbours.

A triple belongs to the star of its commoner end, whose row and neighbours then serve many triples. It reads a finished
graph and needs no Polars, so a run's workers can do it too, for a graph whose blocks are absent or lack what they need.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kg_dist.core.hashing import Purpose, hash_ids, pack, sorted_with_order
from kg_dist.core.paths import AnyPath
from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Ids, Queries, with_inverses
from kg_dist.graph.search import list_entries, sorted_distinct
from kg_dist.preparation.scratch import Column, Scratch, arrays
from kg_dist.store.checksums import Checksums
from kg_dist.store.graph import COLUMNS, SCRATCH, PreparedGraph, Triples, shard_range
from kg_dist.store.stars import Lists, StarBlock, Stars, write_block

RunTasks = Callable[[str, Callable[[int], Any], Sequence[int]], list[Any]]
"""Takes a title, a task and its items. Returns all results, in order."""

TRIPLES_PER_STAR = 64
"""A larger star is cut into pieces of about this size at most, or one worker would see all of a hub's triples."""
_USUAL_BLOCKS, _FEWEST_BLOCKS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 4, 256, 2**17
_FALSE_ANSWERS_PER_QUERY = 8
_ENDS, _DEGREES, _COUNTS, _TRIPLES, _FALSE, _MEMBERS, _LISTS = (
    "ends", "degrees", "counts", "triples", "false", "members", "lists"
)  # fmt: skip


class _Job(NamedTuple):
    """A task takes one of the graph's partitions of triples or of entities, or as large a range of the blocks."""

    graph: PreparedGraph
    lists: Lists
    folder: AnyPath
    scratch: Scratch
    blocks: int

    def owners(self, ids: Column, count: int) -> Column:
        """The task whose `shard_range` of `count` holds each id."""
        return ((ids.astype(np.int64) + 1) * self.graph.partitions - 1) // count

    def range_of(self, part: int, count: int) -> tuple[int, int]:
        return shard_range(count, part, self.graph.partitions)

    def received(self, name: str, part: int) -> pa.Table:
        return pa.Table.from_batches(self.scratch.receive(name, part))


def write_stars(graph: PreparedGraph, lists: Lists, folder: AnyPath, run: RunTasks, finishes: bool = True) -> None:
    """finishes: false for all but one of several workers that call this together."""
    triples, parts = graph.triple_count("train"), range(graph.partitions)
    blocks = max(min(triples // _SMALLEST_BLOCK, _USUAL_BLOCKS), _FEWEST_BLOCKS, math.ceil(triples / _LARGEST_BLOCK))
    job = _Job(graph, lists, folder, Scratch(folder / SCRATCH, graph.partitions), blocks)
    run("Counting degrees", partial(_send_ends, job), parts)
    run("Adding up degrees", partial(_save_degrees, job), parts)
    run("Forming stars", partial(_deal_triples, job), parts)
    lengths = run("Adding their neighbours", partial(_send_lists, job), parts)
    written = run("Writing stars", partial(_write_blocks, job), parts)
    if finishes:
        Scratch(folder).discard(SCRATCH)
        sizes = [size for some, _ in written for size in some]
        checksums = {name: value for _, some in written for name, value in some.items()}
        list_lengths = [int(sum(counts)) for counts in zip_longest(*lengths, fillvalue=0)]
        Stars.finish(folder, graph, lists, sizes, list_lengths, checksums)


def _send_ends(job: _Job, part: int) -> None:
    triples, weights = job.graph.training_part(part)
    ends = triples[:, ::2].astype(np.int32).ravel()
    columns = {"entity": ends} | ({} if weights is None else {"weight": weights.repeat(2)})
    job.scratch.send(_ENDS, part, columns, job.owners(ends, job.graph.entity_count))


def _save_degrees(job: _Job, part: int) -> None:
    start, stop = job.range_of(part, job.graph.entity_count)
    counts, degrees = np.zeros(stop - start, np.int64), np.zeros(stop - start)
    for ends in job.scratch.receive(_ENDS, part):
        entities, *weights = arrays(ends, *ends.column_names)
        counts += np.bincount(entities - start, minlength=len(counts))
        degrees += np.bincount(entities - start, weights[0] if weights else None, len(counts))
    job.scratch.save(_DEGREES, part, {"degree": degrees.astype(np.float32)})
    # Every task reads all of these. A hub beyond 16 bits has pieces enough.
    job.scratch.save(_COUNTS, part, {"count": counts.clip(max=2**16 - 1).astype(np.uint16)})


def _deal_triples(job: _Job, part: int) -> None:
    graph, scratch, seed = job.graph, job.scratch, job.graph.options["prepare.seed"]
    counts = np.concatenate([scratch.load(_COUNTS, each)["count"].to_numpy() for each in range(graph.partitions)])
    triples, weights = graph.training_part(part)
    heads, tails = triples[:, ::2].T.copy()
    of_heads, of_tails = counts.take(heads), counts.take(tails)
    centres = np.where(of_heads >= of_tails, heads, tails)
    pieces = np.maximum(of_heads, of_tails).astype(np.uint64) // np.uint64(TRIPLES_PER_STAR) + np.uint64(1)
    piece = hash_ids(seed, Purpose.STARS, pack(heads, tails)) % pieces
    blocks = (hash_ids(seed, Purpose.STARS, pack(piece, centres)) % np.uint64(job.blocks)).astype(np.int64)
    extra = {"centre": centres.astype(np.int32)} | ({} if weights is None else {"weight": weights})
    scratch.send(_TRIPLES, part, _columns(triples, blocks) | extra, job.owners(blocks, job.blocks))

    members = [pair_key(heads, blocks), pair_key(tails, blocks)]
    if graph.triple_count("train", true=False):
        false, beside = _false_triples(graph, triples)
        scratch.send(_FALSE, part, _columns(false, blocks[beside]), job.owners(blocks[beside], job.blocks))
        members += [pair_key(false[:, end], blocks[beside]) for end in (0, 2)]
    keys = sorted_distinct(np.concatenate(members))
    scratch.send_in_order(_MEMBERS, part, {"key": keys}, job.owners(high_of(keys), graph.entity_count))


def _columns(triples: Triples, blocks: Ids) -> dict[str, Column]:
    return dict(zip(COLUMNS, triples.T.astype(np.int32, order="C"), strict=True)) | {"block": blocks.astype(np.int32)}


def _false_triples(graph: PreparedGraph, triples: Triples) -> tuple[Triples, Ids]:
    """A few for each of the triples' queries that has some, and the position of the triple that each goes with."""
    queries = Queries.both_sides(triples, graph.relation_count)
    known = KnownTriples(graph, ["train"], truths=[False]).answers(queries)
    asking, starts, counts = known.answered()
    turns = np.arange(_FALSE_ANSWERS_PER_QUERY)
    firsts = hash_ids(graph.options["prepare.seed"], Purpose.FALSE_ANSWERS, *queries.take(asking)) >> np.uint64(2)
    which, turn = np.nonzero(turns < counts[:, None])
    answers = known.answers_at(starts[which] + (firsts.astype(np.int64)[which] + turn) % counts[which])
    beside, asks_head = np.divmod(asking[which], 2)
    false = triples[beside]
    false[np.arange(len(false)), np.where(asks_head, 0, 2)] = answers
    return false, beside


def _send_lists(job: _Job, part: int) -> NDArray[np.int64]:
    """Returns how many of the lists that it sent have each length."""
    graph, (longest, has_relations) = job.graph, job.lists
    start, stop = job.range_of(part, graph.entity_count)
    keys = sorted_distinct(job.received(_MEMBERS, part)["key"].to_numpy().copy())
    stored = graph.neighbour_part(part, ["neighbours", *["relations", "outgoing"] * has_relations])
    neighbours, *links = (_first(column, longest) for column in stored.columns)
    described = {
        "entity": np.arange(start, stop, dtype=np.int32),
        "degree": job.scratch.load(_DEGREES, part)["degree"],
        "blocks": np.bincount(high_of(keys) - start, minlength=stop - start).astype(np.int32),
        "neighbours": neighbours,
    }
    if links:
        relations, is_outgoing = (column.values.to_numpy(zero_copy_only=False) for column in links)
        relation_ids = with_inverses(relations, is_outgoing, graph.relation_count).astype(np.int32)
        described["relation_ids"] = pa.LargeListArray.from_arrays(neighbours.offsets, relation_ids)
    keys = np.sort(pair_key(low_of(keys), high_of(keys) - start))
    rows = pa.table(described).take(low_of(keys)).append_column("block", pa.array(high_of(keys).astype(np.int32)))
    job.scratch.send_in_order(_LISTS, part, rows, job.owners(high_of(keys), job.blocks))
    return np.bincount(np.diff(neighbours.offsets).take(low_of(keys)))


def _first(lists: pa.ChunkedArray, most: int) -> pa.LargeListArray:
    """As `pc.list_slice`, which is ten times slower and refuses to take none."""
    kept, entries = list_entries(pc.list_value_length(lists).to_numpy(), np.arange(len(lists)), most)
    return pa.LargeListArray.from_arrays(np.append(0, kept.cumsum()), pc.list_flatten(lists).to_numpy().take(entries))


def _write_blocks(job: _Job, part: int) -> tuple[list[int], Checksums]:
    first, stop = job.range_of(part, job.blocks)
    stored = job.received(_TRIPLES, part)
    stored = stored.take(sorted_with_order(pack(*arrays(stored, "block", "centre")))[1])
    has_false = job.graph.triple_count("train", true=False)
    false = job.received(_FALSE, part).sort_by("block") if has_false else stored.slice(0, 0)
    senders = [pa.Table.from_batches([batch]) for batch in job.scratch.receive(_LISTS, part)]
    sizes, checksums = [], Checksums()
    by_block = zip(*(_by_block(table, first, stop) for table in (stored, false, *senders)), strict=True)
    for number, (own, own_false, *members) in enumerate(by_block, first):
        entities = pa.concat_tables(members)
        has_relations = "relation_ids" in entities.column_names
        block = StarBlock(
            np.column_stack(arrays(own, *COLUMNS)),
            own["weight"].to_numpy() if "weight" in own.column_names else np.empty(0, np.float32),
            np.unique(np.column_stack(arrays(own_false, *COLUMNS)), axis=0),
            entities["entity"].to_numpy(),
            entities["degree"].to_numpy(),
            entities["blocks"].to_numpy(),
            pc.list_value_length(entities["neighbours"]).to_numpy().astype(np.int32),
            pc.list_flatten(entities["neighbours"]).to_numpy(),
            pc.list_flatten(entities["relation_ids"]).to_numpy() if has_relations else np.empty(0, np.int32),
        )
        sizes.append(len(own))
        checksums |= write_block(job.folder, number, block)
    return sizes, checksums


def _by_block(table: pa.Table, first: int, stop: int) -> list[pa.Table]:
    bounds = table["block"].to_numpy().searchsorted(np.arange(first, stop + 1, dtype=np.int32))
    return [table.slice(start, end - start) for start, end in pairwise(bounds.tolist())]
