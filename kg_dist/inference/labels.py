"""Between labels and ids."""

import polars as pl

from kg_dist.errors import UserError, nearest
from kg_dist.store.graph import PreparedGraph

_MOST_COMPARED = 50_000


class Labels:
    def __init__(self, kind: str, table: pl.DataFrame) -> None:
        self._kind = kind
        self._table = table.select("id", "label")
        self.labels = table["label"]

    @classmethod
    def of_entities(cls, graph: PreparedGraph) -> "Labels":
        return cls("entity", pl.concat(map(pl.DataFrame, graph.entity_parts())))

    @classmethod
    def of_relations(cls, graph: PreparedGraph) -> "Labels":
        return cls("relation", pl.DataFrame(graph.relations))

    def id_of(self, label: str) -> int:
        if not isinstance(label, str):
            raise UserError(f"Labels are text: give {str(label)!r}, not {label!r}.")
        if (position := self.labels.index_of(label)) is None:
            raise UserError(f"The model has no {self._kind} {label!r}. The nearest are {self._nearest(label)}.")
        return position

    def ids_of(self, labels: pl.Series) -> pl.Series:
        """Null for a label that the model lacks."""
        found = labels.to_frame("label").join(self._table, on="label", how="left", maintain_order="left")
        return found["id"].alias(labels.name)

    def _nearest(self, label: str) -> str:
        candidates = self.labels
        if len(candidates) > _MOST_COMPARED:
            # Comparing is slow, so shortlist by the runs of three letters shared with the label.
            runs = [label[start : start + 3] for start in range(max(1, len(label) - 2))]
            shared = candidates.str.extract_many(runs, ascii_case_insensitive=True, overlapping=True).list.len()
            candidates = candidates[shared.arg_sort(descending=True)[:_MOST_COMPARED]]
        return ", ".join(map(repr, nearest(label, candidates, count=3)))
