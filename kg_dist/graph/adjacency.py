"""The stored neighbour lists as arrays, which all workers on a machine map from the same files."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from kg_dist.graph.queries import Queries, with_inverses
from kg_dist.store.graph import PreparedGraph


class Adjacency(NamedTuple):
    """Compressed sparse columns: entity e's edges have the ids from `offsets[e]` up to `offsets[e + 1]`."""

    offsets: Tensor
    neighbours: Tensor
    """[edges]"""
    relation_ids: Tensor | None = None
    """[edges], with inverses: the neighbour answers the query of that entity and relation id."""

    def edges_of(self, queries: Queries) -> Tensor:
        """The ids of the edges that lead from a query's anchor to its answer, under its relation id."""
        assert self.relation_ids is not None
        offsets, neighbours, relation_ids = self.offsets.numpy(), self.neighbours.numpy(), self.relation_ids.numpy()
        starts = offsets[queries.anchors].astype(np.int64)
        degrees = offsets[queries.anchors + 1] - starts
        owners = np.repeat(np.arange(len(starts)), degrees)
        edges = np.arange(len(owners)) + (starts - degrees.cumsum() + degrees)[owners]
        is_own = (neighbours[edges] == queries.answers[owners]) & (relation_ids[edges] == queries.relation_ids[owners])
        return torch.from_numpy(np.unique(edges[is_own]))


def write_adjacency(graph: PreparedGraph, longest: int, has_relations: bool, folder: Path) -> None:
    """Write the first `longest` neighbours of every entity, a partition at a time."""
    kind = np.dtype(f"int{8 * graph.adjacency_integer_size(longest)}")
    names = [f"offsets.{kind}", f"neighbours.{kind}", *["relation_ids.int32"] * has_relations]
    with ExitStack() as stack:
        offsets, neighbours, *relation_ids = (stack.enter_context((folder / name).open("wb")) for name in names)
        offsets.write(np.zeros(1, dtype=kind).data)
        written = 0
        for part in graph.neighbour_parts(["neighbours", *["relations", "outgoing"] * has_relations]):
            lists = [pc.list_slice(column, 0, longest) for column in part.columns]
            lengths = pc.list_value_length(lists[0]).to_numpy().astype(np.int64)
            ends, *links = (pc.list_flatten(column).to_numpy() for column in lists)
            offsets.write((written + lengths.cumsum()).astype(kind).data)
            neighbours.write(ends.astype(kind).data)
            for file in relation_ids:
                file.write(with_inverses(links[0], links[1], graph.relation_count).astype(np.int32).data)
            written += int(lengths.sum())


def map_adjacency(folder: Path) -> Adjacency:
    """The mapping outlives the files, so they may be removed at once."""
    return Adjacency(**{file.stem: _mapped(file) for file in folder.iterdir()})


def _mapped(file: Path) -> Tensor:
    kind = getattr(torch, file.suffix[1:])
    return torch.from_file(str(file), size=file.stat().st_size // kind.itemsize, dtype=kind)
