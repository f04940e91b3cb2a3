"""Encoders turn rows of the entity table into the vectors that a scorer takes."""

from torch import Tensor, nn

from kg_dist.config import Config
from kg_dist.kernels.catalogue import Kernels


class PlainEncoder(nn.Module):
    """An entity's vector is its row."""

    def forward(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        """Without neighbours, the rows are just those of the centres."""
        return rows


class Router(nn.Module):
    """Knowledge Router. It has no parameters of its own."""

    def __init__(self, config: Config, kernels: Kernels, tables: int, unit_length: bool) -> None:
        super().__init__()
        self._options, self._route = config.router, kernels.route
        components = config.router.components
        self._row_shape = (tables, components, config.model.dim // components)
        # K unit parts make a vector of length sqrt(K).
        self._factor = components**-0.5 if unit_length else None

    def forward(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        """rows: [rows, width]; centres: [n] and neighbours: [n, places], positions in it or -1; returns [n, width]."""
        parts = rows.unflatten(1, self._row_shape)
        routed = self._route(parts, centres, neighbours, self._options.iterations, self._options.neighbour_weight)
        return routed.flatten(1) if self._factor is None else routed.flatten(1) * self._factor
