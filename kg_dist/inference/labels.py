"""Between labels and ids, a partition at a time."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from kg_dist.core import memory
from kg_dist.core.errors import UserError, nearest
from kg_dist.core.labels import normalised_labels
from kg_dist.core.text import require_decoded
from kg_dist.store.graph import COLUMNS, PreparedGraph, Triples, shard_range

_MOST_COMPARED = 50_000
_BYTES_PER_LABEL = 100
_FEW_LABELS, _FEW_ASKED = 200_000, 1000
_NO_NAME = pl.lit(None, pl.String).alias("name")


class Labels:
    def __init__(
        self, kind: str, bounds: list[int], read: Callable[[int], pl.DataFrame], has_names: bool, merges_spellings: bool
    ) -> None:
        """bounds: the first id of each part, and the count. read: gives a part's `label` and `name`, in order of id.

        merges_spellings: whether labels that differ only in spacing or Unicode form are one, as they were in `prepare`.
        """
        self._kind, self._starts, self.count, self.has_names = kind, bounds[:-1], bounds[-1], has_names
        self._merges_spellings = merges_spellings
        # For a single query, a call to Polars takes longer than the model's own arithmetic.
        self._is_few = self.count <= _FEW_LABELS
        self._read = functools.lru_cache(None if self.count * _BYTES_PER_LABEL <= memory.KEPT_BYTES else 1)(read)

    @classmethod
    def of_entities(cls, graph: PreparedGraph) -> Self:
        def read(part: int) -> pl.DataFrame:
            return pl.DataFrame(graph.entity_part(part)).select("label", "name")

        bounds = [shard_range(graph.entity_count, part, graph.partitions)[0] for part in range(graph.partitions + 1)]
        return cls("entity", bounds, read, bool(graph.manifest["entities"]["named"]), graph.options["input.trim"])

    @classmethod
    def of_relations(cls, graph: PreparedGraph) -> Self:
        # Not before it is asked for: a model that was only loaded has started no threads, and so survives a fork.
        def read(part: int) -> pl.DataFrame:
            return pl.DataFrame(graph.relations).select("label", _NO_NAME)

        return cls("relation", [0, graph.relation_count], read, False, graph.options["input.trim"])

    def replaced_by(self, labels: pl.Series) -> Self:
        table = labels.to_frame("label").with_columns(_NO_NAME)
        return type(self)(self._kind, [0, len(labels)], lambda _: table, False, self._merges_spellings)

    def followed_by(self, added: pl.DataFrame) -> Self:
        """added: `label` and `name`."""

        def read(part: int) -> pl.DataFrame:
            return self._read(part) if part < len(self._starts) else added.select("label", "name")

        bounds, has_names = [*self._starts, self.count, self.count + len(added)], bool(added["name"].count())
        return type(self)(self._kind, bounds, read, self.has_names or has_names, self._merges_spellings)

    def keys(self, labels: pl.Series) -> pl.Series:
        """Equal for the spellings of one label."""
        return pl.Series(labels.name, normalised_labels(labels.to_arrow())) if self._merges_spellings else labels

    def distinct(self, labels: pl.Series) -> pl.Series:
        """The first spelling of each."""
        return labels.filter(self.keys(labels).is_first_distinct())

    def id_of(self, label: str) -> int:
        """A display name will do too, if it is no label and only one entity has it."""
        _require_text([label])
        if self._is_few and label in self._ids:
            return self._ids[label]
        if (found := self.ids_of(pl.Series([label])).item()) is not None:
            return found
        named = [start + index for start, part in self._parts() for index in (part["name"] == label).arg_true()]
        if len(named) == 1:
            return named[0]
        if named:
            raise UserError(
                f"{len(named)} entities are named {label!r}. Give a label, such as {self._spelt(named[:5])}."
            )
        raise UserError(f"The model has no {self._kind} {label!r}. The nearest are {self.spelt_near(label)}.")

    def search(self, text: str, k: int) -> list[int]:
        """Those whose name or label holds the text: first where it starts a word, and then the shortest."""
        wanted, shown = pl.select(_as_typed(pl.lit(text))).item(), pl.coalesce("name", "label")
        holds = pl.any_horizontal(_as_typed(pl.col("label", "name")).str.contains(wanted, literal=True))
        starts_word = (" " + _as_typed(shown)).str.contains(f" {wanted}", literal=True)
        order = ~starts_word, shown.str.len_chars(), shown, pl.col("label")
        parts = (part.with_row_index("id", start).filter(holds).bottom_k(k, by=order) for start, part in self._parts())
        return pl.concat(parts).sort(order).head(k)["id"].to_list()

    def spelt_near(self, label: str) -> str:
        return self._spelt(self._nearest(label))

    def known_ids(self, labels: Iterable[str]) -> list[int]:
        """Refuses a label that the model lacks."""
        _require_text(labels := [labels] if isinstance(labels, str) else list(labels))
        ids = self.ids_of(pl.Series(labels, dtype=pl.String))
        return [self.id_of(label) if found is None else found for label, found in zip(labels, ids, strict=True)]

    def ids_of(self, labels: pl.Series) -> pl.Series:
        """Null for a label that the model lacks."""
        ids = self._look_up(labels, lambda these: these)
        # Nearly all labels are spelt as they are stored, and finding those needs no pass to normalise the others.
        if self._merges_spellings and ids.null_count() > labels.null_count():
            ids = ids.fill_null(self._look_up(labels, self.keys))
        return ids

    def of(self, ids: ArrayLike, column: str = "label") -> pl.Series:
        ids = np.asarray(ids, dtype=np.int64)
        if self._is_few and len(ids) <= _FEW_ASKED:
            texts = self._texts[column]
            return pl.Series(column, [texts[index] for index in ids.tolist()], pl.String)
        parts = np.searchsorted(self._starts, ids, side="right") - 1
        found = [self._read(n)[column].gather(ids[parts == n] - self._starts[n]) for n in np.unique(parts).tolist()]
        return pl.concat([pl.Series(dtype=pl.String), *found]).gather(np.argsort(np.argsort(parts, kind="stable")))

    def shown(self, ids: ArrayLike) -> list[str]:
        """Display names, or labels where there are none."""
        labels = self.of(ids)
        return (self.of(ids, "name").fill_null(labels) if self.has_names else labels).to_list()

    def names_of(self, **ids: ArrayLike) -> dict[str, pl.Series]:
        """Columns of display names, to follow a table's others. None if the graph has no names."""
        return {column: self.of(these, "name") for column, these in ids.items() if self.has_names}

    @functools.cached_property
    def _texts(self) -> dict[str, list[str]]:
        return pl.concat(part for _, part in self._parts()).to_dict(as_series=False)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self._texts["label"])}

    def _look_up(self, labels: pl.Series, keys: Callable[[pl.Series], pl.Series]) -> pl.Series:
        asked = keys(labels).to_frame("label")
        parts = (keys(part["label"]).to_frame().with_row_index("id", start) for start, part in self._parts())
        found = pl.concat(part.join(asked, on="label", how="semi") for part in parts).unique("label", keep="first")
        return asked.join(found, on="label", how="left", maintain_order="left")["id"].alias(labels.name)

    def _parts(self) -> Iterator[tuple[int, pl.DataFrame]]:
        return ((start, self._read(part)) for part, start in enumerate(self._starts))

    def _spelt(self, ids: Sequence[int]) -> str:
        pairs = zip(self.of(ids), self.of(ids, "name"), strict=True)
        return ", ".join(repr(label) + (f" ({name})" if name else "") for label, name in pairs)

    def _nearest(self, label: str) -> list[int]:
        # Comparing is slow, so shortlist by the runs of three letters shared with the label.
        runs = [label[start : start + 3] for start in range(max(1, len(label) - 2))]
        shared = pl.col("text").str.extract_many(runs, ascii_case_insensitive=True, overlapping=True).list.len()
        candidates = pl.DataFrame(schema={"id": pl.UInt32, "text": pl.String})
        for start, part in self._parts():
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


def _as_typed(texts: pl.Expr) -> pl.Expr:
    """Without letter case and accents, and with a space between words."""
    return (
        texts.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"\p{Mn}", "").str.replace_all(r"[\s_-]+", " ")
    )


def _require_text(labels: Iterable[str]) -> None:
    for label in labels:
        if not isinstance(label, str):
            raise UserError(f"Labels are text: give {str(label)!r}, not {label!r}.")
        require_decoded(label)
