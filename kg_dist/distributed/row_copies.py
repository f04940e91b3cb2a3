"""A worker's copy of the rows that its round needs: fetched from their owners once, and merged back at the end."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kg_dist.distributed.merging import merge_rows
from kg_dist.distributed.table import Request, ShardedTable
from kg_dist.ops.reference.row_update import RowOptimiser

BYTES_AT_ONCE = 2**22


class _Piece(NamedTuple):
    """The rows from one part of every shard. They travel piece by piece, so that no second copy of them is needed."""

    places: Tensor
    """Where they lie in this worker's copy."""
    request: Request


class RowCopy:
    """All methods are collective, and work in the host's memory."""

    def __init__(self, table: ShardedTable, shard: RowOptimiser, ids: Tensor) -> None:
        """shard: the table's rows with their optimiser's state. ids: [n], distinct and rising."""
        self._group, self._shard = table.group, shard
        count = 1 + max(self._group.gather(len(ids))) * 4 * table.width // BYTES_AT_ONCE
        starts = table.starts()
        cuts = starts[:-1] + starts.diff() * torch.arange(count + 1)[:, None] // count
        bounds = torch.searchsorted(ids, cuts).tolist()
        places = (torch.cat([*map(torch.arange, *bounds[piece : piece + 2])]) for piece in range(count))
        self._pieces = self._lacking = [_Piece(some, table.request(ids[some])) for some in places]
        mean_squares = None if shard.mean_squares is None else torch.empty(len(ids))
        # NumPy asks for huge pages, which are faulted in ten times as fast.
        rows = torch.from_numpy(np.empty((len(ids), table.width), np.float32))
        self.rows = RowOptimiser(rows, mean_squares, shard.is_bounded)
        """Whole after `fetch`."""

    def fetch_beside(self, current: "RowCopy") -> None:
        """Fetches the rows that no worker's `current` copy has. They cannot change before this one is used."""
        in_use = np.zeros(len(self._shard.rows), bool)
        for piece in current._pieces:
            in_use[piece.request.positions.numpy()] = True
        self._lacking = []
        for piece in self._pieces:
            asked, served, positions = piece.request
            must_wait = torch.from_numpy(in_use.take(positions.numpy()))
            is_late = self._group.exchange(must_wait, served, asked)
            self._fetch(_part_of(piece, ~is_late, ~must_wait))
            self._lacking.append(_part_of(piece, is_late, must_wait))

    def fetch(self) -> None:
        """Those that it still lacks."""
        for piece in self._lacking:
            self._fetch(piece)
        self._lacking = []

    def merge(self) -> None:
        """Every owner gets its rows back, and combines what the workers have made of them."""
        for places, (asked, served, positions) in self._pieces:
            own = (column.index_select(0, places) for column in _columns(self.rows))
            returned = [self._group.exchange(column, asked, served) for column in own]
            if self._group.size == 1:
                for column, values in zip(_columns(self._shard), returned, strict=True):
                    column.index_copy_(0, positions, values)
            else:
                rows, *state = returned
                merge_rows(self._shard, positions, RowOptimiser(rows, state[0] if state else None, False))

    def _fetch(self, piece: _Piece) -> None:
        places, (asked, served, positions) = piece
        for copy, column in zip(_columns(self.rows), _columns(self._shard), strict=True):
            copy.index_copy_(0, places, self._group.exchange(column.index_select(0, positions), served, asked))


def _columns(rows: RowOptimiser) -> Iterator[Tensor]:
    return (column for column in (rows.rows, rows.mean_squares) if column is not None)


def _part_of(piece: _Piece, is_asked: Tensor, is_served: Tensor) -> _Piece:
    asked, served, positions = piece.request
    counts = (
        [int(some.sum()) for some in mask.split(sizes)] for mask, sizes in ((is_asked, asked), (is_served, served))
    )
    return _Piece(piece.places[is_asked], Request(next(counts), next(counts), positions[is_served]))
