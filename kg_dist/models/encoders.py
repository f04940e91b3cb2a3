"""Encoders turn rows of the entity table into the vectors that a scorer takes."""

from torch import Tensor, nn

from kg_dist.config import Config
from kg_dist.models.routing import route


class PlainEncoder(nn.Module):
    """An entity's vector is its row."""

    def forward(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        return rows.index_select(0, centres)


class Router(nn.Module):
    """Knowledge Router. It has no parameters of its own."""

    def __init__(self, config: Config, tables: int, unit_length: bool) -> None:
        super().__init__()
        self._options = config.router
        components = config.router.components
        self._row_shape = (tables, components, config.model.dim // components)
        # K unit parts make a vector of length sqrt(K).
        self._factor = components**-0.5 if unit_length else None

    def forward(self, rows: Tensor, centres: Tensor, neighbours: Tensor) -> Tensor:
        """rows: [rows, width]; centres: [n] and neighbours: [n, places], positions in it or -1; returns [n, width]."""
        arguments = (rows.unflatten(1, self._row_shape), centres, neighbours)
        if self._options.kernel == "fused" and rows.device.type == "cpu":
            from kg_dist.kernels.routing import fused_route  # Numba is slow to import, and a GPU has no use for it.

            routed = fused_route(*arguments, self._options.iterations, self._options.neighbour_weight)
        else:
            routed = route(*arguments, self._options.iterations, self._options.neighbour_weight)
        return routed.flatten(1) if self._factor is None else routed.flatten(1) * self._factor
