"""What scorers and encoders share: how they are built, constrained, exported and started from an earlier model."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.store.graph import PreparedGraph

RelationPairs = Sequence[tuple[int, int]]
"""Relation ids, with inverses, that have the same label: one in this graph, and one in an earlier model's."""


class ModelContext(NamedTuple):
    """What a scorer or an encoder is built from."""

    config: Config
    relation_counts: NDArray[np.int64]
    """[relations, 3]: the distinct pairs, heads and tails of each in train."""
    kernels: Kernels = EAGER
    will_load: bool = False
    """Whether stored weights will replace the first ones."""
    features: NDArray[np.float32] = np.empty((1, 0), np.float32)
    """[entities, features]"""

    @classmethod
    def of(cls, config: Config, graph: PreparedGraph, kernels: Kernels = EAGER, will_load: bool = False) -> Self:
        return cls(config, graph.relation_counts(), kernels, will_load, graph.features())


class ModelModule(nn.Module):
    per_relation: ClassVar[tuple[str, ...]] = ()
    """The parameters or submodules that have a row for each relation id, beside those that base classes name."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__()
        self.kernels = context.kernels
        self.relation_count = len(context.relation_counts)
        self.dim, self.width = context.config.model.dim, context.config.model.width
        self.feature_count = context.features.shape[1]

    def constrain(self) -> None:
        """Bring the parameters back within their limits after a step."""

    def exports(self) -> dict[str, Tensor]:
        """The columns that it adds to an export's table of relations, each [relations, ...]."""
        return {}

    def warm_start(self, earlier: Any, pairs: RelationPairs) -> None:
        """Take over an earlier model's weights: `per_relation` ones by label, and others if their shape is the same."""
        by_relation, sources = self._per_relation_prefixes(), earlier.warm_start_weights()
        for name, values in self.state_dict().items():
            if name in sources and f"{name}.".startswith(by_relation):
                # Without inverses, a parameter has rows for the first half of the ids only.
                held = [(new, old) for new, old in pairs if new < len(values) and old < len(sources[name])]
                values[[new for new, _ in held]] = sources[name][[old for _, old in held]]
            elif name in sources and values.shape == sources[name].shape:
                values.copy_(sources[name])

    def warm_start_weights(self) -> dict[str, Tensor]:
        """What it offers to a later model's `warm_start`."""
        return self.state_dict()

    def _per_relation_prefixes(self) -> tuple[str, ...]:
        names = [name for cls in type(self).__mro__ for name in vars(cls).get("per_relation", ())]
        # Rows that are taken for another kind would be copied by position, and so to the wrong relations.
        if unknown := [name for name in names if not hasattr(self, name.partition(".")[0])]:
            raise UserError(
                f"{type(self).__name__}.per_relation names {unknown[0]!r}, which it lacks. "
                'Give a tuple of its attributes, such as ("weights",).'
            )
        return tuple(f"{name}." for name in names)
