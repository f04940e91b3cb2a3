"""The query vectors of a bilinear scorer, as their formula."""

from typing import NamedTuple

from torch import Tensor

from kg_dist.ops.reference.dropout import gather_dropout
from kg_dist.ops.reference.multiplication import Rule, multiply


class QueryRecipe(NamedTuple):
    anchors: Tensor
    """[queries], as is the next."""
    relation_ids: Tensor
    rule: Rule
    dropout: float
    """On the relations' vectors."""
    scale: float


def bilinear_queries(vectors: Tensor, relations: Tensor, biases: Tensor | None, recipe: QueryRecipe) -> Tensor:
    """vectors: [entities, width]; relations, biases: [relation ids, width]; returns [queries, width]."""
    anchors = gather_dropout(vectors, recipe.anchors, 0.0, recipe.scale)
    queries = multiply(anchors, gather_dropout(relations, recipe.relation_ids, recipe.dropout, 1.0), recipe.rule)
    return queries if biases is None else queries + gather_dropout(biases, recipe.relation_ids, 0.0, recipe.scale)
