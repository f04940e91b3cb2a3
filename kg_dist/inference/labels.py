"""Between labels and ids, a partition at a time."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from kg_dist.errors import UserError, nearest
from kg_dist.store.graph import PreparedGraph, even_share
from kg_dist.training import memory

_MOST_COMPARED = 50_000
_BYTES_PER_LABEL = 100


class Labels:
    def __init__(self, kind: str, count: int, parts: int, read: Callable[[int], pl.Series]) -> None:
        """read: gives the labels of a part, in order of id."""
        self._kind, self.count = kind, count
        self._starts = [even_share(count, part, parts)[0] for part in range(parts)]
        self._read = functools.lru_cache(None if count * _BYTES_PER_LABEL <= memory.KEPT_BYTES else 1)(read)

    @classmethod
    def of_entities(cls, graph: PreparedGraph) -> "Labels":
        return cls("entity", graph.entity_count, graph.partitions, lambda n: pl.Series(graph.entity_part(n)["label"]))

    @classmethod
    def of_relations(cls, graph: PreparedGraph) -> "Labels":
        return cls("relation", graph.relation_count, 1, lambda _: pl.Series(graph.relations["label"]))

    def id_of(self, label: str) -> int:
        self._require_text([label])
        for start, labels in self._parts():
            if (position := labels.index_of(label)) is not None:
                return start + position
        raise UserError(f"The model has no {self._kind} {label!r}. The nearest are {self._nearest(label)}.")

    def known_ids(self, labels: Sequence[str]) -> list[int]:
        """Refuses a label that the model lacks."""
        self._require_text(labels)
        ids = self.ids_of(pl.Series(labels, dtype=pl.String))
        return [self.id_of(label) if found is None else found for label, found in zip(labels, ids, strict=True)]

    def ids_of(self, labels: pl.Series) -> pl.Series:
        """Null for a label that the model lacks."""
        asked = labels.to_frame("label")
        parts = (part.to_frame("label").with_row_index("id", start) for start, part in self._parts())
        found = pl.concat(part.join(asked, on="label", how="semi") for part in parts)
        return asked.join(found, on="label", how="left", maintain_order="left")["id"].alias(labels.name)

    def of(self, ids: ArrayLike) -> pl.Series:
        ids = np.asarray(ids, dtype=np.int64)
        parts = np.searchsorted(self._starts, ids, side="right") - 1
        found = [self._read(part).gather(ids[parts == part] - self._starts[part]) for part in np.unique(parts).tolist()]
        return pl.concat([pl.Series(dtype=pl.String), *found]).gather(np.argsort(np.argsort(parts, kind="stable")))

    def _parts(self) -> Iterator[tuple[int, pl.Series]]:
        return ((start, self._read(part)) for part, start in enumerate(self._starts))

    def _require_text(self, labels: Iterable[str]) -> None:
        for label in labels:
            if not isinstance(label, str):
                raise UserError(f"Labels are text: give {str(label)!r}, not {label!r}.")

    def _nearest(self, label: str) -> str:
        # Comparing is slow, so shortlist by the runs of three letters shared with the label.
        runs = [label[start : start + 3] for start in range(max(1, len(label) - 2))]
        candidates = pl.Series(dtype=pl.String)
        for _, part in self._parts():
            if len(candidates := pl.concat([candidates, part])) > _MOST_COMPARED:
                shared = candidates.str.extract_many(runs, ascii_case_insensitive=True, overlapping=True).list.len()
                candidates = pl.Series(candidates[shared.arg_sort(descending=True)[:_MOST_COMPARED]].to_list())
        return ", ".join(map(repr, nearest(label, candidates, count=3)))
