"""The evaluation scope: which relations, which side and which type of answer count."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import Config, EvalOptions
from kg_dist.core.errors import UserError, nearest
from kg_dist.graph.search import are_among
from kg_dist.store.graph import PreparedGraph, Triples, join_triples


class EvaluationScope:
    """With none of the options set, it asks for both sides of every triple among all entities."""

    def __init__(
        self, graph: PreparedGraph, options: EvalOptions | None = None, left_out: Triples | None = None
    ) -> None:
        """left_out: held-out triples that an earlier model was trained on. They are never asked for."""
        self.left_out = join_triples([]) if left_out is None else left_out
        self._options = options = options or EvalOptions()
        self.relations = chosen_relations(graph, options.relations)
        self._sides = np.array([options.side != "head", options.side != "tail"])
        self.candidates = (
            None if options.candidate_type is None else of_type(graph.entity_types, options.candidate_type)
        )
        """[entities], or None for all."""

    def asked(self, triples: Triples) -> NDArray[np.bool_]:
        """[triples, 2]: whether each one's tail, and its head, is to be ranked."""
        asked = (self.relations[triples[:, 1]] & ~self.is_left_out(triples))[:, None] & self._sides
        return asked if self.candidates is None else asked & self.candidates[triples[:, ::-2]]

    def is_left_out(self, triples: Triples) -> NDArray[np.bool_]:
        return are_among(triples, self.left_out)

    @property
    def is_limited(self) -> bool:
        return bool(self.described() or len(self.left_out))

    def relation_ids(self) -> NDArray[np.bool_]:
        """[relation ids]: those whose queries it asks."""
        return (self._sides[:, None] & self.relations).ravel()

    def among(self, triples: Triples) -> Triples:
        return triples[self.asked(triples).any(axis=1)] if self.is_limited else triples

    def described(self) -> dict[str, Any] | None:
        """For `metrics.json`. None if nothing is limited."""
        described = self._options.model_dump(include={"relations", "side", "candidate_type"})
        return None if described == {"relations": None, "side": "both", "candidate_type": None} else described


def refuse_unfit_scope(graph: PreparedGraph, config: Config) -> None:
    """Before training, which would otherwise go on without the figure that it is meant to choose by."""
    if config.train.typed_negatives and not graph.manifest["entities"]["typed"]:
        raise UserError(
            "train.typed_negatives needs types, and this graph has none. Give them with input.entities=FILE."
        )
    scope = EvaluationScope(graph, config.eval)
    is_limited = scope.described() and graph.triple_count("valid")
    if is_limited and not any(len(scope.among(part)) for part in graph.triple_parts("valid")):
        raise UserError(
            "No validation triple fits eval.relations, eval.side and eval.candidate_type. Check which side has that "
            "type, or hold out more such triples with split.relations."
        )


def chosen_relations(graph: PreparedGraph, chosen: list[str] | None) -> NDArray[np.bool_]:
    """[relations]; all, if none is chosen."""
    ids = {label: position for position, label in enumerate(graph.relations["label"].to_pylist())}
    mask = np.full(len(ids), chosen is None)
    for label in chosen or ():
        if label not in ids:
            raise UserError(
                f"eval.relations names {label!r}, which the graph lacks. Did you mean {nearest(label, ids)[0]!r}?"
            )
        mask[ids[label]] = True
    return mask


def of_type(types: tuple[list[str], NDArray[np.int32]], name: str) -> NDArray[np.bool_]:
    """types: as a graph's `entity_types`; returns [entities]."""
    names, codes = types
    if not names:
        raise UserError(f"No entity has the type {name!r}: the graph has no types. Give them with input.entities=FILE.")
    if name not in names:
        raise UserError(
            f"No entity has the type {name!r}. The nearest are {', '.join(map(repr, nearest(name, names, 3)))}."
        )
    return codes == 1 + names.index(name)
