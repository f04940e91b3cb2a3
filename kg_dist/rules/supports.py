"""Estimates each rule's support in the whole graph, where mining saw only a part of its paths.

Mining misses pairs in two ways. It may walk from only some anchors, which scaling makes up for. And the budget may cut
a walk, on a dense graph to a few of its paths in a hundred. A search between the two ends of a triple needs a step
less, so the rules are then also tried on a sample of their relation's triples.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kg_dist.distributed.group import Group
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import end_of, relation_of
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import find
from kg_dist.rules.bodies import code_base, first_steps, walked_backwards, with_prefixes
from kg_dist.rules.kernels import Floats
from kg_dist.rules.table import Rules
from kg_dist.rules.threads import on_threads
from kg_dist.rules.walks import Walker

_EDGES_AT_ONCE, _FEWEST_HITS = 2**20, 4
# Sums of whole numbers do not depend on how the workers divide the triples.
_UNITS_PER_TRIPLE = 2**20


def estimate_supports(
    graph: GraphIndex, rules: Rules, walked: Ids, length: int, budget: int, most_triples: int, group: Group
) -> Ids:
    """Collective. [rules]. walked: the anchors that the rules were counted from."""
    sizes, seen = np.zeros((2, len(graph.inverses)), np.int64)
    for _, relation_ids in _relation_ids(graph):
        sizes += np.bincount(relation_ids, minlength=len(sizes))
    for anchor in walked.tolist():
        np.add.at(seen, relation_of(graph.row(anchor)), 1)
    counted = rules.supports / rules.unit[0]
    # An anchor has edges of both the rule's relation and its first step, and the rarer of them is sampled more fully.
    scales = (sizes / seen.clip(min=1)).clip(min=1)
    firsts = first_steps(rules.bodies, code_base(graph.inverses))
    estimates = counted * np.minimum(scales[rules.relation_ids], scales[firsts])
    if rules.anchor_counts[1]:
        edges = _sampled_edges(graph, rules, sizes, most_triples)
        mine = edges[group.rank :: group.size]
        own = sum(on_threads(partial(_count_hits, graph, rules, length, budget, mine), len(mine)))
        hits, units = sum(group.gather(own), np.zeros((2, len(counted)), np.int64))
        tried = np.bincount(relation_of(graph.edges.keys[edges]), minlength=len(sizes))
        per_hit = (sizes / tried.clip(min=1))[rules.relation_ids]
        # A hit or two in a small sample would stand for far too many. They only set a ceiling.
        is_sure = (hits >= _FEWEST_HITS) | (tried == sizes)[rules.relation_ids]
        ceiling = (hits + 2) * per_hit
        estimates = np.where(is_sure, units / _UNITS_PER_TRIPLE * per_hit, np.minimum(estimates, ceiling))
    return np.maximum(estimates, counted).round().astype(np.int64)


def _relation_ids(graph: GraphIndex) -> Iterator[tuple[int, Ids]]:
    """Of all stored edges, in blocks, each with the number of its first edge."""
    keys = graph.edges.keys[: graph.edges.offsets[-1]]
    for first in range(0, len(keys), _EDGES_AT_ONCE):
        yield first, relation_of(keys[first : first + _EDGES_AT_ONCE])


def _sampled_edges(graph: GraphIndex, rules: Rules, sizes: Ids, most: int) -> Ids:
    """Their numbers, by relation. Only a relation's forward rules are ever shown, and a larger one gets more."""
    ids = np.arange(len(sizes))
    shares = np.sqrt(sizes) * (np.isin(ids, rules.relation_ids) & (ids < len(ids) // 2))
    chances, random = most * shares / max(1, shares.sum()) / sizes.clip(min=1), np.random.default_rng(0)
    edges = np.concatenate(
        [first + np.flatnonzero(random.random(len(block)) < chances[block]) for first, block in _relation_ids(graph)]
    )
    return edges[np.argsort(relation_of(graph.edges.keys[edges]), kind="stable")]


def _count_hits(graph: GraphIndex, rules: Rules, length: int, budget: int, edges: Ids, positions: range) -> Ids:
    """[2, rules]: how many of those edges the body connects too, and the same with their weights, in units."""
    walker, base = Walker(graph, length, budget), code_base(graph.inverses)
    found, mine = np.zeros((2, len(rules.bodies)), np.int64), edges[positions]
    relation_ids = relation_of(graph.edges.keys[mine])
    for relation_id in np.unique(relation_ids).tolist():
        span = rules.span(relation_id)
        forwards, backwards = rules.bodies[span], walked_backwards(rules.bodies[span], graph.inverses)
        from_head, from_tail = with_prefixes(forwards, base), with_prefixes(backwards, base)
        for edge in mine[relation_ids == relation_id].tolist():
            head = int(graph.edges.offsets.searchsorted(edge, side="right")) - 1
            tail, best = int(end_of(graph.edges.keys[edge])), np.zeros(len(forwards))
            codes, weights, is_whole = _between(walker, head, tail, from_head)
            if not is_whole:
                more_codes, more_weights, _ = _between(walker, tail, head, from_tail)
                codes = np.concatenate([codes, walked_backwards(more_codes, graph.inverses)])
                weights = np.concatenate([weights, more_weights])
            places, is_rule = find(forwards, codes)
            np.maximum.at(best, places[is_rule], weights[is_rule])
            own_weight = 1 if graph.relative_weights is None else graph.relative_weights[edge]
            found[0, span] += best > 0
            found[1, span] += (best * own_weight * _UNITS_PER_TRIPLE).astype(np.int64)
    return found


def _between(walker: Walker, start: int, end: int, bodies: Ids) -> tuple[Ids, Floats, bool]:
    """The body and the relative weight of each path from one entity to the other, and whether those are all."""
    paths, is_whole = walker.walk(start, bodies, 0, end)
    arrived, places = paths.arriving_at(end)
    return paths.codes[places], paths.relative_weights[arrived], is_whole
