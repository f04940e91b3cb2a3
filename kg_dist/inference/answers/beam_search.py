"""Answers a question of several facts. An answer's probability is the product of its facts', under its best assignment.

The variables get their values one after another. All assignments of known facts are kept, and the likeliest others.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.core.wording import arrow
from kg_dist.evaluation.logistic import logistic
from kg_dist.graph.keys import pair_key
from kg_dist.graph.queries import Ids, Queries
from kg_dist.inference.answers.patterns import Pattern, answer_first, variables_of
from kg_dist.inference.answers.probabilities import judge
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import Triples

MOST_ANSWERS, MOST_ASSIGNMENTS = 1000, 2_000_000
_WIDTH, _MOST_EXTENDED, _TRIED_OF_EACH = 96, 64, 4
_FEWEST_PROPOSED, _PROPOSED_IN_ALL, _MOST_ESTIMATED = 32, 1024, 50_000
Floats = NDArray[np.float64]


class Assignments(NamedTuple):
    values: Ids
    """[assignments, variables], with -1 for one that has no value yet."""
    probabilities: Floats
    is_known: NDArray[np.bool_]

    def take(self, which: slice | Ids | NDArray[np.bool_]) -> Self:
        return type(self)(self.values[which], self.probabilities[which], self.is_known[which])

    def best(self, columns: Sequence[int], most_of_each: int, width: int) -> Ids:
        """Positions, the likeliest first. Those that agree in these variables are a group.

        A known assignment stands for its group alone. Of the other groups, the best `width` are kept.
        """
        order = np.lexsort([-self.probabilities, ~self.is_known])
        table = pl.DataFrame(self.values[order][:, columns], orient="row")
        group, at = table.columns, pl.col("at")
        table = table.with_row_index("at").select(first=at.min().over(group), place=at.rank("ordinal").over(group))
        firsts, places, known = table["first"].to_numpy(), table["place"].to_numpy(), self.is_known.sum()
        is_chosen = np.isin(firsts, np.unique(firsts[firsts >= known])[:width]) & (places <= most_of_each)
        return order[np.where(firsts < known, places == 1, is_chosen)]


def query_table(
    model: LoadedModel, patterns: Sequence[Pattern], k: int, answer: str | None, include_known: bool
) -> pl.DataFrame:
    if k > MOST_ANSWERS:
        raise UserError(f"k={k} asks for too many answers. Use at most {MOST_ANSWERS}.")
    if model.described_probability() is None:
        raise UserError("There is no probability to multiply. Train on this graph, with enough validation triples.")
    search = BeamSearch(model, patterns, answer_first(patterns, answer), max(_WIDTH, 2 * k))
    found = search.run(include_known).take(slice(k))
    values = dict(zip(search.names, found.values.T, strict=True))
    predicted: list[list[str]] = [[] for _ in found.values]
    for triples in (search.triples(pattern, found.values) for pattern in patterns):
        parts = zip((model.entities, model.relations, model.entities), triples.T, strict=True)
        heads, relations, tails = (labels.shown(ids) for labels, ids in parts)
        for at in np.flatnonzero(~model.given.contains(triples)):
            predicted[at].append(heads[at] + arrow(relations[at]) + tails[at])
    columns = {name: model.entities.of(ids) for name, ids in values.items()}
    in_words = pl.Series(["; ".join(facts) or None for facts in predicted], dtype=pl.String)
    figures = {"probability": found.probabilities, "known": found.is_known, "predicted": in_words}
    names = model.entities.names_of(**{f"{name}_name": ids for name, ids in values.items()})
    return pl.DataFrame(columns | figures | names)


class BeamSearch:
    def __init__(self, model: LoadedModel, patterns: Sequence[Pattern], names: list[str], width: int) -> None:
        """names: of the variables, with the one that is asked for first."""
        self._model, self._predictor, self._patterns, self._width = model, model.predictor(), patterns, width
        self.names = names

    def run(self, include_known: bool) -> Assignments:
        """The best assignment for each value of the first variable, the likeliest first."""
        beam, left = self._empty_assignment(), list(self._patterns)
        for position, name in enumerate(order := self._order()):
            bound = order[: position + 1]
            ready = [pattern for pattern in left if set(pattern.variables) <= set(bound)]
            left = [pattern for pattern in left if pattern not in ready]
            needed = [
                at for at, each in enumerate(self.names) if each in bound and (not at or each in variables_of(left))
            ]
            if not len((beam := self._extended(beam, name, ready, needed or [self.names.index(name)])).values):
                break
        return beam if include_known else beam.take(~beam.is_known)

    def triples(self, pattern: Pattern, values: Ids) -> Triples:
        head, tail = (
            values[:, self.names.index(end)] if isinstance(end, str) else np.full(len(values), end)
            for end in pattern[::2]
        )
        return np.column_stack([head, np.full(len(values), pattern.relation), tail])

    def _empty_assignment(self) -> Assignments:
        return Assignments(np.full((1, len(self.names)), -1), np.ones(1), np.ones(1, bool))

    def _order(self) -> list[str]:
        """It starts from the pattern with the fewest known answers, and goes on along the tree."""

        def known_answers(pattern: Pattern) -> int:
            queries = self._queries(pattern, pattern.variables[0], self._empty_assignment().values)
            return len(self._model.given.answers(queries).entries)

        order = min((each for each in self._patterns if len(each.variables) == 1), key=known_answers).variables
        for name in order:
            order += [
                new for each in self._patterns if name in each.variables for new in each.variables if new not in order
            ]
        return order

    def _queries(self, pattern: Pattern, name: str, values: Ids) -> Queries:
        return Queries.one_side(self.triples(pattern, values), self._model.relations.count, pattern.head == name)

    def _extended(self, beam: Assignments, name: str, patterns: list[Pattern], needed: list[int]) -> Assignments:
        """With a value for that variable. needed: the variables in which assignments still count as different."""
        # After the first variable, one pattern joins each to the earlier ones.
        sources = [pattern for pattern in patterns if len(pattern.variables) == 2] or patterns
        rows, values, scores = map(
            np.concatenate, zip(*(self._proposed(beam, name, each) for each in sources), strict=True)
        )
        _, firsts = np.unique(pair_key(rows, values), return_index=True)
        found, scores = beam.take(rows[firsts]), scores[firsts]
        found.values[:, self.names.index(name)] = values[firsts]
        is_new = np.array([~self._model.given.contains(self.triples(each, found.values)) for each in patterns])
        found = found._replace(is_known=found.is_known & ~is_new.any(axis=0))
        # An exact probability needs a query from each end, so it is worked out only for the most promising.
        order = np.lexsort([is_new.sum(axis=0), -found.probabilities])
        estimates = found.probabilities.copy()
        estimates[order[is_new[:, order].any(axis=0)][_MOST_ESTIMATED:]] = 0
        for pattern, new in zip(patterns, is_new & (estimates > 0), strict=True):
            own = scores[new] if sources == [pattern] else None
            estimates[new] *= self._estimates(pattern, name, found.values[new], own)
        chosen = found._replace(probabilities=estimates).best(needed, _TRIED_OF_EACH, self._width)
        found, (asking, at) = found.take(chosen), is_new[:, chosen].nonzero()
        triples = np.array([self.triples(each, found.values) for each in patterns])[asking, at]
        np.multiply.at(found.probabilities, at, judge(self._model, self._predictor, triples).probabilities)
        found = found.take(found.probabilities > 0)
        return found.take(found.best(needed, 1, self._width))

    def _proposed(self, beam: Assignments, name: str, pattern: Pattern) -> tuple[Ids, Ids, Floats]:
        """Positions in the beam, values for the variable, and their scores, which are NaN for known answers."""
        model, queries = self._model, self._queries(pattern, name, beam.values)
        known = model.given.answers(queries)
        if (count := known.counts(None).sum()) > MOST_ASSIGNMENTS:
            raise UserError(
                f"The known facts give {count:,} ways to fill ?{name}, and the limit is {MOST_ASSIGNMENTS:,}. "
                "Add a pattern that names a rarer entity."
            )
        rows, values = known.pairs()
        links = model.facts.on_paths.degrees(queries.anchors)
        asked = np.lexsort([-links, -beam.probabilities])
        if model.trained is not None:
            asked = asked[model.trained[queries.anchors[asked]]]
        if not len(asked := asked[:_MOST_EXTENDED]) or not model.trained_relations[pattern.relation]:
            return rows, values, np.full(len(rows), np.nan)
        count = max(_FEWEST_PROPOSED, max(_PROPOSED_IN_ALL, self._width) // len(asked))
        excluded = known.take(asked).joined(model.false.answers(queries.take(asked)))
        top = self._predictor.top_answers(queries.take(asked), count, excluded, model.trained)
        return (
            np.append(rows, asked[top.queries]),
            np.append(values, top.ids),
            np.append(np.full(len(rows), np.nan), top.scores),
        )

    def _estimates(self, pattern: Pattern, name: str, values: Ids, scores: Floats | None) -> Floats:
        """Of the facts' probabilities. A re-ranker's score is about the logarithm of how often to expect its answer."""
        triples, found = self.triples(pattern, values), np.zeros(len(values))
        if not self._model.has_rules:
            return np.nan_to_num(judge(self._model, self._predictor, triples, are_new=True).probabilities)
        if len(these := np.flatnonzero(self._model.is_trained(triples))):
            queries = self._queries(pattern, name, values[these])
            found[these] = logistic(self._predictor.score_answers(queries) if scores is None else scores[these])
        return found
