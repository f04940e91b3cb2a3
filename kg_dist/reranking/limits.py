"""How much the fits take in."""

from kg_dist.config.schema import Config
from kg_dist.store.graph import PreparedGraph

_MOST_FITTED_TRIPLES, _SHORTLIST_FOR_ALL_OF_THEM, _DEGREE_FOR_ALL_OF_THEM = 20_000, 256, 200


def most_fitted_triples(config: Config, graph: PreparedGraph) -> int:
    """Of those that the re-ranker is fitted on.

    Their features are held at once, so longer shortlists allow fewer. On a very dense graph each takes longer, so it
    gets down to half as many.
    """
    degree = 2 * graph.triple_count("train") / graph.entity_count
    cost = max(1, config.rules.shortlist / _SHORTLIST_FOR_ALL_OF_THEM, min(2, degree / _DEGREE_FOR_ALL_OF_THEM))
    return min(config.eval.max_triples, int(_MOST_FITTED_TRIPLES / cost))
