"""The pairs of entities that may be one, and what speaks for and against each. No step looks at all pairs."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.duplicates.names import NAME_FEATURES, NameComparison
from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import find, sorted_distinct
from kg_dist.ops.caching import compiled
from kg_dist.rules.threads import on_threads
from kg_dist.text.spelling import Lists, cosine_of
from kg_dist.text.texts import letter_runs, listed, with_rarity, words

Floats = NDArray[np.float64]

FEATURES = (
    "names", "neighbours", "both", "shared neighbours", "words", "initials", "descriptions", "relations",
    "same name", "other digits", "other type", "linked", "other single answer", "fewer links", "no name",
    "lead", "least lead", "each other's best", "names' lead", "neighbours' lead", "more links",
    "two steps", "three steps", *NAME_FEATURES, "edits' lead", "matched words' lead", "names' least lead",
)  # fmt: skip
_CANDIDATES, _KEPT, _VISITED, _SKETCH = 8, 8, 500, 48
_MOSTLY_SINGLE = 1.1


class Entities(NamedTuple):
    texts: pl.DataFrame
    """`name`, `description`, and `type` as a code, with 0 for none."""
    edges: pl.DataFrame
    """`entity`, `relation` and `end`, for each direction of each triple."""


class PairFinder:
    def __init__(self, entities: Entities, may_differ_in_number: bool) -> None:
        """may_differ_in_number: whether names such as `Apollo 1` and `Apollo 11` may be of one entity."""
        self._may_differ_in_number = may_differ_in_number
        self._texts, self._edges, self.count = *entities, len(entities.texts)
        self._words, self._names = words(entities.texts["name"]), NameComparison(entities.texts["name"])

    def pairs(self, merged: Ids) -> tuple[Ids, NDArray]:
        """merged: [entities], the one that stands for each as a neighbour.

        Returns sorted keys of two ids, the lower first, and [pairs, FEATURES].
        """
        ends = self._edges.select("entity", term=pl.Series(merged).gather(self._edges["end"]))
        neighbours = self._lists(ends.unique())
        keys = sorted_distinct(np.concatenate([self._by_name, _sharing(neighbours)]))
        keys = keys if self._may_differ_in_number else keys[self._numbers_agree(high_of(keys), low_of(keys))]
        likeness = sum(_cosines(each, high_of(keys), low_of(keys)) for each in (self._trigrams, neighbours))
        keys = keys[_are_among_the_best(likeness, high_of(keys), low_of(keys), self.count)]
        features = np.empty((len(FEATURES), len(keys)), np.float32)
        for row, values in zip(features, self._features(keys, merged, ends, neighbours), strict=True):
            row[:] = values
        return keys, features.T

    def _features(self, keys: Ids, merged: Ids, ends: pl.DataFrame, neighbours: Lists) -> Iterator[NDArray]:
        """One at a time, so that they are not all held twice."""
        one, other = high_of(keys), low_of(keys)

        def leads(values: NDArray) -> Floats:
            _fill_leads(values.astype(np.float64), one, other, self.count, found := np.empty((2, len(keys))))
            return found

        names, alike = _cosines(self._trigrams, one, other), _cosines(neighbours, one, other)
        yield from (names, np.sqrt(alike), names * np.sqrt(alike))
        yield np.log1p(_cosines(neighbours._replace(weights=np.ones_like(neighbours.weights)), one, other))
        yield from (_cosines(lists, one, other) for lists in self._of_texts_and_relations)
        name, digits, types = self._facts
        is_named, links = (name[one] > 0) & (name[other] > 0), np.diff(neighbours.offsets)
        yield is_named & (name[one] == name[other])
        yield digits[one] != digits[other]
        yield (types[one] != types[other]) & (types[one] > 0) & (types[other] > 0)
        yield find(self._linked, keys)[1]
        yield np.log1p(self._other_single_answers(merged, one, other))
        yield np.log1p(np.minimum(links[one], links[other])) / 2
        yield ~is_named
        overall, by_name = leads(names + alike), leads(names)
        yield from (overall.max(axis=0), overall.min(axis=0), overall.min(axis=0) > 0, by_name.max(axis=0))
        yield leads(np.sqrt(alike)).mean(axis=0)
        yield np.log1p(np.maximum(links[one], links[other])) / 2
        two_steps, three_steps = _further_cosines(ends, self.count, one, other)
        spelling = dict(zip(NAME_FEATURES, self._names.of(keys).T, strict=True))
        yield from (two_steps, three_steps, *spelling.values())
        yield leads(spelling["edits"] + spelling["edits of a part"]).max(axis=0)
        yield leads(spelling["matched words"] + two_steps / 2).max(axis=0)
        yield by_name.min(axis=0)

    def _numbers_agree(self, one: Ids, other: Ids) -> NDArray[np.bool_]:
        """[pairs]: whether one name has all the numbers of the other."""
        numbers = self._words.list.join(" ").str.extract_all(r"[1-9][0-9]*|\b0+\b")
        lists = self._lists(listed(numbers).unique(), is_weighted=False)
        counts = np.diff(lists.offsets)
        return _cosines(lists, one, other) >= np.minimum(counts[one], counts[other])

    def _other_single_answers(self, merged: Ids, one: Ids, other: Ids) -> Floats:
        """[pairs]: under how many relations with one answer both have one, but not the same."""
        single = self._edges.filter(pl.col("relation").is_in(self._single_relations))
        answers = pl.Series(pair_key(single["relation"].to_numpy(), merged[single["end"].to_numpy()]))
        asked, agreed = (
            _cosines(self._lists(single.select("entity", term=term).unique(), is_weighted=False), one, other)
            for term in (pl.col("relation"), answers)
        )
        return (asked - agreed).clip(0)

    def _lists(self, terms: pl.DataFrame, is_weighted: bool = True) -> Lists:
        return Lists.of(
            with_rarity(terms, self.count) if is_weighted else terms.with_columns(weight=1.0), self.count, True
        )

    @cached_property
    def _trigrams(self) -> Lists:
        return self._lists(letter_runs(self._words, 3))

    @cached_property
    def _by_name(self) -> Ids:
        """Trigrams outlast typing errors, but in a large graph each is too common to lead anywhere."""
        whole = listed(
            self._words.list.sort()
            .list.join(" ")
            .str.pad_start(5)
            .to_frame()
            .select(pl.concat_list(pl.all()))
            .to_series()
        )
        runs = pl.concat([letter_runs(self._words, 4), whole.filter(pl.col("term").str.contains(r"\S"))])
        return np.concatenate([_sharing(self._lists(runs)), _sharing(self._trigrams)])

    @cached_property
    def _of_texts_and_relations(self) -> list[Lists]:
        own = listed(self._words)
        initials = listed(self._words.list.eval(pl.element().str.head(1)))
        # An acronym has the initials of the name that it stands for.
        letters = own.filter(pl.len().over("entity") == 1, pl.col("term").str.len_chars() <= 5)
        initials = pl.concat([initials, letters.with_columns(pl.col("term").str.split("")).explode("term")])
        terms = own, initials, listed(words(self._texts["description"])), self._edges.select("entity", term="relation")
        return [self._lists(each.unique()) for each in terms]

    @cached_property
    def _facts(self) -> Ids:
        """[3, entities]: codes of the name, of its digits and of the type, with 0 for none."""
        name = self._words.list.sort().list.join(" ")
        codes = [name, name.str.extract_all(r"\d+|\b[ivx]+\b").list.join(" ")]
        return np.stack(
            [*((each.rank("dense") * (each != "")).to_numpy() for each in codes), self._texts["type"].to_numpy()]
        )

    @cached_property
    def _linked(self) -> Ids:
        return np.sort(pair_key(self._edges["entity"].to_numpy().astype(np.int64), self._edges["end"].to_numpy()))

    @cached_property
    def _single_relations(self) -> list[int]:
        """The relation ids under which an entity has one answer, as a rule."""
        answers = self._edges.group_by("relation").agg(each=pl.len() / pl.col("entity").n_unique())
        return answers.filter(pl.col("each") < _MOSTLY_SINGLE)["relation"].to_list()


@compiled(nogil=True)
def _fill_leads(values: Floats, one: Ids, other: Ids, count: int, found: Floats) -> None:
    """found: [2, pairs], by how much a pair's value exceeds that of the best other pair of each of its entities."""
    best, second = np.zeros(count), np.zeros(count)
    for at, value in enumerate(values):
        for end in (one[at], other[at]):
            second[end] = max(second[end], min(best[end], value))
            best[end] = max(best[end], value)
    for at, value in enumerate(values):
        for side, end in enumerate((one[at], other[at])):
            found[side, at] = value - (second[end] if value == best[end] else best[end])


@compiled(nogil=True)
def _are_among_the_best(values: Floats, one: Ids, other: Ids, count: int) -> NDArray[np.bool_]:
    """[pairs]: whether each is, for one of its two entities."""
    best = np.zeros((count, _KEPT))
    for at in range(len(values)):
        for end in (one[at], other[at]):
            value = values[at]
            for place in range(_KEPT):
                best[end, place], value = max(best[end, place], value), min(best[end, place], value)
    return (values >= best[:, -1][one]) | (values >= best[:, -1][other])


def _further_cosines(ends: pl.DataFrame, count: int, one: Ids, other: Ids) -> Iterator[Floats]:
    """Of what lies two and three steps away, in a random projection. Two halves may share no neighbour at all."""
    from scipy.sparse import csr_array

    rows = with_rarity(ends.unique().sort(pl.all()), count)
    step = csr_array((rows["weight"].to_numpy(), (rows["entity"].to_numpy(), rows["term"].to_numpy())), (count, count))
    sketch = np.random.default_rng(0).standard_normal((count, _SKETCH), np.float32)
    for steps in (1, 2, 3):
        sketch = step @ sketch
        sketch /= np.linalg.norm(sketch, axis=1, keepdims=True) + 1e-9
        if steps > 1:
            parts = zip(*(np.array_split(each, 1 + len(one) // 2**16) for each in (one, other)), strict=True)
            yield np.concatenate([np.einsum("ij,ij->i", sketch[own], sketch[theirs]) for own, theirs in parts])


def _cosines(lists: Lists, one: Ids, other: Ids) -> Floats:
    _fill_cosines(lists, one, other, found := np.empty(len(one)))
    return found


def _sharing(lists: Lists) -> Ids:
    """Keys of pairs: each entity with the few that share most of its rarest terms."""
    count, order = len(lists.offsets) - 1, np.argsort(lists.terms, kind="stable")
    owners = np.repeat(np.arange(count), np.diff(lists.offsets))
    is_first = np.diff(lists.terms[order], prepend=~lists.terms[order[:1]]) != 0
    starts, groups = np.append(np.flatnonzero(is_first), len(order)), np.empty(len(order), np.int64)
    groups[order] = is_first.cumsum() - 1
    best, postings = np.full((count, _CANDIDATES), -1), (starts, owners[order], lists.weights[order])
    on_threads(lambda some: _best_sharing(lists, groups, *postings, some.start, some.step, best), count)
    own, others = (best >= 0).nonzero()[0], best[best >= 0]
    return pair_key(np.minimum(own, others), np.maximum(own, others))


@compiled(nogil=True)
def _fill_cosines(lists: Lists, one: Ids, other: Ids, found: Floats) -> None:
    for at in range(len(found)):
        found[at] = cosine_of(lists, one[at], other[at])


@compiled(nogil=True)
def _best_sharing(
    lists: Lists, groups: Ids, starts: Ids, owners: Ids, weights: NDArray[np.float32], first: int, step: int, best: Ids
) -> None:
    """groups: each term's place in `starts`, which gives the range of its owners and their weights."""
    totals, seen = np.zeros(len(best), np.float32), np.empty(_VISITED, np.int64)
    for entity in range(first, len(best), step):
        start, visited, count = lists.offsets[entity], 0, 0
        for at in start + np.argsort(-lists.weights[start : lists.offsets[entity + 1]], kind="mergesort"):
            lowest, stop = starts[groups[at]], starts[groups[at] + 1]
            visited += stop - lowest
            if visited > _VISITED:
                break
            for place in range(lowest, stop):
                if owners[place] != entity:
                    if not totals[owners[place]]:
                        seen[count], count = owners[place], count + 1
                    totals[owners[place]] += lists.weights[at] * weights[place]
        for column in range(min(count, best.shape[1])):
            chosen = 0
            for at in range(count):
                if totals[seen[at]] > totals[seen[chosen]]:
                    chosen = at
            best[entity, column], totals[seen[chosen]] = seen[chosen], 0
        for at in range(count):
            totals[seen[at]] = 0
