"""A worker's copy of the rows that its round needs: fetched from their owners once, and merged back at the end."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kg_dist.distributed.merging import merge_rows
from kg_dist.distributed.table import Request, ShardedTable
from kg_dist.ops.reference.row_update import RowOptimiser

BYTES_AT_ONCE = 2**22
_UnderWay = Callable[[], RowOptimiser]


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
        early, self._lacking = [], []
        for piece in self._pieces:
            asked, served, positions = piece.request
            must_wait = torch.from_numpy(in_use.take(positions.numpy()))
            is_late = self._group.exchange(must_wait, served, asked)
            early.append(_part_of(piece, ~is_late, ~must_wait))
            self._lacking.append(_part_of(piece, is_late, must_wait))
        self._fetch(early)

    def fetch(self) -> None:
        """Those that it still lacks."""
        self._fetch(self._lacking)
        self._lacking = []

    def merge(self) -> None:
        """Every owner gets its rows back, and combines what the workers have made of them."""
        sent = (self._send(self.rows, places, asked, served) for places, (asked, served, _) in self._pieces)
        for piece, returned in zip(self._pieces, _arrivals(sent), strict=True):
            if self._group.size == 1:
                _overwrite(self._shard, piece.request.positions, returned)
            else:
                merge_rows(self._shard, piece.request.positions, returned)

    def _fetch(self, pieces: list[_Piece]) -> None:
        sent = (self._send(self._shard, positions, served, asked) for _, (asked, served, positions) in pieces)
        for piece, fetched in zip(pieces, _arrivals(sent), strict=True):
            _overwrite(self.rows, piece.places, fetched)

    def _send(self, source: RowOptimiser, which: Tensor, sending: list[int], receiving: list[int]) -> _UnderWay:
        rows, *state = (column.index_select(0, which) for column in _columns(source))
        if self._group.size == 1:
            return lambda: RowOptimiser(rows, state[0] if state else None, False)
        waits = [self._group.begin_exchange(column, sending, receiving) for column in (*in_16_bits(rows), *state)]

        def finish() -> RowOptimiser:
            multiples, units, *state = (wait() for wait in waits)
            return RowOptimiser(multiples.float().mul_(units), state[0] if state else None, False)

        return finish


def in_16_bits(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Whole multiples [n, width] of a unit [n, 1]. It uses the rows up.

    Half the bytes, for an error of 1 in 65,000 of a row's largest entry. Unlike float16, it has no range to leave.
    """
    largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    units = (largest / torch.iinfo(torch.int16).max).clamp(min=torch.finfo(rows.dtype).tiny)
    return rows.div_(units).round_().short(), units


def _arrivals(sent: Iterable[_UnderWay]) -> Iterator[RowOptimiser]:
    """The next piece is under way while one is used, so that the link never rests."""
    return (finish() for finish, _ in pairwise(chain(sent, [None])) if finish)


def _overwrite(target: RowOptimiser, which: Tensor, source: RowOptimiser) -> None:
    for column, values in zip(_columns(target), _columns(source), strict=True):
        column.index_copy_(0, which, values)


def _columns(rows: RowOptimiser) -> Iterator[Tensor]:
    return (column for column in (rows.rows, rows.mean_squares) if column is not None)


def _part_of(piece: _Piece, is_asked: Tensor, is_served: Tensor) -> _Piece:
    asked, served, positions = piece.request
    counts = (
        [int(some.sum()) for some in mask.split(sizes)] for mask, sizes in ((is_asked, asked), (is_served, served))
    )
    return _Piece(piece.places[is_asked], Request(next(counts), next(counts), positions[is_served]))
