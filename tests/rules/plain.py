"""The path kernels' twins, in plain Python over lists. A graph is each entity's sorted (relation id, end) pairs."""

import math
from collections import Counter, defaultdict
from itertools import groupby

import numpy as np

from kg_dist.graph.index import GraphIndex
from kg_dist.ranking.features import neighbours as limits

RELATIONS = 3
SAMPLES = limits.Samples(peers=8, answers=6, constant_edges=12, per_relation=1)
INVERSES = [3, 4, 2, 0, 1, 2]
"""Relation 2 is symmetric."""


def random_triples(seed, entities=14, count=60):
    """With loops, repeats and a hub."""
    draw = np.random.default_rng(seed)
    triples = draw.integers(0, [entities, RELATIONS, entities], (count, 3))
    triples[: count // 5, 2] = 0
    return triples


def both_graphs(triples, entities=14):
    rows = defaultdict(set)
    for head, relation, tail in triples.tolist():
        rows[head].add((relation, tail))
        rows[tail].add((INVERSES[relation], head))
    plain = [sorted(rows[entity]) for entity in range(entities)]
    return plain, GraphIndex.of_triples(triples, entities, np.array(INVERSES))


def edge_ranges(graph, entity):
    return [(relation, [end for _, end in run]) for relation, run in groupby(graph[entity], lambda edge: edge[0])]


def answers(graph, entity, relation):
    return dict(edge_ranges(graph, entity)).get(relation, [])


def all_paths(graph, entities, length, body=(), weight=1.0):
    """Every (body, entities, weight), by depth-first search and without a budget."""
    for relation, ends in edge_ranges(graph, entities[-1]) if len(body) < length else ():
        for end in set(ends) - set(entities):
            longer = (*body, relation), (*entities, end), weight / len(ends)
            yield longer
            yield from all_paths(graph, longer[1], length, longer[0], longer[2])


def rationed(weights, costs, budget):
    """The heavier go first, where weights between the same powers of two count as equal."""
    given = [0] * len(costs)
    for at in sorted(range(len(costs)), key=lambda at: -math.frexp(weights[at])[1]):
        given[at] = min(costs[at], budget)
        budget -= given[at]
    return given


def walk(graph, anchor, length, budget):
    """As `all_paths`, within the budget and in the kernel's order."""
    level, found = [((), (anchor,), 1.0)], []
    for _ in range(length):
        costs = [min(len(graph[entities[-1]]), len(INVERSES)) for _, entities, _ in level]
        opened = zip(level, rationed([weight for *_, weight in level], costs, budget), strict=True)
        steps = [
            ((*body, relation), entities, weight / len(ends), ends)
            for (body, entities, weight), allowance in opened
            for relation, ends in edge_ranges(graph, entities[-1])[:allowance]
        ]
        by_body = defaultdict(list)
        taken = rationed([step[2] for step in steps], [len(step[3]) for step in steps], budget)
        for (body, entities, weight, ends), count in zip(steps, taken, strict=True):
            by_body[body] += [(body, (*entities, end), weight) for end in ends[:count] if end not in entities]
        found += (level := [path for paths in by_body.values() for path in paths])
    return found


def mine(graph, length):
    """{(relation id, body): (support, pairs from anchors with an answer, all pairs)}"""
    reached = defaultdict(set)
    for anchor in range(len(graph)):
        for body, entities, _ in all_paths(graph, (anchor,), length):
            reached[body].add((anchor, entities[-1]))
    rules = {}
    for relation in set(INVERSES):
        for body, pairs in reached.items():
            support = sum(end in answers(graph, anchor, relation) for anchor, end in pairs)
            if support >= 2 and body != (relation,):
                rules[relation, body] = support, sum(bool(answers(graph, a, relation)) for a, _ in pairs), len(pairs)
    return rules


def path_evidence(graph, rules, anchor, relation, candidate, length):
    """rules: from `mine`."""
    bodies = {body for head, body in rules if head == relation}
    weights = defaultdict(list)
    for body, entities, weight in all_paths(graph, (anchor,), length):
        if entities[-1] == candidate and (len(body) <= 2 or any(rule[: len(body)] == body for rule in bodies)):
            weights[body].append(weight)
    counts = {body: rules[relation, body] for body in bodies & set(weights)}
    confidence = {body: support / (5 + pairs) for body, (support, pairs, _) in counts.items()}
    return [
        *sorted([*confidence.values(), 0, 0, 0], reverse=True)[:3],
        *(max((c for body, c in confidence.items() if min(len(body), 4) == n), default=0) for n in (1, 2, 3, 4)),
        max((support / (5 + pairs) for support, _, pairs in counts.values()), default=0),
        len(confidence),
        -sum(math.log(1 - c) for c in confidence.values()),
        sum(c * math.log(len(weights[body])) for body, c in confidence.items()),
        sum(c * sum(weights[body]) for body, c in confidence.items()),
        max((c * min(len(weights[body]), 5) for body, c in confidence.items()), default=0),
        *(sum(len(each) for body, each in weights.items() if len(body) == n) for n in (1, 2)),
        sum(sum(each) for body, each in weights.items() if len(body) == 2),
        sum(sum(each) for body, each in weights.items() if len(body) > 2),
    ]


def fit(graph, entity, relation):
    """How well it suits as an anchor of that relation id."""
    having = {each: {e for e in range(len(graph)) if answers(graph, e, each)} for each in set(INVERSES)}
    relative_weights = (
        len(having[own] & having[relation]) / (5 + len(having[own])) for own, _ in edge_ranges(graph, entity)
    )
    return 1 if entity in having[relation] else max(relative_weights, default=0)


def constant_edges(graph, entity):
    listed = [(relation, end) for relation, ends in edge_ranges(graph, entity) for end in ends[: SAMPLES.per_relation]]
    return listed[: SAMPLES.constant_edges]


def neighbour_evidence(graph, anchor, relation, candidate):
    def summed_up(confidences):
        best = sorted([*confidences, 0, 0], reverse=True)[:2]
        return [*best, -sum(math.log(1 - c) for c in confidences), sum(confidences) / max(1, len(confidences))]

    by_anchor, by_candidate, known = [], [], answers(graph, anchor, relation)
    for own, constant in constant_edges(graph, anchor):
        peers = [peer for peer in answers(graph, constant, INVERSES[own])[: SAMPLES.peers] if peer != anchor]
        lists = list(filter(None, (answers(graph, peer, relation)[: SAMPLES.answers] for peer in peers)))
        by_anchor.append(sum(candidate in each for each in lists) / (len(lists) + limits.UNSEEN_PEERS))
    sample = known[: SAMPLES.answers]
    seen = Counter(constant_edge for answer in sample for constant_edge in constant_edges(graph, answer))
    for own, constant in constant_edges(graph, candidate):
        size, count = len(answers(graph, constant, INVERSES[own])), seen[own, constant]
        hits = count and min(size, 1 + (count - 1) * len(known) / len(sample))
        by_candidate.append(hits / (size + limits.UNSEEN_PEERS))
    return [
        *(len(graph[anchor]), len(known), fit(graph, anchor, relation)),
        *(len(graph[candidate]), len(answers(graph, candidate, INVERSES[relation]))),
        *(fit(graph, candidate, INVERSES[relation]), candidate == anchor),
        *summed_up(by_anchor),
        *summed_up(by_candidate),
    ]
