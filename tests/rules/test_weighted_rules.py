"""Rules on a graph with weights, against a count of all paths."""

from collections import defaultdict

import numpy as np
import pytest
from helpers import town_triples

import kg_dist

OPTIONS = {"input.weight": 3, "model.dim": 8, "train.epochs": 1, "rules.length": 2, "split.valid": 0, "split.test": 0}


@pytest.fixture(scope="module")
def weights():
    random = np.random.default_rng(0)
    return {row: float(random.choice([0.125, 0.5, 3])) for row in town_triples(40)}


@pytest.fixture(scope="module")
def model(weights, tmp_path_factory):
    rows = [(*row, weight) for row, weight in weights.items()]
    return kg_dist.load(kg_dist.run(rows, out=tmp_path_factory.mktemp("run"), options=OPTIONS))


def relative_weights_of(weights):
    return {row: min(1, weight / np.mean(list(weights.values()))) for row, weight in weights.items()}


def test_a_pair_counts_by_the_relative_weight_of_its_best_path(weights, model):
    relative_weights, edges = relative_weights_of(weights), defaultdict(list)
    for (head, relation, tail), relative_weight in relative_weights.items():
        edges[head, relation, False].append((tail, relative_weight))
        edges[tail, relation, True].append((head, relative_weight))
    rules = model.rules()
    assert len(rules) > 3
    for rule in rules.iter_rows(named=True):
        support = pairs = 0
        for anchor in {head for head, relation, _ in relative_weights if relation == rule["relation"]}:
            paths = [((anchor,), 1.0)]
            for step in rule["body"]:
                onwards = ((path, so_far, edges[path[-1], step["relation"], step["inverse"]]) for path, so_far in paths)
                paths = [((*p, end), a * b) for p, a, ends in onwards for end, b in ends if end not in p]
            best = {path[-1]: relative_weight for path, relative_weight in sorted(paths, key=lambda each: each[1])}
            support += sum(
                relative_weight * relative_weights.get((anchor, rule["relation"], end), 0)
                for end, relative_weight in best.items()
            )
            pairs += sum(best.values()) * max(
                relative_weight for _, relative_weight in edges[anchor, rule["relation"], False]
            )
        assert rule["confidence"] == pytest.approx(support / (5 + pairs), rel=1e-3)
        assert abs(rule["support"] - support) <= 0.501


def test_paths_through_light_triples_come_later_and_added_ones_count_in_full(weights, model):
    added = [("Person::0", "knows", "Person::new"), ("Person::new", "knows", "Person::10")]
    relative_weights, grown = relative_weights_of(weights) | dict.fromkeys(added, 1), model.with_links(added)
    for tail in ("Person::10", "Person::20", "Person::30"):
        paths = grown.paths(head="Person::0", relation="knows", tail=tail, k=50).select("confidence", "facts").rows()
        strengths = [
            confidence * np.prod([relative_weights[tuple(f.values())] for f in facts]) for confidence, facts in paths
        ]
        assert len(paths) > 1 and (np.diff(strengths) < 1e-6).all()
