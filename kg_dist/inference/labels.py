"""Between labels and ids."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from kg_dist.core.errors import UserError, nearest
from kg_dist.core.labels import local_name, normalised_labels
from kg_dist.core.text import require_decoded
from kg_dist.graph.keys import PAIR_IDS, low_of
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import matches
from kg_dist.store.graph import COLUMNS, PreparedGraph, Triples
from kg_dist.store.labels import LabelTable, text_hashes

_MOST_COMPARED = 50_000
_FEW_ASKED = 200


class Labels:
    def __init__(
        self, kind: str, tables: Sequence[LabelTable], merges_spellings: bool, aliases: pa.Table | None = None
    ) -> None:
        """merges_spellings: whether labels that differ only in spacing or Unicode form are one, as in `prepare`."""
        self._aliases = aliases
        self._kind, self._tables, self._merges_spellings = kind, tables, merges_spellings
        self._batches = [batch for table in tables for batch in table.batches if len(batch)]
        self._columns = {name: [batch[name] for batch in self._batches] for name in ("label", "name")}
        *self._starts, self.count = accumulate(map(len, self._batches), initial=0)
        self.has_names = any(len(table.hashes["name"]) for table in tables)

    @classmethod
    def of_entities(cls, graph: PreparedGraph, table: LabelTable | None = None) -> Self:
        """table: its labels, if they are stored."""
        return cls(
            "entity", [table or LabelTable.built(graph.entity_parts())], graph.options["input.trim"], graph.aliases
        )

    @classmethod
    def of_relations(cls, graph: PreparedGraph) -> Self:
        labels, named = graph.relations["label"], graph.relation_names
        names = named["name"].take(pc.index_in(labels, named["label"].combine_chunks())).combine_chunks()
        return cls("relation", [LabelTable.of(labels, names)], graph.options["input.trim"])

    def replaced_by(self, labels: pl.Series) -> Self:
        return type(self)(self._kind, [LabelTable.of(labels.to_arrow())], self._merges_spellings)

    def followed_by(self, added: pl.DataFrame) -> Self:
        """added: `label` and `name`."""
        table = LabelTable.of(added["label"].to_arrow(), added["name"].to_arrow())
        return type(self)(self._kind, [*self._tables, table], self._merges_spellings, self._aliases)

    def keys(self, labels: pl.Series) -> pl.Series:
        """Equal for the spellings of one label, and for its aliases."""
        return self._spelling(self._resolved(labels))

    def _resolved(self, labels: pl.Series) -> pl.Series:
        if not self._aliases:
            return labels
        aliases, own = self._spelling(pl.Series(self._aliases["alias"])), pl.Series(self._aliases["label"])
        return self._spelling(labels).replace_strict(aliases, own, default=None).fill_null(labels)

    def _spelling(self, labels: pl.Series) -> pl.Series:
        return pl.Series(labels.name, normalised_labels(labels.to_arrow())) if self._merges_spellings else labels

    def distinct(self, labels: pl.Series) -> pl.Series:
        """The first spelling of each."""
        return labels.filter(self.keys(labels).is_first_distinct())

    def id_of(self, label: str) -> int:
        """A display name will do too, if it is no label and only one entity has it."""
        _require_text([label])
        labelled = self._candidates(pa.array([label]), "label")[1]
        if label in (spellings := self._few(labelled, "label")):
            return int(labelled[spellings.index(label)])
        if (found := self.ids_of(pl.Series([label])).item()) is not None:
            return found
        named = self._candidates(pa.array([label]), "name")[1]
        named = named[(self.of(named, "name") == label).to_numpy()].tolist()
        if len(named) == 1:
            return named[0]
        if named:
            raise UserError(f"{len(named)} labels have the name {label!r}. Give one, such as {self._spelt(named[:5])}.")
        raise UserError(f"The model has no {self._kind} {label!r}. The nearest are {self.spelt_near(label)}.")

    def spelt_near(self, label: str) -> str:
        return self._spelt(self._nearest(label))

    def known_ids(self, labels: Iterable[str]) -> list[int]:
        """Refuses a label that the model lacks."""
        _require_text(labels := [labels] if isinstance(labels, str) else list(labels))
        ids = self.ids_of(pl.Series(labels, dtype=pl.String))
        return [self.id_of(label) if found is None else found for label, found in zip(labels, ids, strict=True)]

    def ids_of(self, labels: pl.Series) -> pl.Series:
        """Null for a label that the model lacks."""
        labels = self._resolved(labels)
        present = labels.is_not_null().arg_true().to_numpy()
        asking, candidates = self._candidates(labels.drop_nulls().to_arrow(), "label")
        asked, stored, ids = labels.gather(present[asking]), self.of(candidates), np.full(len(labels), -1)
        # An early release kept spellings apart, so the very same one comes before any other.
        for is_same in (self.keys(asked) == self.keys(stored), asked == stored):
            matching = np.flatnonzero(is_same.to_numpy())[::-1]
            ids[present[asking[matching]]] = candidates[matching]
        return pl.Series(labels.name, pa.array(ids, mask=ids < 0))

    def of(self, ids: ArrayLike, column: str = "label") -> pl.Series:
        ids = np.asarray(ids, dtype=np.int64)
        if len(ids) <= _FEW_ASKED:  # For a single query, each call to Polars or Arrow counts.
            return pl.Series(column, self._few(ids, column), pl.String)
        order = np.argsort(ids, kind="stable")
        runs = np.split(ids[order], ids[order].searchsorted(self._starts[1:]))
        found = [
            texts.take(run - start) for texts, start, run in zip(self._columns[column], self._starts, runs, strict=True)
        ]
        return pl.Series(column, pa.concat_arrays(found).take(np.argsort(order)))

    def shown(self, ids: ArrayLike) -> list[str]:
        """For people: a name, or else the label, of an IRI its end. Where that fits several, it is told apart."""
        labels = self.of(ids := np.asarray(ids, np.int64)).to_list()
        names = self.of(ids, "name").to_list() if self.has_names else [None] * len(labels)
        short = [name or local_name(label) for name, label in zip(names, labels, strict=True)]
        uses = Counter(text for text, _ in set(zip(short, labels, strict=True)))
        if named := [name for name in set(names) if name]:
            asking, holders = self._candidates(pa.array(named), "name")
            others = zip(asking.tolist(), self.of(holders, "name"), strict=True)
            uses |= Counter(name for at, name in others if name == named[at])
        return [
            text if uses[text] == 1 else f"{name} ({local_name(label)})" if name else label
            for text, name, label in zip(short, names, labels, strict=True)
        ]

    def names_of(self, **ids: ArrayLike) -> dict[str, pl.Series]:
        """Columns of display names, to follow a table's others. None if the graph has no names."""
        return {column: self.of(these, "name") for column, these in ids.items() if self.has_names}

    def _few(self, ids: Ids, column: str) -> list[str | None]:
        places = ((bisect_right(self._starts, each) - 1, each) for each in ids.tolist())
        return [self._columns[column][batch][each - self._starts[batch]].as_py() for batch, each in places]

    def _candidates(self, texts: pa.Array, column: str) -> tuple[Ids, Ids]:
        """Every pair of a text and an id whose own text has the same hash: the text's position, and the id."""
        hashes, first, found = text_hashes(texts), 0, []
        for table in self._tables:
            asking, places = matches(table.hashes[column], hashes, hashes + (PAIR_IDS - 1))
            found.append((asking, first + low_of(table.hashes[column][places])))
            first += sum(map(len, table.batches))
        asking, ids = map(np.concatenate, zip(*found, strict=True))
        return asking, ids

    def parts(self) -> Iterator[tuple[int, pl.DataFrame]]:
        """`label` and `name`, each after its first id."""
        return zip(self._starts, map(pl.DataFrame, self._batches), strict=True)

    def _spelt(self, ids: Sequence[int]) -> str:
        pairs = zip(self.of(ids), self.of(ids, "name"), strict=True)
        return ", ".join(repr(label) + (f" ({name})" if name else "") for label, name in pairs)

    def _nearest(self, label: str) -> list[int]:
        # Comparing is slow, so shortlist by the runs of three letters shared with the label.
        runs = [label[start : start + 3] for start in range(max(1, len(label) - 2))]
        shared = pl.col("text").str.extract_many(runs, ascii_case_insensitive=True, overlapping=True).list.len()
        candidates = pl.DataFrame(schema={"id": pl.UInt32, "text": pl.String})
        for start, part in self.parts():
            texts = (part.with_row_index("id", start).select("id", text=column).drop_nulls() for column in part.columns)
            if len(candidates := pl.concat([candidates, *texts])) > _MOST_COMPARED:
                shortlist = candidates.sort(shared, descending=True).head(_MOST_COMPARED)
                candidates = pl.DataFrame(shortlist.to_dict(as_series=False), candidates.schema)  # Lets the part go.
        ids = dict(zip(candidates["text"], candidates["id"], strict=True))
        return list(dict.fromkeys(ids[text] for text in nearest(label, ids, count=3)))


def ids_of_triples(entities: Labels, relations: Labels, triples: pl.DataFrame) -> pl.DataFrame:
    """`head`, `relation` and `tail`, null for a label that the model lacks."""
    return pl.DataFrame(
        labels.ids_of(triples[name]) for name, labels in zip(COLUMNS, (entities, relations, entities), strict=True)
    )


def labels_of_triples(entities: Labels, relations: Labels, triples: Triples) -> pl.DataFrame:
    columns = zip(COLUMNS, (entities, relations, entities), triples.T, strict=True)
    return pl.DataFrame({name: labels.of(ids) for name, labels, ids in columns})


def _require_text(labels: Iterable[str]) -> None:
    for label in labels:
        if not isinstance(label, str):
            raise UserError(f"Labels are text: give {str(label)!r}, not {label!r}.")
        require_decoded(label)
