"""Knowledge Router: each neighbour is shared among the K components of an entity's vector."""

from torch import Tensor

from kg_dist.config.built_in import RouterTraits
from kg_dist.graph.blocks import Block
from kg_dist.models.base import ModelContext
from kg_dist.models.encoder import Encoder
from kg_dist.ops.reference.routing import route_with_weights


class Router(RouterTraits, Encoder):
    """It has no parameters of its own."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        options, scorer = context.config.router, context.config.model.scorer_traits
        self._settings = options.iterations, options.neighbour_weight, options.sharpness
        self._row_shape = (scorer.parts, options.components, self.dim // options.components)
        # Every component has length 1, and a distance wants that length of the whole vector.
        self._factor = (scorer.parts * options.components) ** -0.5 if scorer.is_distance else None

    def forward(self, rows: Tensor, block: Block) -> Tensor:
        embeddings = rows.unflatten(1, self._row_shape)
        routed = self.kernels.route(embeddings, block.seed_nodes, block.neighbours, *self._settings).flatten(1)
        return routed if self._factor is None else routed * self._factor

    def component_weights(self, rows: Tensor, block: Block) -> Tensor:
        embeddings = rows.unflatten(1, self._row_shape)
        return route_with_weights(embeddings, block.seed_nodes, block.neighbours, *self._settings)[1]
