"""Fits the re-ranker on validation queries. The workers divide the queries, and rank zero does the arithmetic."""

from typing import Any

import numpy as np
import torch

from kg_dist.core.events import Report, Stage
from kg_dist.distributed.group import Group
from kg_dist.evaluation.samples import sample_triples
from kg_dist.graph.known import WITHOUT_TEST, KnownTriples
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.reranker import METHODS, Reranker, folds_of
from kg_dist.ranking.tiers import SecondStage
from kg_dist.ranking.top import Allowed
from kg_dist.reranking.fitting import FEWEST_QUERIES, Examples, Fit, fit_best, is_a_gain
from kg_dist.store.graph import PreparedGraph, Triples

_LEAST_COVERED, _FEWEST_NEW, _REAL_FOR_EACH_NEW = 0.5, 50, 20
Found = tuple[Examples, Ids]
"""With each query's position among all."""


def fit_reranker(
    stage: SecondStage,
    graph: PreparedGraph,
    scope: EvaluationScope,
    most: int,
    seed: int,
    group: Group,
    report: Report,
    new_answers: tuple[SecondStage, Queries] | None = None,
) -> tuple[Reranker, dict[str, Any]]:
    """Collective. Also returns what was chosen for the evaluation scope, for `metrics.json`.

    The queries within the scope get a re-ranker of their own, and all others another. most: triples for each.
    new_answers: further queries, whose answers have a text and no link in that stage's graph.
    """
    reranker, is_asked = Reranker.unfitted(stage.input_names, 2 * graph.relation_count), scope.relation_ids()
    described: dict[str, Any] = {"method": METHODS[0], "queries": 0, "shortlist_mrr": {}}
    for is_within in (True, False):

        def wanted(triples: Triples, is_within: bool = is_within) -> np.ndarray:
            """[triples, 2]"""
            if is_within:
                return scope.asked(triples)
            return ~is_asked.reshape(2, -1).T[triples[:, 1]] & ~scope.is_left_out(triples)[:, None]

        triples = sample_triples((part[wanted(part).any(axis=1)] for part in graph.triple_parts("valid")), most, seed)
        queries = Queries.both_sides(triples, graph.relation_count).take(np.flatnonzero(wanted(triples)))
        if not len(queries.answers):
            continue
        own = _examples(stage, graph, queries, scope.candidates if is_within else None, group, report)
        if new_answers and is_within:
            some = new_answers[1].take(slice(max(_FEWEST_NEW, len(queries.answers) // _REAL_FOR_EACH_NEW)))
            found = _examples(new_answers[0], graph, some, None, group, report)
            own += [(examples, len(queries.answers) + positions) for examples, positions in found]
        shards = group.gather_at_rank_zero(own)
        fit: Any = None
        if group.is_rank_zero:
            real = sum(int((positions < len(queries.answers)).sum()) for shard in shards for _, positions in shard)
            fit = _with_inputs_chosen(joined(shards), real, stage, reranker, seed)
        fit, names, compared = group.gather(fit)[0]
        reranker = reranker._replace(names=names)
        if is_within:
            described = {"method": fit.method, "queries": len(queries.answers), "shortlist_mrr": fit.mrr} | compared
        if fit.ensemble is not None:
            served = _served(graph, is_asked == is_within, queries)
            reranker.choices[served], reranker.rows[served] = len(reranker.ensembles), fit.rows[served]
            reranker = reranker._replace(ensembles=[*reranker.ensembles, fit.ensemble])
    return reranker, described


def fit_for_unlinked(
    stage: SecondStage, graph: PreparedGraph, queries: Queries, seed: int, group: Group, report: Report
) -> tuple[Reranker | None, float | None]:
    """Collective. queries: links that the stage's graph hides. Also returns their MRR, on held-out folds."""
    shards, fit = group.gather_at_rank_zero(_examples(stage, graph, queries, None, group, report)), None
    if group.is_rank_zero and any(shards):
        fit = fit_best(joined(shards), stage.input_names, 2 * graph.relation_count, seed, may_be_network=True)
    if not (fit := group.gather(fit)[0]) or not fit.mrr:
        return None, None
    reranker = Reranker.unfitted(stage.input_names, len(fit.rows))
    if fit.ensemble is not None:
        reranker = Reranker(stage.input_names, [fit.ensemble], np.zeros_like(fit.rows), fit.rows)
    return reranker, fit.reciprocal_ranks.sum().item() / len(queries.answers)


def _with_inputs_chosen(
    examples: Examples, real: int, stage: SecondStage, so_far: Reranker, seed: int
) -> tuple[Fit, tuple[str, ...], dict[str, Any]]:
    """Also returns the inputs' names, and how the choice was made. The first ensemble chooses for all.

    real: how many of the examples, from the first, are validation queries.
    """

    def fitted(names: tuple[str, ...], count: int | None) -> Fit:
        own = examples._replace(inputs=examples.inputs[..., : len(names)]).take(slice(count))
        return fit_best(own, names, len(so_far.rows), seed, may_be_network=stage.has_vectors)

    fit, fewer = (
        fitted(so_far.names, None if real >= FEWEST_QUERIES else real),
        tuple(name for group in stage.groups for name in group.names),
    )
    if so_far.ensembles or fewer == so_far.names:
        return fit, so_far.names, {}
    without = fitted(fewer, real)
    is_used = is_a_gain(fit.reciprocal_ranks[:real], without.reciprocal_ranks, standard_errors=1.5)
    compared = {
        "is_used": is_used,
        "with": fit.reciprocal_ranks[:real].mean().item() if fit.mrr else None,
        "without": without.mrr.get(without.method),
    }
    return (fit, so_far.names, {"text": compared}) if is_used else (without, fewer, {"text": compared})


def _served(graph: PreparedGraph, is_member: np.ndarray, queries: Queries) -> np.ndarray:
    """[relation ids]. Where the validation queries are of a few relations only, they say nothing about the others."""
    sizes, is_validated = np.tile(graph.relation_counts()[:, 0], 2), np.zeros_like(is_member)
    is_validated[queries.relation_ids] = True
    return is_member if sizes[is_validated].sum() >= _LEAST_COVERED * sizes[is_member].sum() else is_validated


def _examples(
    stage: SecondStage, graph: PreparedGraph, queries: Queries, allowed: Allowed, group: Group, report: Report
) -> list[Found]:
    """This worker's share."""
    distinct, shortlist_of = queries.distinct()
    known, folds = KnownTriples(graph, WITHOUT_TEST).answers(queries), folds_of(queries)
    mine, found = np.arange(group.rank, len(distinct.anchors), group.size), []
    own_position = np.where(shortlist_of % group.size == group.rank, shortlist_of // group.size, -1)
    for shortlists in stage.shortlists(distinct.take(mine)):
        these = np.flatnonzero((shortlists.span.start <= own_position) & (own_position < shortlists.span.stop))
        rows = own_position[these] - shortlists.span.start
        is_ranked = shortlists.is_listed & ~shortlists.is_implied
        is_answer = is_ranked[rows] & (shortlists.candidates[rows] == queries.answers[these, None])
        these, rows, is_answer = (each[is_answer.any(axis=1)] for each in (these, rows, is_answer))
        candidates = shortlists.candidates[rows].clip(0)
        is_wrong = is_ranked[rows] & ~known.take(these).contains(candidates.T).T
        if allowed is not None:
            is_wrong &= allowed[candidates]
        kept, rows = np.unique(rows, return_inverse=True)
        columns = rows, queries.relation_ids[these], is_answer.argmax(axis=1), is_wrong, folds[these]
        inputs = shortlists.inputs[kept].clamp_(-6e4, 6e4).half()
        found.append((Examples(inputs, *map(torch.from_numpy, columns)), these))
        report(Stage("Gathering evidence", shortlists.span.stop, len(mine)))
    return found


def joined(shards: list[list[Found]]) -> Examples:
    """In the order of the queries, so that the fit does not depend on the number of workers. Empties the shares."""
    found = [each for shard in shards for each in shard]
    shards.clear()
    firsts = np.cumsum([0, *(len(examples.inputs) for examples, _ in found)])
    moved = [
        examples._replace(shortlists=examples.shortlists + first)
        for (examples, _), first in zip(found, firsts[:-1], strict=True)
    ]
    order = np.argsort(np.concatenate([positions for _, positions in found]))
    return Examples(*map(torch.cat, zip(*moved, strict=True))).take(torch.from_numpy(order))
