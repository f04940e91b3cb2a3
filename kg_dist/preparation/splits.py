"""A seeded split that does not depend on the order of rows, and leaves every entity and relation in train.

What is held out together is a unit: a triple, both directions of a symmetric one, or all the triples of a head or tail.
A unit is known by its seeded hash, its `order`. Each entity and each relation pins the last unit that it occurs in, and
the first of the other units are held out.
"""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.config.schema import SplitOptions
from kg_dist.core.hashing import Purpose, hash_ids, pack, sorted_with_order
from kg_dist.preparation.kinds import FALSE, TEST, TRAIN, VALID
from kg_dist.preparation.pairs import Rows, starts_run
from kg_dist.preparation.scratch import Scratch, arrays

log = logging.getLogger(__name__)

UNITS, MENTIONS, PINS = "units", "mentions", "pins"
_NEVER = np.uint64(2**64 - 1)
"""The order of a triple whose relation is not held out. It pins whatever it names at no cost."""

Orders = NDArray[np.uint64]


class Quota(NamedTuple):
    first_ranks: NDArray[np.int64]
    """For each bucket of units, the free ones before it."""
    test: int
    held_out: int


@dataclass(frozen=True)
class Splitter:
    scratch: Scratch
    options: SplitOptions
    seed: int
    entity_count: int
    is_chosen: NDArray[np.bool_]
    """[relations]: whether its triples may be held out."""
    is_symmetric: NDArray[np.bool_]

    def announce(self, bucket: int, rows: Rows) -> Orders:
        """Ask for the ranks of a bucket's units, and tell each entity of them. Returns each relation's last order."""
        scratch, rows = self.scratch, rows.take(rows.kind == TRAIN)
        orders = self._orders(rows)
        units = orders[self.is_chosen[rows.relation]]
        # A hub's triples are one unit, which must not fill a bucket.
        asked = np.unique(units) if self.options.by != "triple" else units
        scratch.send(UNITS, bucket, {"order": asked}, scratch.by_hash(asked), asks=True)
        entities = np.concatenate([rows.head, rows.tail])
        mentions = {"entity": entities, "order": np.tile(orders, 2)}
        scratch.send(MENTIONS, bucket, mentions, scratch.by_id(entities, self.entity_count))
        last = np.zeros(len(self.is_chosen), np.uint64)
        np.maximum.at(last, rows.relation, orders)
        return last

    def pin(self, bucket: int) -> None:
        """Find the last unit of each entity in a range of ids."""
        start, stop = self.scratch.id_range(bucket, self.entity_count)
        last = np.zeros(stop - start, np.uint64)
        for mentions in self.scratch.receive(MENTIONS, bucket):
            entities, orders = arrays(mentions, "entity", "order")
            np.maximum.at(last, entities - start, orders)
        last = last[(last != 0) & (last != _NEVER)]
        self.scratch.send(PINS, bucket, {"order": last}, self.scratch.by_hash(last))

    def rank(self, relation_pins: Orders, bucket: int) -> tuple[int, int]:
        """Answer each unit with its rank among the bucket's free ones, or -1. Returns the units, and the free ones."""
        received = list(self.scratch.receive(UNITS, bucket))
        (asked,) = arrays(pa.Table.from_batches(received), "order")
        in_order, by_order = sorted_with_order(asked)
        starts = starts_run(in_order)
        units = in_order[starts]
        pins = np.sort(np.concatenate([relation_pins, *(b["order"] for b in self.scratch.receive(PINS, bucket))]))
        places = np.searchsorted(units, pins[pins != _NEVER])
        is_free = np.ones(len(units), bool)
        is_free[places[np.append(units, _NEVER)[places] == pins[: len(places)]]] = False
        ranks = np.empty(len(asked), np.int32)
        ranks[by_order] = np.where(is_free, is_free.cumsum() - 1, -1)[starts.cumsum() - 1]
        self.scratch.answer(UNITS, bucket, ranks, received)
        return len(units), int(is_free.sum())

    def quota(self, counts: list[tuple[int, int]]) -> Quota:
        """counts: what `rank` gave for each bucket."""
        options, (units, free) = self.options, np.array(counts).T
        total, available = int(units.sum()), int(free.sum())
        asked = round(total * options.valid) + round(total * options.test)
        if available < asked:
            fix = " Name the relations to hold out with split.relations." * (
                options.by != "triple" and not options.relations
            )
            log.warning(
                "Only %d of the %d %ss asked for can be held out: train needs the others to see every entity and "
                "relation.%s",
                *(available, asked, options.by, fix),
            )
        elif not asked:
            log.warning("Nothing is held out: split.valid and split.test take none of only %d %ss.", total, options.by)
        held_out = min(asked, available)
        return Quota(free.cumsum() - free, round(held_out * options.test / (options.valid + options.test)), held_out)

    def assign(self, quota: Quota, bucket: int, rows: Rows) -> Rows:
        is_chosen, kinds = self.is_chosen[rows.relation], rows.kind.copy()
        true, false = is_chosen & (kinds == TRAIN), is_chosen & (kinds == TRAIN + FALSE)
        local, answering = self.scratch.answers(UNITS, bucket)
        ranks = np.where(local < 0, quota.held_out, quota.first_ranks[answering] + local)
        if self.options.by != "triple":
            ranks = ranks[np.unique(self._orders(rows.take(true)), return_inverse=True)[1]]
        kinds[true] = _split_at(ranks, quota.test, quota.held_out)
        # False triples are never trained on, so none is pinned, and their shares need not be exact.
        fractions = self._orders(rows.take(false)) / 2.0**64
        kinds[false] = FALSE + _split_at(fractions, self.options.test, self.options.test + self.options.valid)
        return rows._replace(kind=kinds)

    def _orders(self, rows: Rows) -> Orders:
        if self.options.by == "triple":
            ends = pack(rows.head, rows.tail)
            if self.is_symmetric.any():
                ends = np.where(self.is_symmetric[rows.relation], rows.pair(), ends)
            orders = hash_ids(self.seed, Purpose.SPLIT, ends, rows.relation)
        else:
            orders = hash_ids(self.seed, Purpose.SPLIT, getattr(rows, self.options.by))
        return orders if self.is_chosen.all() else np.where(self.is_chosen[rows.relation], orders, _NEVER)


def _split_at(places: NDArray[np.number], test: float, held_out: float) -> NDArray[np.uint8]:
    return np.array([TEST, VALID, TRAIN], np.uint8)[(places >= test).astype(np.uint8) + (places >= held_out)]
