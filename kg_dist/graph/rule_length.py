"""The default of `rules.length`, which follows from the graph."""

from functools import lru_cache

import numpy as np

from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.graph.keys import first_key, low_of, pair_key
from kg_dist.graph.known import BitmapFilter
from kg_dist.graph.search import find, matches, sorted_distinct
from kg_dist.store.graph import PreparedGraph

# An entity has about branching ** steps paths. Each of these allows one more step, and some tens of thousands of them.
_BRANCHINGS = 32, 14, 10
_HUB_BRANCHING, _LINKS_OF_EACH_PAIR = 1000, 8
_SAMPLED_TRIPLES, _LEAST_IN_TRIANGLES = 256, 1 / 3


def with_rule_length(config: Config, graph: PreparedGraph) -> Config:
    # A rule's body and its relation are the digits of one 63-bit number.
    count = graph.relation_count
    longest = next(length for length in range(8, 0, -1) if length == 1 or (2 * count + 1) ** (length + 1) < 2**63)
    if "rules.length" in config.given() and config.rules.length > longest:
        raise UserError(f"With {count:,} relations, paths can have {longest} steps. Use rules.length={longest}.")
    if "rules.length" in config.chosen():
        return config
    return with_defaults(config, {"rules.length": min(_suitable_length(graph), longest)})


@lru_cache(maxsize=1)  # A sweep asks for each of its trials.
def _suitable_length(graph: PreparedGraph) -> int:
    # Where every two entities have many links, longer paths are countless, and say again what those links say.
    if graph.manifest["degrees"]["mean"] >= _LINKS_OF_EACH_PAIR * graph.entity_count:
        return 1
    # Nearly every walk meets a hub as large as this, and uses up its budget there.
    if graph.manifest["degrees"]["largest"] ** 2 > _HUB_BRANCHING * 2 * graph.triple_count("train"):
        return 2
    length = 2 + sum(_branching(graph) < limit for limit in _BRANCHINGS)
    # Between two kinds of entity, such as users and films, the shortest other way has three steps.
    return 3 if length == 2 and _share_in_triangles(graph) < _LEAST_IN_TRIANGLES else length


def _branching(graph: PreparedGraph) -> float:
    """The ways on from the entity that an average step leads to. A hub counts as little, since the budget skips it."""
    lists = graph.manifest["neighbour_lists"]
    neighbours = sum(length**2 * count for length, count in lists) / max(
        1, sum(length * count for length, count in lists)
    )
    # Each of several triples between the same two entities is a way of its own, which the lists do not show.
    return max(neighbours, graph.manifest["degrees"]["mean"])


def _share_in_triangles(graph: PreparedGraph) -> float:
    """Of a sample of the training triples: those whose ends are also connected by a path of two steps."""
    part = next(filter(len, graph.triple_parts("train")))
    sample = part[np.random.default_rng(0).permutation(len(part))[:_SAMPLED_TRIPLES]]
    (heads, _, tails), ends, found = sample.T, BitmapFilter(sample[:, ::2].ravel()), []
    for part in graph.triple_parts("train"):
        for own, other in (part[:, ::2].T, part[:, ::-2].T):
            is_near = ends.may_hold(own) & (own != other)
            found.append(pair_key(own[is_near], other[is_near]))
    links = sorted_distinct(np.concatenate(found))
    triples, places = matches(links, first_key(heads), first_key(heads + 1) - 1)
    is_closed = find(links, pair_key(tails[triples], low_of(links[places])))[1]
    return len(np.unique(triples[is_closed])) / len(sample)
