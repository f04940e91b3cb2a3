"""A query's shortlist, and all that the graph says about each candidate in it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.features.neighbours import (
    NEIGHBOUR_FEATURES,
    Samples,
    Scratch,
    add_neighbour_features,
    type_features,
)
from kg_dist.ranking.features.paths import PATH_FEATURES, add_path_features, propose, strengths
from kg_dist.rules.applied import AppliedRules
from kg_dist.rules.kernels import Features, Floats
from kg_dist.rules.threads import on_threads
from kg_dist.rules.walks import ReachedEntities

GRAPH_FEATURES = (*PATH_FEATURES, *NEIGHBOUR_FEATURES)
# Every path up to this length counts, whether or not it is a rule's.
_FREE_LENGTH = 2
_ALL = np.empty(0, dtype=bool)

_LEAST_TYPE_COMPATIBILITY = 1e-4

Observer = Callable[[int, ReachedEntities, Floats], None]
"""Takes a query's position, what its paths reach, and the strength of each such entity's rules."""


def log_expected_answers(compatibilities: Floats, answers: Floats) -> Floats:
    """Roughly, the logarithm of how many answers an entity should have under a relation id."""
    return np.log(compatibilities + _LEAST_TYPE_COMPATIBILITY) + np.log1p(answers)


class CandidateFeatures(NamedTuple):
    candidates: Ids
    """[queries, n], with -1 for none."""
    values: Features
    """[queries, n, GRAPH_FEATURES]"""


class RuleFeatures(AppliedRules):
    def as_anchors(self, entities: Ids, relation_id: int) -> Floats:
        """[2, entities]: each one's type compatibility as an anchor of that relation id, and its known answers."""
        inverses, found = self.graph.inverses, np.empty((2, len(entities)))
        compatibilities = self.rules.of_relation(int(inverses[relation_id]), inverses).type_compatibilities
        type_features(
            self.graph.edges, entities, compatibilities, int(self.graph.as_walked(np.array(relation_id))), found
        )
        return found

    def features(
        self,
        queries: Queries,
        listed: Ids,
        proposals: int,
        allowed: Callable[[int], NDArray[np.bool_] | None],
        observe: Observer | None = None,
    ) -> CandidateFeatures:
        """listed: [queries, m], candidates from elsewhere. The rules add as many as `proposals`.

        allowed: gives a relation id's eligible proposals.
        """
        candidates = np.hstack([listed, np.empty((len(listed), proposals), np.int64)])
        found = CandidateFeatures(candidates, np.zeros((*candidates.shape, len(GRAPH_FEATURES)), np.float32))
        starts = np.flatnonzero(np.diff(queries.anchors, prepend=-1, append=-1)).tolist()
        on_threads(partial(self._fill, queries, starts, listed.shape[1], allowed, observe, found), len(starts) - 1)
        return found

    def _fill(
        self,
        queries: Queries,
        starts: list[int],
        listed: int,
        allowed: Callable[[int], NDArray[np.bool_] | None],
        observe: Observer | None,
        found: CandidateFeatures,
        groups: range,
    ) -> None:
        """starts: of each group of consecutive queries with one anchor, and then the end of the last."""
        edges, inverses, shortest = self.graph.edges, self.graph.inverses, self.shortest_code
        walker, samples = self.walker(), Samples.for_peers(self.options.peers)
        scratch = Scratch.for_candidates(found.candidates.shape[1], samples)
        relation_ids = self.graph.as_walked(queries.relation_ids)
        for at, is_first in ((at, at == starts[group]) for group in groups for at in range(*starts[group : group + 2])):
            anchor, relation_id = int(queries.anchors[at]), int(relation_ids[at])
            candidates, values, rules = (
                found.candidates[at],
                found.values[at],
                self.rules.of_relation(relation_id, inverses),
            )
            # Only the longer paths depend on the relation.
            if is_first or self.options.length > _FREE_LENGTH:
                reached = walker.reached(walker.walk(anchor, rules.bodies, _FREE_LENGTH)[0])
            strength = strengths(edges, anchor, relation_id, reached, rules, shortest)
            eligible = allowed(int(queries.relation_ids[at]))
            propose(
                reached,
                strength.values,
                _ALL if eligible is None else eligible,
                candidates[:listed],
                candidates[listed:],
            )
            add_path_features(reached, strength, rules, shortest, candidates, values)
            compatibility = self.as_anchors(np.array([anchor]), relation_id)[0, 0]
            query = anchor, relation_id, compatibility, rules.type_compatibilities
            add_neighbour_features(edges, inverses, *query, candidates, samples, scratch, values, len(PATH_FEATURES))
            if observe:
                observe(at, reached, strength.values)
