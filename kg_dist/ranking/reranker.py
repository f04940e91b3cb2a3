"""The re-ranker: from the features of each candidate of a shortlist to its logit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.features.base import LOG_PROBABILITY
from kg_dist.store.migrations import unnamed_reranker_inputs

FOLDS = 4
_CANDIDATES_AT_ONCE = 2**12
"""Their hidden units stay in the cache."""
METHODS = ("embedding", "strongest rules", "linear", "network")
"""From the simplest on. On a graph of unseen entities, the type prior stands in for the embedding."""


def folds_of(queries: Queries) -> Ids:
    """[queries]. All the triples between two entities share a fold, in both directions."""
    ends = np.minimum(queries.anchors, queries.answers), np.maximum(queries.anchors, queries.answers)
    return (hash_ids(0, Purpose.FOLDS, *ends) % np.uint64(FOLDS)).astype(np.int64)


class Ensemble(NamedTuple):
    """A member for each fold, fitted on the other folds. A simpler method has no hidden units, or weights of 0.

    Relation ids with enough validation queries have a row of weights of their own. The others share row 0.
    """

    centres: Tensor
    """[inputs]"""
    spreads: Tensor
    linear: Tensor
    """[rows, inputs, members]"""
    first: Tensor
    """[inputs, members * hidden]"""
    first_biases: Tensor
    """[rows, members * hidden]"""
    second: Tensor
    """[members, hidden, units]"""
    second_biases: Tensor
    """[members, 1, units]"""
    last: Tensor
    """[members, units, 1]"""

    def standardised(self, inputs: Tensor) -> Tensor:
        return (inputs - self.centres).div_(self.spreads)

    def logits(self, standardised: Tensor, rows: Tensor) -> Tensor:
        """standardised: [queries, n, inputs]; rows: [queries]; returns [members, queries, n]."""
        logits = (standardised @ self.linear.index_select(0, rows)).permute(2, 0, 1)
        if not self.first.numel():
            return logits
        hidden = (standardised @ self.first).add_(self.first_biases.index_select(0, rows)[:, None]).relu_()
        by_member = hidden.view(-1, *self.second.shape[:2]).transpose(0, 1)
        return logits + (torch.baddbmm(self.second_biases, by_member, self.second).relu_() @ self.last).view_as(logits)


class Reranker(NamedTuple):
    names: tuple[str, ...]
    """Of its inputs, in their order."""
    ensembles: Sequence[Ensemble]
    choices: Ids
    """[relation ids]: the position of the ensemble that serves each, or -1 where the first stage's order stays."""
    rows: Ids
    """[relation ids]: each one's row in that ensemble."""

    @classmethod
    def unfitted(cls, names: tuple[str, ...], relation_id_count: int) -> Self:
        return cls(names, [], np.full(relation_id_count, -1), np.zeros(relation_id_count, np.int64))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        count = sum(name.endswith("/linear") for name in tensors)
        ensembles = [Ensemble(*(tensors[f"{at}/{name}"] for name in Ensemble._fields)) for at in range(count)]
        if "names" in tensors:
            names = tuple(tensors["names"].numpy().tobytes().decode().split("\n"))
        else:
            names = unnamed_reranker_inputs(len(ensembles[0].centres)) if ensembles else (LOG_PROBABILITY,)
        return cls(names, ensembles, tensors["choices"].numpy(), tensors["rows"].numpy())

    def tensors(self) -> dict[str, Tensor]:
        named = {
            f"{at}/{name}": values for at, each in enumerate(self.ensembles) for name, values in each._asdict().items()
        }
        names = torch.tensor(list("\n".join(self.names).encode()), dtype=torch.uint8)
        return named | {"names": names, "choices": torch.from_numpy(self.choices), "rows": torch.from_numpy(self.rows)}

    def for_relations(self, earlier_ids: Ids) -> Self:
        """For another graph. earlier_ids: [its relation ids], their ids here, or -1."""
        is_new = earlier_ids < 0
        return self._replace(
            choices=np.where(is_new, -1, self.choices[earlier_ids]), rows=np.where(is_new, 0, self.rows[earlier_ids])
        )

    def logits(self, inputs: Tensor, relation_ids: Ids) -> Tensor:
        """inputs: [queries, n, inputs]; returns [members, queries, n]."""
        logits = inputs[..., self.names.index(LOG_PROBABILITY)].repeat(FOLDS, 1, 1)
        at_once = max(1, _CANDIDATES_AT_ONCE // inputs.shape[1])
        for at, ensemble in enumerate(self.ensembles):
            served = np.flatnonzero(self.choices[relation_ids] == at)
            for some in np.split(served, range(at_once, len(served), at_once)) if len(served) else ():
                rows, these = torch.from_numpy(self.rows[relation_ids[some]]), torch.from_numpy(some)
                logits[:, these] = ensemble.logits(ensemble.standardised(inputs.index_select(0, these)), rows)
        return logits
