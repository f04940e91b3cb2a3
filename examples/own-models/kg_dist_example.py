"""A scorer and an encoder for kg-dist, written outside it."""

import torch
from torch import Tensor, nn

from kg_dist.extend import Block, Encoder, ModelContext, ProductScorer


class TuckER(ProductScorer):
    """TuckER (Balažević, Allen and Hospedales): Σ core[i, j, k] h[i] r[j] t[k], with one core for all relations."""

    name = "tucker"

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self.core = nn.Parameter(torch.randn(self.dim, self.dim, self.dim) / self.dim)

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        """anchors, relations: [queries, dim]; returns [queries, dim], to be multiplied with each candidate."""
        pairs = anchors[:, :, None] * relations[:, None, :]
        return pairs.flatten(1) @ self.core.flatten(0, 1)

    def exports(self) -> dict[str, Tensor]:
        """The core is folded into a matrix for each relation and direction."""
        matrix, reverse_matrix = torch.einsum("ijk,rj->rik", self.core, self.relations).chunk(2)
        return {"matrix": matrix, "reverse_matrix": reverse_matrix}


class RelationalEncoder(Encoder):
    """An entity's row plus the mean of its neighbours', each scaled by weights of its relation and direction."""

    name = "relational"
    per_relation = ("weights",)

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self.weights = nn.Parameter(torch.ones(2 * self.relation_count, self.width))

    def forward(self, rows: Tensor, block: Block) -> Tensor:
        """rows: [rows, width]; returns [seed nodes, width]."""
        assert block.relation_ids is not None
        is_real = (block.neighbours >= 0)[:, :, None]
        neighbours = torch.embedding(rows, block.neighbours.clamp(min=0))
        messages = neighbours * torch.embedding(self.weights, block.relation_ids.clamp(min=0)) * is_real
        return torch.embedding(rows, block.seed_nodes) + messages.sum(dim=1) / is_real.sum(dim=1).clamp(min=1)
