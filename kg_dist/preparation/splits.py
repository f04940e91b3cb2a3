"""A seeded split that does not depend on the order of rows, and leaves every entity and relation in train.

What is held out together is a unit: a triple with its twins, or all the triples of a head or tail. A unit is known by
the seeded hash of its labels, its `order`. Each entity and each relation pins the last unit that it occurs in, and the
first of the other units are held out.

A unit may be bound to a split beforehand, as by a warm start. That is its `fate`, which rides in the two lowest bits
of its order.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.config.schema import SplitOptions
from kg_dist.core.hashing import Purpose, hash_ids, pack, sorted_with_order
from kg_dist.preparation.ancestry import NEW, Ancestry
from kg_dist.preparation.ids import RELATIONS, entity_tags
from kg_dist.preparation.kinds import FALSE, TEST, TRAIN, VALID
from kg_dist.preparation.pairs import Rows, starts_run
from kg_dist.preparation.scratch import Scratch, arrays
from kg_dist.preparation.twins import TwinGroups
from kg_dist.store.lineage import hash_labels

UNITS, MENTIONS, PINS = "units", "mentions", "pins"
_PLACES = f"{UNITS}/places"
_STAYS, _KEPT_TEST, _KEPT_VALID, _FREE = range(4)
"""The fates. A unit has the lowest of its triples'."""
_FATE_BITS, _FATE_MASK = np.uint64(2), np.uint64(3)
_NEVER = np.uint64(2**64 - 1)
"""Comes after every unit. A triple that stays in train anyway has this place, and so pins what it names at no cost."""
_MOST_OF_THE_NEW = 0.5

Orders = NDArray[np.uint64]


class Quota(NamedTuple):
    """Counts units."""

    first_ranks: NDArray[np.int64]
    """For each bucket of units, the free ones before it."""
    test: int
    held_out: int
    """Of the free ones, like `test`."""
    total: int
    valid: int
    """With those that a warm start keeps there."""
    asked: int
    missing: int


@dataclass(frozen=True)
class Splitter:
    """Draws from the triples that are in train so far."""

    scratch: Scratch
    options: SplitOptions
    seed: int
    entity_count: int
    is_chosen: NDArray[np.bool_]
    """[relations]: whether its triples may be held out."""
    twin_classes: NDArray[np.int64]
    """[relations]"""
    ancestry: Ancestry | None = None
    since: float | None = None
    """Earlier triples stay in train."""

    def announce(self, bucket: int, rows: Rows) -> None:
        """Ask for the ranks of a bucket's units, and tell each entity and relation of them."""
        scratch, is_true = self.scratch, rows.kind == TRAIN
        is_barred, rows = self._is_held_out_already(rows)[is_true], rows.take(is_true)
        groups, is_chosen = TwinGroups(rows, self.twin_classes), self.is_chosen[rows.relation]
        fates = groups.spread(np.minimum, np.where(is_barred, np.uint8(_STAYS), self._fates(rows)))
        orders = self._orders(rows) & ~_FATE_MASK | fates
        asked = orders[is_chosen]
        if self.options.by != "triple":  # A hub's triples are one unit, which must not fill a bucket.
            asked, places = np.unique(asked, return_inverse=True)
            scratch.save(_PLACES, bucket, {"place": places})
        scratch.send(UNITS, bucket, {"order": asked}, scratch.by_hash(asked), asks=True)

        # With the fate in front, a free unit is pinned before one that an earlier run held out.
        places = np.where(is_chosen & (fates != _STAYS), orders << np.uint64(62) | orders >> _FATE_BITS, _NEVER)
        units = {"place": groups.spread(np.minimum, places)}
        if self.options.by != "triple":  # Twins may have two heads, and stay in train only if both do.
            units["second"] = groups.spread(np.maximum, np.where(places == _NEVER, 0, places))
        self._mention(bucket, rows, units)

    def pin(self, bucket: int) -> None:
        """Find the last unit of each entity or relation in a range of ids."""
        start, stop = self.scratch.id_range(bucket, self.entity_count + len(self.is_chosen))
        last, second = np.zeros((2, stop - start), np.uint64)
        for mentions in self.scratch.receive(MENTIONS, bucket):
            ids, places = arrays(mentions, "id", "place")
            np.maximum.at(last, ids - start, places)
        for mentions in self.scratch.receive(MENTIONS, bucket) if self.options.by != "triple" else ():
            ids, places, seconds = arrays(mentions, "id", "place", "second")
            np.maximum.at(second, ids - start, np.where(places == last[ids - start], seconds, 0))
        pins = np.concatenate([last, second])
        pins = pins[(pins != 0) & (pins != _NEVER)] << _FATE_BITS
        self.scratch.send(PINS, bucket, {"order": pins}, self.scratch.by_hash(pins))

    def rank(self, bucket: int) -> NDArray[np.int64]:
        """Answer each free unit with its rank in the bucket, and any other with -1 less its fate. Counts the fates."""
        received = list(self.scratch.receive(UNITS, bucket))
        (asked,) = arrays(pa.Table.from_batches(received), "order")
        in_order, by_order = sorted_with_order(asked)
        starts = starts_run(in_order >> _FATE_BITS)
        units, fates = in_order[starts] & ~_FATE_MASK, (in_order[starts] & _FATE_MASK).astype(np.int8)
        pins = np.sort(np.concatenate([batch["order"] for batch in self.scratch.receive(PINS, bucket)]))
        fates[np.searchsorted(units, pins)] = _STAYS
        is_free = fates == _FREE
        ranks = np.empty(len(asked), np.int32)
        ranks[by_order] = np.where(is_free, is_free.cumsum() - 1, -1 - fates)[starts.cumsum() - 1]
        self.scratch.answer(UNITS, bucket, ranks, received)
        return np.bincount(fates, minlength=_FREE + 1)

    def quota(self, counts: list[NDArray[np.int64]]) -> Quota:
        """counts: what `rank` gave for each bucket."""
        fates, free = np.sum(counts, axis=0).tolist(), np.array(counts)[:, _FREE]
        total = sum(fates)
        valid, test = round(total * self.options.valid), round(total * self.options.test)
        more_valid, more_test = max(0, valid - fates[_KEPT_VALID]), max(0, test - fates[_KEPT_TEST])
        wanted = more_valid + more_test
        # A model that was trained on all its triples leaves only the new ones to draw from, and must learn some too.
        are_new = self.ancestry and self.ancestry.knows_its_split
        most = max(_MOST_OF_THE_NEW, 2 * (self.options.valid + self.options.test)) if are_new else 1
        drawn = min(wanted, fates[_FREE], round(most * fates[_FREE]))
        drawn_test = round(drawn * more_test / max(1, wanted))
        all_valid = fates[_KEPT_VALID] + drawn - drawn_test
        return Quota(free.cumsum() - free, drawn_test, drawn, total, all_valid, valid + test, wanted - drawn)

    def assign(self, quota: Quota, bucket: int, rows: Rows) -> Rows:
        kinds, is_true, is_false = rows.kind.copy(), rows.kind == TRAIN, rows.kind == TRAIN + FALSE
        ranks, answering = self.scratch.answers(UNITS, bucket)
        splits = _split_at(quota.first_ranks[answering] + ranks, quota.test, quota.held_out)
        splits[ranks < 0] = np.array([TRAIN, TEST, VALID], np.uint8)[-1 - ranks[ranks < 0]]
        if self.options.by != "triple":
            splits = splits[arrays(self.scratch.load(_PLACES, bucket), "place")[0]]
        kinds[is_true] = self._with_twins(rows.take(is_true), splits)
        if is_false.any():
            # False triples are never trained on as true, so none is pinned, and their shares need not be exact.
            false = rows.take(is_false)
            fractions = np.where(self._is_held_out_already(rows)[is_false], 1, self._orders(false) / 2.0**64)
            splits = _split_at(fractions, self.options.test, self.options.test + self.options.valid)
            kinds[is_false] = FALSE + self._with_twins(false, splits[self.is_chosen[false.relation]])
        return rows._replace(kind=kinds)

    def _with_twins(self, rows: Rows, splits: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """splits: of the rows of the chosen relations. Returns those of all: each takes its twins out of train."""
        everyone = np.full(len(rows.kind), TRAIN, np.uint8)
        everyone[self.is_chosen[rows.relation]] = splits
        return TwinGroups(rows, self.twin_classes).spread(np.maximum, everyone)

    def _is_held_out_already(self, rows: Rows) -> NDArray[np.bool_]:
        """[rows]: whether a given split has the triple in its test too."""
        if not (is_held_out := rows.kind % FALSE != TRAIN).any():
            return is_held_out
        is_directed = self.twin_classes[rows.relation] < 0
        triple = starts_run(rows.pair(), rows.relation, rows.is_reversed() & is_directed).cumsum()
        return np.isin(triple, triple[is_held_out], kind="table")

    def _fates(self, rows: Rows) -> NDArray[np.uint8]:
        fates = np.full(len(rows.kind), _FREE, np.uint8)
        if self.ancestry:
            by_split = np.full(NEW + 1, _STAYS, np.uint8)
            by_split[NEW] = _FREE
            by_split[VALID] = _KEPT_VALID if self.options.valid else _STAYS
            by_split[TEST] = _KEPT_TEST if self.options.test else _STAYS
            fates = by_split[self.ancestry.earlier_splits(self.scratch, rows, self.twin_classes)]
        if self.since is not None and rows.time is not None:
            fates[rows.time < self.since] = _STAYS
        return fates

    def _orders(self, rows: Rows) -> Orders:
        """Labels are hashed rather than ids, which move when the graph grows."""
        tags = entity_tags(self.scratch)
        if self.options.by != "triple":
            return hash_ids(self.seed, Purpose.SPLIT, tags[getattr(rows, self.options.by)])
        relations = hash_labels(self.scratch.load(RELATIONS, 0)["label"], self.seed)
        has_twins = self.twin_classes >= 0
        relations[has_twins] = relations[self.twin_classes[has_twins]]
        heads, tails = tags[rows.head], tags[rows.tail]
        is_turned = has_twins[rows.relation] & (heads > tails)
        ends = pack(np.where(is_turned, tails, heads), np.where(is_turned, heads, tails))
        return hash_ids(self.seed, Purpose.SPLIT, ends, relations[rows.relation])

    def _mention(self, bucket: int, rows: Rows, units: dict[str, Orders]) -> None:
        """units: [rows] each. Relations get the ids after the entities', and hear only of their last unit here."""
        last = np.zeros(len(self.is_chosen), np.uint64)
        np.maximum.at(last, rows.relation, units["place"])
        is_last = (units["place"] == last[rows.relation]) & (units["place"] != _NEVER)
        stay = np.flatnonzero(last == _NEVER)
        relations = np.concatenate([rows.relation[is_last], stay]) + self.entity_count
        ids = np.concatenate([rows.head, rows.tail, relations], dtype=np.uint32, casting="unsafe")
        mentions = {
            name: np.concatenate([column, column, column[is_last], last[stay]]) for name, column in units.items()
        }
        receivers = self.scratch.by_id(ids, self.entity_count + len(self.is_chosen))
        self.scratch.send(MENTIONS, bucket, {"id": ids, **mentions}, receivers)


def _split_at(places: NDArray[np.number], test: float, held_out: float) -> NDArray[np.uint8]:
    return np.array([TEST, VALID, TRAIN], np.uint8)[(places >= test).astype(np.uint8) + (places >= held_out)]
