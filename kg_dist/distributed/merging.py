"""How the workers' changes to the same weights are combined, as in Adasum (Maleki and others, 2021)."""

import torch
from torch import Tensor

from kg_dist.graph.blocks import compact
from kg_dist.ops.reference.row_update import RowOptimiser, within_unit_length


def merge_factors(squares_of_each: Tensor, square_of_sum: Tensor) -> Tensor:
    """The factor on a sum of changes, from their summed squared lengths and its own.

    Changes that agree are so averaged, and independent ones added.
    """
    return (squares_of_each / square_of_sum).nan_to_num(nan=1).clamp(max=1)


def merge_rows(shard: RowOptimiser, positions: Tensor, returned: RowOptimiser) -> None:
    """positions: [n], of which several may be equal. returned: what a worker has made of each; it is used up."""
    distinct, which = map(torch.from_numpy, compact(positions.numpy()))

    def summed(values: Tensor) -> Tensor:
        return values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, which, values)

    changes = returned.rows.sub_(shard.rows.index_select(0, positions))
    total = summed(changes)
    factors = merge_factors(summed(changes.norm(dim=1).square()), total.norm(dim=1).square())
    rows = shard.rows.index_select(0, distinct).addcmul_(total, factors[:, None])
    shard.rows.index_copy_(0, distinct, within_unit_length(rows) if shard.is_bounded else rows)
    if shard.mean_squares is not None and returned.mean_squares is not None:
        has_changed = returned.mean_squares != shard.mean_squares[positions]
        counts = summed(has_changed.float())
        means = summed(returned.mean_squares * has_changed) / counts
        shard.mean_squares[distinct] = means.where(counts > 0, shard.mean_squares[distinct])
