"""Encoders turn rows of the entity table into the vectors that a scorer takes."""

from torch import Tensor, nn

from kg_dist.config import Config
from kg_dist.kernels.catalogue import Kernels
from kg_dist.models.routing import route_and_shares


class PlainEncoder(nn.Module):
    """An entity's vector is its row."""

    def forward(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        """Without neighbours, the rows are just those of the centres."""
        return rows


class Router(nn.Module):
    """Knowledge Router. It has no parameters of its own."""

    def __init__(self, config: Config, kernels: Kernels, tables: int, unit_length: bool) -> None:
        super().__init__()
        self._route = kernels.route
        self._settings = config.router.iterations, config.router.neighbour_weight, config.router.sharpness
        components = config.router.components
        self._row_shape = (tables, components, config.model.dim // components)
        # K unit parts make a vector of length sqrt(K).
        self._factor = components**-0.5 if unit_length else None

    def forward(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        """rows: [rows, width]; centres: [n] and neighbours: [n, places], positions in it or -1; returns [n, width]."""
        routed = self._route(rows.unflatten(1, self._row_shape), centres, neighbours, *self._settings)
        return routed.flatten(1) if self._factor is None else routed.flatten(1) * self._factor

    def shares(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        """[n, places, tables, K]: the weights with which `forward` mixes each neighbour into its result."""
        return route_and_shares(rows.unflatten(1, self._row_shape), centres, neighbours, *self._settings)[1]


def row_from_neighbours(rows: Tensor, neighbours: Tensor) -> Tensor:
    """An untrained entity's best guess, their mean. neighbours: [n, places], positions in `rows` or -1."""
    is_real = (neighbours >= 0)[:, :, None]
    return (rows[neighbours] * is_real).sum(dim=1) / is_real.sum(dim=1)
