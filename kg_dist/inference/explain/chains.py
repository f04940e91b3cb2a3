"""A chain of known facts as people see it, in the terminal, the page and the reports."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kg_dist.core.text import spelt_time
from kg_dist.core.wording import arrow
from kg_dist.graph.queries import Queries
from kg_dist.inference.loaded import LoadedModel
from kg_dist.rules.reasons import Reason, Step


class Chain(NamedTuple):
    entities: list[str]
    steps: list[tuple[str, bool]]
    """Each fact's relation, with its date in a forecast; and whether the fact points against the chain."""
    remark: str = ""
    """What the chain is worth. It starts with its punctuation."""

    def in_words(self) -> str:
        """Such as `aspirin -[binds]-> COX1 <-[binds]- ibuprofen`."""
        steps = (arrow(*step) + entity for step, entity in zip(self.steps, self.entities[1:], strict=True))
        return self.entities[0] + "".join(steps) + self.remark


def chain_of(model: LoadedModel, entities: Sequence[int], steps: Sequence[Step], remark: str = "") -> Chain:
    relations = model.relations.shown([step.relation for step in steps])
    if dates := dates_of(model, Reason(0, tuple(entities), tuple(steps)).facts()):
        relations = [f"{relation}, {date}" for relation, date in zip(relations, dates, strict=True)]
    shown = [(relation, step.is_backwards) for relation, step in zip(relations, steps, strict=True)]
    return Chain(model.entities.shown(entities), shown, remark)


def dates_of(model: LoadedModel, facts: list[tuple[int, int, int]]) -> list[str] | None:
    """In a forecast, when each last occurred."""
    if not model.forecasts or not facts:
        return None
    tails = Queries.one_side(np.array(facts), model.relations.count, ask_head=False)
    times = model.forecasts.forecaster.recency.timeline.latest_times(tails, np.full(len(facts), model.time))
    return [spelt_time(time, model.graph.kind_of_times()) for time in times]
