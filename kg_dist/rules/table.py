"""The mined rules. A rule says that a path with some body, from a query's anchor, leads to an answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kg_dist.graph.keys import first_key, low_of, pair_key
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import find
from kg_dist.rules.bodies import with_prefixes
from kg_dist.rules.kernels import Floats

UNSEEN_PAIRS = 5
"""Added to the pairs that a body reaches, so that two hits out of two do not make a certain rule."""
_MOST_KEPT_COMPATIBILITIES = 2**24


class RulesOfRelation(NamedTuple):
    bodies: Ids
    """Sorted, with their prefixes."""
    confidences: Floats
    """[bodies, 2]: over the anchors that have an answer, and over all. 0 for a prefix that is no rule itself."""
    type_compatibilities: Floats
    """[relation ids]: the fraction of the entities with an edge of that id that are answers of this relation id."""


@dataclass(frozen=True)
class Rules:
    """The first six arrays are [rules], sorted by relation id and then body."""

    relation_ids: Ids
    bodies: Ids
    supports: Ids
    """The pairs of an anchor and an end that the body reaches and the relation links, among those that were walked."""
    whole_supports: Ids
    """The same in the whole graph, and not in units. They are what is shown, and estimates unless `are_exact`."""
    pairs: Ids
    """The pairs that the body reaches from anchors that have some answer."""
    all_pairs: Ids
    cooccurrences: Ids
    """[2, n]: the sorted `pair_key`s of two relation ids, and how many sampled entities have edges of both."""
    has_loops: Ids
    """[relation ids]: 1 if a training triple links an entity to itself."""
    anchor_counts: Ids
    """The anchors that were walked from, those among them whose walk the budget cut, and all that have an edge."""
    unit: Ids
    """[1]: what one whole pair adds to a support or to pairs. More than 1 where weights make pairs count in part."""
    _by_relation: dict[int, RulesOfRelation] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(**{name: values.numpy() for name, values in tensors.items()})

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(values) for name, values in vars(self).items() if isinstance(values, np.ndarray)}

    @property
    def are_exact(self) -> bool:
        """Whether the counts are those of the whole graph, not of a sample."""
        walked, cut, everyone = self.anchor_counts
        return bool(walked == everyone and not cut)

    def confidences(self, which: int | slice | Ids = slice(None)) -> Floats:
        return self.supports[which] / (UNSEEN_PAIRS * self.unit[0] + self.pairs[which])

    def figures(self, rule: int) -> dict[str, Any]:
        """What is shown of a rule."""
        return {
            "confidence": float(self.confidences(rule)),
            "support": int(self.whole_supports[rule]),
            "support_is_estimate": not self.are_exact,
        }

    def whole_pairs(self, rule: int) -> int:
        """What its shown support is a part of: the pairs that its body reaches from anchors that have some answer."""
        return round(int(self.pairs[rule]) * int(self.whole_supports[rule]) / max(1, int(self.supports[rule])))

    def span(self, relation_id: int) -> slice:
        return slice(*self.relation_ids.searchsorted([relation_id, relation_id + 1]))

    def of_relation(self, relation_id: int, inverses: Ids) -> RulesOfRelation:
        if (found := self._by_relation.get(relation_id)) is None:
            if len(self._by_relation) * len(inverses) > _MOST_KEPT_COMPATIBILITIES:
                self._by_relation.clear()
            span = self.span(relation_id)
            bodies = with_prefixes(self.bodies[span], len(inverses) + 1)
            confidences = np.zeros((len(bodies), 2))
            confidences[bodies.searchsorted(self.bodies[span])] = np.column_stack(
                [self.confidences(span), self.supports[span] / (UNSEEN_PAIRS * self.unit[0] + self.all_pairs[span])]
            )
            compatibilities = self.type_compatibilities(int(inverses[relation_id]))
            found = self._by_relation[relation_id] = RulesOfRelation(bodies, confidences, compatibilities)
        return found

    def type_compatibilities(self, relation_id: int) -> Floats:
        """[relation ids]: the fraction of the entities with an edge of that id that have one of this id too."""
        (keys, counts), compatibilities = self.cooccurrences, np.zeros(len(self.has_loops))
        row = slice(*keys.searchsorted([first_key(relation_id), first_key(relation_id + 1)]))
        others = low_of(keys[row])
        compatibilities[others] = counts[row] / (UNSEEN_PAIRS + counts[find(keys, pair_key(others, others))[0]])
        compatibilities[relation_id] = 1
        return compatibilities
