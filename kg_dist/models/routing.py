"""Knowledge Router's neighbourhood routing, as its formula."""

from torch import Tensor
from torch.nn.functional import normalize

SHORTEST = 1e-12
"""A part shorter than this is divided by this, so that a zero part stays zero."""


def route(
    parts: Tensor, centres: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float = 1.0
) -> Tensor:
    """Share each neighbour among an entity's K components, and add it to them.

    parts: [rows, tables, K, size]; centres: [n], positions in `parts`;
    neighbours: [n, places], positions in `parts` or -1 for none; returns [n, tables, K, size].
    """
    return route_and_shares(parts, centres, neighbours, iterations, weight, sharpness)[0]


def route_and_shares(
    parts: Tensor, centres: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float
) -> tuple[Tensor, Tensor]:
    """Also returns the last round's weights [n, places, tables, K], with which the result was mixed."""
    units = normalize(parts, dim=-1, eps=SHORTEST)
    own = units[centres]
    messages = units[neighbours.clamp(min=0)] * (neighbours >= 0)[:, :, None, None, None]
    state = own
    for _ in range(iterations):
        scores = (state[:, None] * messages).sum(dim=-1) * (sharpness * parts.shape[-1] ** -0.5)
        shares = scores.softmax(dim=-1)
        state = normalize(own + weight * (shares[..., None] * messages).sum(dim=1), dim=-1, eps=SHORTEST)
    return state, shares
