"""The entities' words and letters as lists of hashes, and who names whom."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.graph.keys import pair_key
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import all_within, matches, sorted_distinct
from kg_dist.ops.caching import compiled
from kg_dist.text.texts import letter_runs, listed, with_rarity, words

_START, _LETTERS, _LONGEST_MENTION, _MOST_ALIKE = 5, 16, 3, 300


class Lists(NamedTuple):
    """Each entity's terms, end to end."""

    offsets: Ids
    terms: Ids
    weights: NDArray[np.float32]

    @classmethod
    def of(cls, rows: pl.DataFrame, count: int, is_sorted: bool = False) -> "Lists":
        """rows: `entity`, `term` and perhaps `weight`, by entity. is_sorted: each list is to be in order of hash."""
        rows = rows.with_columns(pl.col("term").hash().reinterpret(signed=True))
        rows = rows.sort("entity", "term") if is_sorted else rows
        weights = rows["weight"] if "weight" in rows.columns else pl.zeros(len(rows), eager=True)
        offsets = rows["entity"].to_numpy().searchsorted(np.arange(count + 1))
        return cls(offsets, rows["term"].to_numpy(writable=True), weights.cast(pl.Float32).to_numpy(writable=True))

    def of_each(self, entities: Ids) -> tuple[Ids, Ids]:
        """Each term of those, after its entity's position."""
        positions, places = all_within(self.offsets[entities], self.offsets[entities + 1])
        return positions, self.terms[places]


@compiled(error_model="numpy", forceinline=True, _nrt=False)
def cosine_of(lists: Lists, one: int, other: int) -> float:
    """Of two sorted lists."""
    at, there, total = lists.offsets[one], lists.offsets[other], 0.0
    while at < lists.offsets[one + 1] and there < lists.offsets[other + 1]:
        mine, theirs = lists.terms[at], lists.terms[there]
        if mine == theirs:
            total += lists.weights[at] * lists.weights[there]
        at, there = at + (mine <= theirs), there + (theirs <= mine)
    return total


class Spelling(NamedTuple):
    name: Lists
    description: Lists
    """Their words in order, without endings. A name's have their rarity."""
    starts: Lists
    """Sorted: the first letters of a description's words."""
    stems: Lists
    """Sorted, with TF-IDF weights, of both."""
    trigrams: Lists
    letters: NDArray[np.uint32]
    """[entities, 16]: the name's first, and then zeros."""
    own_start: Ids
    mentions: NDArray[np.float32]
    namesakes: NDArray[np.float32]
    """[entities]: the logarithms of how many descriptions name each, and of how many entities have its name."""


class Mentions:
    """Finds the entities that an anchor's description names, that name it, or whose name starts like its own."""

    def __init__(self, texts: pl.DataFrame) -> None:
        count, whole = len(texts), {column: words(texts[column]) for column in ("name", "description")}
        ending = pl.element().str.replace(r"^(.{3,}?)(?:ies|es|ed|ing|[sey])$", "${1}")
        name, description = (listed(each.list.eval(ending)) for each in whole.values())
        term, entity = pl.col("term"), pl.col("entity")
        names = name.group_by("entity", maintain_order=True).agg(term.str.join(" "))
        phrases = pl.concat(
            description.select(
                "entity",
                term=pl.when(entity == entity.shift(1 - size)).then(
                    pl.concat_str((term.shift(-at) for at in range(size)), separator=" ")
                ),
            )
            for size in range(1, 1 + _LONGEST_MENTION)
        )
        phrases = phrases.filter(term.is_in(names["term"].implode())).unique()
        starts = listed(whole["name"].list.head(1)).with_columns(term.str.head(_START))
        self._routes = [_route(*each, count) for each in ((phrases, names), (names, phrases), (starts, starts))]

        def counted(rows: pl.DataFrame) -> NDArray[np.float32]:
            found, own = np.zeros(count, np.float32), names.join(rows.group_by("term").len(), "term")
            found[own["entity"].to_numpy()] = np.log1p(own["len"].to_numpy())
            return found

        both = pl.concat([name, description]).unique()
        rarity = both.group_by("term").agg(weight=(1 + count / pl.len()).log())
        own_start, first = np.zeros(count, np.int64), Lists.of(starts, count)
        own_start[starts["entity"].to_numpy()] = first.terms
        letters = whole["name"].list.join(" ").str.head(_LETTERS).to_numpy().astype(f"U{_LETTERS}")
        self.spelling = Spelling(
            Lists.of(name.join(rarity, "term", maintain_order="left"), count),
            Lists.of(description, count),
            Lists.of(listed(whole["description"]).with_columns(term.str.head(_START)).unique(), count, True),
            Lists.of(with_rarity(both.sort(pl.all()), count), count, True),
            Lists.of(with_rarity(letter_runs(whole["name"], 3), count), count, True),
            letters.view(np.uint32).reshape(count, _LETTERS),
            own_start,
            counted(phrases),
            counted(names),
        )

    def of(self, anchors: Ids) -> Ids:
        """Sorted keys, each of an anchor's position and an entity."""
        found = []
        for own, terms, entities in self._routes:
            positions, asked = own.of_each(anchors)
            asking, places = matches(terms, asked, asked)
            found.append(pair_key(positions[asking], entities[places]))
        return sorted_distinct(np.concatenate(found))


def _route(own: pl.DataFrame, others: pl.DataFrame, count: int) -> tuple[Lists, Ids, Ids]:
    """From an entity's terms to the entities that have them too. A term that too many have leads nowhere."""
    others = others.filter(pl.len().over("term") <= _MOST_ALIKE)
    others = others.with_columns(pl.col("term").hash().reinterpret(signed=True)).sort("term")
    return Lists.of(own, count, True), others["term"].to_numpy(), others["entity"].to_numpy().astype(np.int64)
