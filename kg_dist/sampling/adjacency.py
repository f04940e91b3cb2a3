"""Lays the stored neighbour lists out as arrays that all workers on a machine map."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch

from kg_dist.sampling.neighbours import Adjacency
from kg_dist.store.graph import PreparedGraph

_FILES = ("offsets", "neighbours")


def write_adjacency(graph: PreparedGraph, longest: int, folder: Path) -> None:
    """Write the first `longest` neighbours of every entity, a partition at a time."""
    kind = np.dtype(f"int{8 * graph.adjacency_integer_size(longest)}")
    with (folder / f"{_FILES[0]}.{kind}").open("wb") as offsets, (folder / f"{_FILES[1]}.{kind}").open("wb") as ends:
        offsets.write(np.zeros(1, dtype=kind).data)
        written = 0
        for part in graph.neighbour_parts(["neighbours"]):
            lists = pc.list_slice(part["neighbours"], 0, longest)
            lengths = pc.list_value_length(lists).to_numpy().astype(np.int64)
            offsets.write((written + lengths.cumsum()).astype(kind).data)
            ends.write(pc.list_flatten(lists).to_numpy().astype(kind).data)
            written += int(lengths.sum())


def map_adjacency(folder: Path) -> Adjacency:
    """The mapping outlives the files, so they may be removed at once."""
    files = [next(folder.glob(f"{name}.*")) for name in _FILES]
    kind = getattr(torch, files[0].suffix[1:])
    return Adjacency(*(torch.from_file(str(f), size=f.stat().st_size // kind.itemsize, dtype=kind) for f in files))
