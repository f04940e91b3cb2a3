"""RotatE (Sun, Deng, Nie and Tang): a relation turns each of an entity's complex numbers by an angle of its own."""

from typing import Any

from torch import Tensor

from kg_dist.config.built_in import RotatETraits
from kg_dist.models.base import ModelContext
from kg_dist.models.hypercomplex import conjugate, with_unit_modulus
from kg_dist.models.scorer import Scorer
from kg_dist.ops.reference.comparisons import squared_distances
from kg_dist.ops.reference.multiplication import COMPLEX

# A square root has no gradient at zero.
_LEAST_SQUARE = 1e-20


class RotatE(RotatETraits, Scorer):
    """−Σ |h ∘ r − t|, over the complex numbers, with each of r's scaled to modulus 1. Norm 2 squares each |…|."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self._norm = context.config.transparse.norm

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return self.kernels.multiply(anchors, relations, COMPLEX)

    def invert(self, relations: Tensor) -> Tensor:
        return conjugate(relations, self.dim)

    def relations_in_use(self) -> Tensor:
        return with_unit_modulus(self.relations_with_inverses(), self.dim)

    def terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        squares = (queries - candidates).square()
        if self._norm == 2:
            return squares
        real, imaginary = squares.chunk(2, dim=-1)
        # A number's real and imaginary part each get half of its distance.
        return ((real + imaginary).clamp(min=_LEAST_SQUARE).sqrt() / 2).tile(2)

    def summed_terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if queries.requires_grad or candidates.requires_grad:
            return super().summed_terms(queries, candidates)
        # Ranking needs no gradient, and takes a third of the time in place.
        real, imaginary = (queries[:, None] - candidates[None]).chunk(2, dim=-1)
        return real.square().addcmul_(imaginary, imaginary).sqrt_().sum(dim=-1)

    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if self._norm == 2:
            return squared_distances(queries, candidates) * -self.scale
        return super().compare_all(queries, candidates)

    def export_settings(self) -> dict[str, Any]:
        return super().export_settings() | {"norm": self._norm}
