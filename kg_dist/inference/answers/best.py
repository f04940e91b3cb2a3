"""The best completions of triples that lack one part, by id."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.index import IndexUnion
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.top import Allowed
from kg_dist.store.graph import Triples


class AnswerOptions(NamedTuple):
    k: int
    include_known: bool
    allowed: Allowed = None
    """Of the entities, or of the relations where those are asked for."""
    why: bool = False
    is_limited: bool = False
    """Whether the user asked for only some entities."""


class Answers(NamedTuple):
    """A row for each answer, by query and then best first."""

    queries: Ids
    triples: Triples
    scores: NDArray[np.float32]
    ranks: Ids
    known: NDArray[np.bool_]
    missing: int
    """The column that was asked for."""


def best_answers(
    predictor: Predictor,
    facts: IndexUnion,
    false: IndexUnion,
    partial: Triples,
    missing: int,
    answer_options: AnswerOptions,
) -> Answers:
    """partial: [n, 3], whose column `missing` is ignored. false: what is never an answer."""

    def look_up(ask: Callable[[IndexUnion], KnownAnswers]) -> tuple[KnownAnswers, KnownAnswers | None]:
        """The known answers, and those to leave out."""
        known, denied = ask(facts), None if false.is_empty else ask(false)
        if answer_options.include_known:
            return known, denied
        return known, known if denied is None else known.joined(denied)

    if missing == 1:
        heads, tails = partial[:, 0], partial[:, 2]
        known, left_out = look_up(lambda triples: triples.relations(heads, tails))
        top = predictor.top_relations(heads, tails, answer_options.k, left_out, answer_options.allowed)
    else:
        queries = Queries.one_side(partial, predictor.first.relation_count, ask_head=missing == 0)
        known, left_out = look_up(lambda triples: triples.answers(queries))
        top = predictor.top_answers(queries, answer_options.k, left_out, answer_options.allowed)
    triples = partial[top.queries]
    triples[:, missing] = top.ids
    is_known = (
        known.take(top.queries).contains(top.ids)
        if answer_options.include_known
        else np.zeros(len(triples), dtype=bool)
    )
    return Answers(top.queries, triples, top.scores, top.ranks, is_known, missing)
