"""Scorers that are linear in the answer, so that all candidates cost one matrix product."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from kg_dist.config.built_in import ComplExTraits, DistMultTraits, QuatETraits, SimplETraits
from kg_dist.core.errors import UserError
from kg_dist.models.base import ModelContext
from kg_dist.models.hypercomplex import conjugate, with_unit_modulus
from kg_dist.models.scorer import Scorer
from kg_dist.ops.reference.multiplication import COMPLEX, CROSSED_HALVES, HAMILTON, REAL, Rule
from kg_dist.ops.reference.queries import QueryRecipe


class ProductScorer(Scorer):
    """The score is the dot product of the query vector and the candidate. A subclass defines `combine`."""

    is_product = True
    per_relation = ("biases",)

    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        if self.is_distance or type(self).terms is not ProductScorer.terms:
            raise UserError(f"{type(self).__name__}'s score is not a dot product. Subclass Scorer, not ProductScorer.")
        self.biases = nn.Parameter(torch.zeros_like(self.relations)) if context.config.model.query_bias else None

    @property
    def is_plain_product(self) -> bool:
        """Whether a kernel may take the place of `compare_all`, on the candidates as they are."""
        return all(getattr(type(self), name) is getattr(ProductScorer, name) for name in ("compare_all", "projection"))

    def queries(self, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        queries = super().queries(anchors, relation_ids)
        return (
            queries
            if self.biases is None
            else queries + self.kernels.gather_dropout(self.biases, relation_ids, 0.0, 1.0)
        )

    def scaled_queries(self, vectors: Tensor, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        """The query vectors of `vectors[anchors]`, times the scale: what the fused softmax takes."""
        return self.queries(self.kernels.gather_dropout(vectors, anchors, 0.0, 1.0), relation_ids) * self.scale

    def terms(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return queries * candidates

    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return (queries * self.scale) @ candidates.T

    def relation_vectors(self) -> dict[str, Tensor]:
        biases = () if self.biases is None else self.biases.chunk(2)
        return super().relation_vectors() | dict(zip(("bias", "reverse_bias"), biases, strict=False))


class BilinearScorer(ProductScorer):
    """`combine` multiplies the two vectors' parts by a rule, so one kernel goes from the entities to the queries."""

    rule: ClassVar[Rule]

    def combine(self, anchors: Tensor, relations: Tensor) -> Tensor:
        return self.kernels.multiply(anchors, relations, self.rule)

    def scaled_queries(self, vectors: Tensor, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        if type(self).combine is not BilinearScorer.combine:
            return super().scaled_queries(vectors, anchors, relation_ids)
        recipe = QueryRecipe(anchors, relation_ids, self.rule, self._dropout * self.training, self.scale)
        return self.kernels.bilinear_queries(vectors, self.relations_in_use(), self.biases, recipe)


class DistMult(DistMultTraits, BilinearScorer):
    """<h, r, t>"""

    rule = REAL

    def invert(self, relations: Tensor) -> Tensor:
        return relations


class SimplE(SimplETraits, BilinearScorer):
    """(<h1, r1, t2> + <h2, r2, t1>) / 2"""

    rule = CROSSED_HALVES

    def invert(self, relations: Tensor) -> Tensor:
        return relations.roll(self.dim, dims=1)


class ComplEx(ComplExTraits, BilinearScorer):
    """Re <h, r, conjugate of t>"""

    rule = COMPLEX

    def invert(self, relations: Tensor) -> Tensor:
        return conjugate(relations, self.dim)


class QuatE(QuatETraits, BilinearScorer):
    """(h ⊗ r / |r|) · t, with Hamilton's product and each of r's quaternions scaled to length 1."""

    rule = HAMILTON

    def invert(self, relations: Tensor) -> Tensor:
        return conjugate(relations, self.dim)

    def relations_in_use(self) -> Tensor:
        return with_unit_modulus(self.relations_with_inverses(), self.dim)
