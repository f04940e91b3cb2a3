"""Dropout whose mask follows from one number, so that a CPU kernel need not store it."""

import numpy as np
import torch
from torch import Tensor

from kg_dist.core.hashing import permute_ids
from kg_dist.ops.randomness import own_generator


def draw_mask(rate: float) -> tuple[np.uint32, np.uint32]:
    """A key from the step's seed, and a threshold. A float stays if its index, hashed with the key, reaches that."""
    return np.uint32(int(torch.randint(2**32, (), generator=own_generator())) if rate else 0), np.uint32(rate * 2**32)


def gather_dropout(table: Tensor, positions: Tensor | None, rate: float, factor: float) -> Tensor:
    """table: [rows, width]; positions: [n], or None for all. Returns those rows after dropout, times `factor`."""
    rows = table if positions is None else table.index_select(0, positions)
    if rate and rows.device.type == "cpu":
        key, threshold = draw_mask(rate)
        kept = permute_ids(np.arange(rows.numel(), dtype=np.uint32), np.asarray(key)) >= threshold
        return rows * (torch.from_numpy(kept).view(rows.shape) * (factor / (1 - rate)))
    rows = torch.nn.functional.dropout(rows, rate)
    return rows if factor == 1 else rows * factor
