"""Rules together with the graph that they are applied to."""

from dataclasses import dataclass, replace
from typing import Self

from kg_dist.config.schema import RulesOptions
from kg_dist.graph.index import GraphIndex
from kg_dist.rules.table import Rules
from kg_dist.rules.walks import Walker


@dataclass(frozen=True)
class AppliedRules:
    """The graph need not be the one that the rules were mined from."""

    graph: GraphIndex
    rules: Rules
    options: RulesOptions

    def on(self, graph: GraphIndex) -> Self:
        return replace(self, graph=graph)

    @property
    def shortest_code(self) -> int:
        """Of the bodies that count."""
        return 0 if self.options.direct_links else len(self.graph.inverses) + 1

    def walker(self) -> Walker:
        return Walker(self.graph, self.options.length, self.options.budget)
