"""Lays the stored neighbour lists out as arrays that all workers on a machine map."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch

from kg_dist.sampling.neighbours import Adjacency
from kg_dist.store.graph import PreparedGraph

_FILES = ("offsets.int64", "neighbours.int64")


def write_adjacency(graph: PreparedGraph, longest: int, folder: Path) -> None:
    """Write the first `longest` neighbours of every entity, a partition at a time."""
    with (folder / _FILES[0]).open("wb") as offsets, (folder / _FILES[1]).open("wb") as neighbours:
        np.zeros(1, dtype=np.int64).tofile(offsets)
        written = 0
        for part in graph.neighbour_parts():
            lists = pc.list_slice(part["neighbours"], 0, longest)
            lengths = pc.list_value_length(lists).to_numpy().astype(np.int64)
            (written + lengths.cumsum()).tofile(offsets)
            pc.list_flatten(lists).to_numpy().astype(np.int64).tofile(neighbours)
            written += int(lengths.sum())


def map_adjacency(folder: Path) -> Adjacency:
    """The mapping outlives the files, so they may be removed at once."""
    files = (folder / name for name in _FILES)
    return Adjacency(*(torch.from_file(str(file), size=file.stat().st_size // 8, dtype=torch.int64) for file in files))
