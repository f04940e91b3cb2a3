"""Dropout that is cheap on CPUs, where torch's own draws cost as much as a step's matrix products."""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def dropout(vectors: Tensor, rate: float) -> Tensor:
    """Follows torch's seed. On CPUs each float takes 16 random bits, so the rate is rounded down to fit them."""
    if not rate or vectors.device.type != "cpu":
        return torch.nn.functional.dropout(vectors, rate)
    count, dropped = vectors.numel(), int(rate * _LEVELS)
    levels = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(count // 4 + 1).view(np.uint16)[:count]
    kept = torch.from_numpy((levels >= dropped).view(np.uint8)).view(vectors.shape)
    return vectors * kept.float().mul_(_LEVELS / (_LEVELS - dropped))
