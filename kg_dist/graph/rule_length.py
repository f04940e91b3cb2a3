"""The default of `rules.length`, which follows from the graph."""

from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.store.graph import PreparedGraph

# Paths get a step longer below each of these branchings. Where there are many, a long one says little.
_BRANCHINGS = 32, 14, 10
_HUB_BRANCHING = 1000


def with_rule_length(config: Config, graph: PreparedGraph) -> Config:
    lists = graph.manifest["neighbour_lists"]
    branching = sum(length**2 * count for length, count in lists) / max(
        1, sum(length * count for length, count in lists)
    )
    # The lists are cut, which hides a hub so large that nearly every walk meets it and uses up its budget.
    if graph.manifest["degrees"]["largest"] ** 2 > _HUB_BRANCHING * 2 * graph.triple_count("train"):
        branching = _HUB_BRANCHING
    return for_rules(config, branching, graph.relation_count)


def for_rules(config: Config, branching: float, relation_count: int) -> Config:
    """branching: the neighbours of the entity that an average step leads to."""
    # A rule's body and its relation are the digits of one 63-bit number.
    longest = next(
        length for length in range(8, 0, -1) if length == 1 or (2 * relation_count + 1) ** (length + 1) < 2**63
    )
    if "rules.length" in config.given() and config.rules.length > longest:
        raise UserError(
            f"With {relation_count:,} relations, paths can have {longest} steps. Use rules.length={longest}."
        )
    length = 2 + sum(branching < limit for limit in _BRANCHINGS)
    return with_defaults(config, {"rules.length": min(length, longest)})
