"""Knowledge Router's neighbourhood routing, as its formula."""

from torch import Tensor
from torch.nn.functional import normalize

SHORTEST = 1e-12
"""A component shorter than this is divided by this, so that a zero component stays zero."""


def route(
    embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float = 1.0
) -> Tensor:
    """Share each neighbour among an entity's K components, and add it to them.

    embeddings: [rows, parts, K, size]; seed_nodes: [n], positions in `embeddings`;
    neighbours: [n, fanout], positions in `embeddings` or -1 for none; returns [n, parts, K, size].
    """
    return route_with_weights(embeddings, seed_nodes, neighbours, iterations, weight, sharpness)[0]


def route_with_weights(
    embeddings: Tensor, seed_nodes: Tensor, neighbours: Tensor, iterations: int, weight: float, sharpness: float
) -> tuple[Tensor, Tensor]:
    """Also returns the last round's weights [n, fanout, parts, K], with which the result was mixed."""
    units = normalize(embeddings, dim=-1, eps=SHORTEST)
    own = units[seed_nodes]
    messages = units[neighbours.clamp(min=0)] * (neighbours >= 0)[:, :, None, None, None]
    state = own
    for _ in range(iterations):
        scores = (state[:, None] * messages).sum(dim=-1) * (sharpness * embeddings.shape[-1] ** -0.5)
        routing_weights = scores.softmax(dim=-1)
        state = normalize(own + weight * (routing_weights[..., None] * messages).sum(dim=1), dim=-1, eps=SHORTEST)
    return state, routing_weights
