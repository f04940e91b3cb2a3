"""Each entity's links in train: its degree, its capped list of neighbours, and the relations that it takes part in."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.core.hashing import Purpose, hash_ids, pack, permute_ids, sorted_with_order
from kg_dist.preparation import blocks
from kg_dist.preparation.ids import entity_tags
from kg_dist.preparation.kinds import TRAIN
from kg_dist.preparation.pairs import Rows, starts_run
from kg_dist.preparation.scratch import Column, Scratch, arrays

LINKS, NEIGHBOURS = "links", "neighbours"
_COLUMNS = ("entity", "neighbour", "role")


class Gathered(NamedTuple):
    degrees: NDArray[np.int64]
    """[the range's entities]: their training triples, a self-loop counting twice."""
    ends: NDArray[np.int64]
    """[relations, 2]: the distinct heads and tails among them."""
    list_lengths: Counter[int]


def send_links(scratch: Scratch, seed: int, entity_count: int, bucket: int, rows: Rows) -> None:
    """Each training triple goes to both its ends, with their role: twice the relation, plus one for the tail.

    Of the triples between two entities, a seeded one of the heaviest makes them neighbours; the others go with the
    neighbour -1.
    """
    rows = rows.take(rows.kind == TRAIN)
    pair, weights = rows.pair(), None if rows.weight is None else rows.weight.astype(np.float32)
    is_chosen = np.zeros(len(pair), bool)
    if weights is None:
        is_chosen[_one_of_each(pair, seed)] = True
    else:
        is_first = starts_run(pair)
        heaviest = np.flatnonzero(
            weights == np.maximum.reduceat(weights, np.flatnonzero(is_first))[is_first.cumsum() - 1]
        )
        is_chosen[heaviest[_one_of_each(pair[heaviest], seed)]] = True
    is_chosen &= rows.head != rows.tail
    entities = np.concatenate([rows.head, rows.tail])
    neighbours = np.where(is_chosen, np.stack([rows.tail, rows.head]), -1).ravel()
    roles = np.concatenate([2 * rows.relation, 2 * rows.relation + 1])
    links = dict(zip(_COLUMNS, (entities, neighbours, roles), strict=True))
    links |= {} if weights is None else {"weight": np.tile(weights, 2)}
    scratch.send(LINKS, bucket, links, scratch.by_id(entities, entity_count))


def _one_of_each(pair: NDArray[np.uint64], seed: int) -> NDArray[np.intp]:
    """A seeded position in each run of equal pairs."""
    starts = np.flatnonzero(starts_run(pair))
    sizes = np.diff(starts, append=len(pair))
    several = np.flatnonzero(sizes > 1)
    draws = hash_ids(seed, Purpose.NEIGHBOUR_LINK, pair[starts[several]]) >> np.uint64(1)
    starts[several] += draws.astype(np.int64) % sizes[several]
    return starts


def gather_links(scratch: Scratch, seed: int, fanout: int, counts: tuple[int, int], bucket: int) -> Gathered:
    """counts: of entities and relations. Saves the lists of a range of ids: distinct neighbours, in seeded order.

    Links are taken a load at a time and cut down after each, so a hub needs no more memory than any other entity.
    The order follows the labels, so that a model which goes on with a grown graph samples mostly the same neighbours.
    """
    entity_count, relation_count = counts
    start, stop = scratch.id_range(bucket, entity_count)
    tags = entity_tags(scratch)
    keys = hash_ids(seed, Purpose.NEIGHBOUR_ORDER, tags[start:stop]).astype(np.uint32)
    degrees, taken_roles = np.zeros(stop - start, np.int64), np.empty(0, np.uint64)
    kept: list[Column] = []
    for entities, neighbours, roles, *weights in _loads(scratch, bucket):
        entities = entities - start
        degrees += np.bincount(entities, minlength=len(degrees))
        taken_roles = np.sort(np.concatenate([taken_roles, pack(entities, roles)]))
        taken_roles = taken_roles[starts_run(taken_roles)]
        is_neighbour = neighbours >= 0
        new = [column[is_neighbour] for column in (entities, neighbours, roles, *weights)]
        joined = [np.concatenate(both) for both in zip(kept, new, strict=True)] if kept else new
        kept = _first_neighbours(joined, keys, tags, fanout)

    entities, neighbours, roles = kept[:3]
    lengths = np.bincount(entities, minlength=len(degrees))
    offsets = np.concatenate([[0], lengths.cumsum()])
    lists = {"neighbours": neighbours, "relations": roles >> 1, "outgoing": roles & 1 == 0}
    scratch.save_rows(
        NEIGHBOURS, bucket, {name: pa.LargeListArray.from_arrays(offsets, flat) for name, flat in lists.items()}
    )
    ends = np.bincount(taken_roles.astype(np.uint32), minlength=2 * relation_count).reshape(-1, 2)
    return Gathered(degrees, ends, histogram(lengths))


def histogram(values: Column) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _loads(scratch: Scratch, bucket: int) -> Iterator[list[Column]]:
    waiting = []
    for sender, links in enumerate(scratch.receive(LINKS, bucket), start=1):
        waiting.append(links)
        if sum(map(len, waiting)) >= 2 * blocks.BUCKET_ROWS or sender == scratch.buckets:
            columns, waiting = arrays(pa.Table.from_batches(waiting), *links.column_names), []
            yield columns


def _first_neighbours(
    links: list[Column], keys: NDArray[np.uint32], tags: NDArray[np.uint32], fanout: int
) -> list[Column]:
    """links: the entity's place in `keys`, the neighbour, the role and any weight.

    Returns them by entity, then in seeded order: that of a draw without replacement, in proportion to the weights.
    """
    entities, neighbours, _, *weights = links
    draws = permute_ids(tags.take(neighbours), keys.take(entities))
    if weights:
        # Efraimidis and Spirakis: each link waits an exponential time, at the rate of its weight.
        waits = -np.log1p(-(draws + 0.5) / 2**32) / weights[0]
        by_wait = pl.DataFrame({"entity": entities, "wait": waits, "neighbour": neighbours})
        order = by_wait.select(pl.arg_sort_by(by_wait.columns)).to_series().to_numpy()
    else:
        rising, order = sorted_with_order(pack(entities, draws))
        # A few of a hub's neighbours share a tag.
        repeats = np.flatnonzero(rising[1:] == rising[:-1])
        tied = np.union1d(repeats, repeats + 1)
        order[tied] = order[tied][np.lexsort((neighbours[order[tied]], rising[tied]))]
    lengths = np.bincount(entities, minlength=len(keys))
    kept = lengths.clip(max=fanout)
    dropped_before = (lengths - kept).cumsum() - (lengths - kept)
    order = order[np.arange(kept.sum()) + np.repeat(dropped_before, kept)]
    return [column.take(order) for column in links]
