"""Events: triples with the times at which they occur. A triple may have many."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import are_among
from kg_dist.store.graph import COLUMNS, PreparedGraph, Triples, join_triples

Times = NDArray[np.float64]
"""A number as it is, and a date as microseconds since 1970."""


class Events(NamedTuple):
    triples: Triples
    times: Times

    @classmethod
    def of_graph(cls, graph: PreparedGraph) -> Self:
        tables = map(graph.event_table, range(graph.partitions))
        return cls.joined(
            cls(np.column_stack([each[name] for name in COLUMNS]).astype(np.int64), times_in(each)) for each in tables
        )

    @classmethod
    def joined(cls, parts: "Iterable[Events]") -> Self:
        parts = list(parts)
        return cls(join_triples([part.triples for part in parts]), np.concatenate([part.times for part in parts]))

    def take(self, which: NDArray[np.bool_] | Ids | slice) -> Self:
        return type(self)(self.triples[which], self.times[which])

    def within(self, start: float, stop: float) -> Self:
        return self.take((start <= self.times) & (self.times < stop))

    def with_mirrors(self, graph: PreparedGraph) -> Self:
        """Adds the reverse of each whose relation is declared symmetric."""
        symmetric = self.take(graph.is_symmetric()[self.triples[:, 1]])
        return self.joined([self, symmetric._replace(triples=symmetric.triples[:, ::-1])])

    def are_among(self, others: "Events", graph: PreparedGraph) -> NDArray[np.bool_]:
        """[events]. Under a relation that is declared symmetric, either direction counts."""
        others = others.take(are_among(others.triples, graph.with_mirrors(self.triples))).with_mirrors(graph)
        return np.isin(self._as_bytes(), others._as_bytes())

    def _as_bytes(self) -> NDArray[np.void]:
        columns = np.column_stack([self.triples, (self.times + 0.0).view(np.int64)])
        return np.ascontiguousarray(columns).view("V32").ravel()

    def both_sides(self, relation_count: int) -> tuple[Queries, Times]:
        return Queries.both_sides(self.triples, relation_count), self.times.repeat(2)


def times_in(table: pa.Table) -> Times:
    """Of a stored table's rows."""
    times = table["time"]
    return (times.cast(pa.int64()) if pa.types.is_timestamp(times.type) else times).to_numpy().astype(np.float64)
