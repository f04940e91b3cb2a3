"""What the model of `train.init_from` means for a split: each triple that it knew stays where it was."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.core.paths import locate
from kg_dist.preparation.ids import saved_label_keys
from kg_dist.preparation.kinds import TEST, TRAIN, VALID
from kg_dist.preparation.pairs import Rows
from kg_dist.preparation.scratch import Scratch
from kg_dist.store.lineage import LabelKeys, Lineage

NEW = 3
"""In place of the earlier split of a triple that had none."""


def origin_of(config: Config) -> str | None:
    """`train.init_from`, as a manifest names it."""
    return str(locate(config.train.init_from).resolve()) if config.train.init_from else None


class Ancestry(NamedTuple):
    trained: Lineage
    """By that model or any before it."""
    valid: Lineage
    test: Lineage
    knows_its_split: bool = False
    """An export does not say what was held out."""
    has_fitted_parts: bool = False
    """Whether a run without validation triples can inherit its re-ranker and its probabilities."""

    @classmethod
    def of_run(cls, config: Config) -> Self | None:
        if not (location := config.train.init_from):
            return None
        from kg_dist.store.origins import open_origin  # It imports torch.

        if isinstance(origin := open_origin(location), list):
            return cls(trained, Lineage(), Lineage()) if len(trained := Lineage.of_origin(location)) else None
        keys = LabelKeys.of_graph(origin.graph)
        valid, test = (Lineage.of_graph(origin.graph, split, keys) for split in ("valid", "test"))
        is_fitted = bool(len(valid) or origin.config.train.init_from) and not origin.graph.events
        lacks_rules = config.chosen().get("rules.enabled") and not origin.config.rules.enabled
        return cls(Lineage.of_origin(location), valid, test, True, is_fitted and not lacks_rules)

    def earlier_splits(self, scratch: Scratch, rows: Rows, twin_classes: NDArray[np.int64]) -> NDArray[np.uint8]:
        """[rows]. A triple counts as trained on if its twin was, even if the input no longer has that twin."""
        keys, triples = saved_label_keys(scratch), np.column_stack(rows[:3])
        hashes = keys.of_triples(triples)
        found = [
            self.trained.gives_away(triples, keys, twin_classes),
            self.test.holds(hashes),
            self.valid.holds(hashes),
        ]
        return np.select(found, [TRAIN, TEST, VALID], NEW).astype(np.uint8)
