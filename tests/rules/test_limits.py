"""The length of paths, the work of mining and the rules that are kept all follow the graph."""

import numpy as np
import plain
import pytest
from helpers import resolved

import kg_dist
from kg_dist.distributed.group import Group
from kg_dist.graph.index import GraphIndex
from kg_dist.rules import mining
from kg_dist.rules.bodies import steps_of
from kg_dist.rules.limits import mining_limits
from kg_dist.training.diagnostics.memory import estimate


def random_rows(count, heads, relations, tails, tail_kind="e"):
    ids = np.random.default_rng(0).integers(0, [heads, relations, tails], (count, 3))
    return [(f"e{head}", f"r{relation}", f"{tail_kind}{tail}") for head, relation, tail in ids.tolist()]


RATINGS = random_rows(6000, 100, 1, 100, tail_kind="film")


@pytest.mark.parametrize(
    ("rows", "length"),
    [
        pytest.param(random_rows(2000, 14, 55, 14), 1, id="every pair has many links"),
        pytest.param(random_rows(500, 14, 55, 14), 2, id="few neighbours but many links"),
        pytest.param(random_rows(50, 14, 55, 14), 5, id="few links"),
        pytest.param(random_rows(6000, 200, 1, 200), 2, id="dense"),
        pytest.param(RATINGS, 3, id="dense with two kinds"),
        pytest.param([*RATINGS, ("e1", "knows", "e2"), ("e3", "is", "e3")], 3, id="nearly two kinds"),
    ],
)
def test_the_default_length_follows_the_paths(prepare, rows, length):
    assert resolved(prepare(rows, {"prepare.partitions": 2}), {}).rules.length == length


def test_a_dense_graph_of_two_kinds_gives_reasons(tmp_path):
    options = {"model.dim": 8, "train.epochs": 1, "eval.max_triples": 16}
    model = kg_dist.load(kg_dist.run(RATINGS, out=tmp_path, options=options))
    assert model.rules()["rule"].to_list() == ["r0(a, b) if r0(a, m), r0(n, m), r0(n, b)"]
    assert model.predict(head="e0", relation="r0", k=5, why=True)["reason"].null_count() == 0


def test_a_graph_of_a_tenth_of_the_triples_has_far_fewer_of_its_paths_walked(monkeypatch):
    class CountingWalker(mining.Walker):
        def walk(self, anchor):
            paths, is_whole = super().walk(anchor)
            walked[-1] += paths.starts[-1]
            return paths, is_whole

    def in_miniature(triples, budget):
        """The limits of a graph with a hundred times the triples, for a hundredth of the paths."""
        limits = mining_limits(100 * triples, budget)
        return limits._replace(exact_paths=limits.exact_paths // 100, sampled_paths=limits.sampled_paths // 100)

    monkeypatch.setattr(mining, "Walker", CountingWalker)
    monkeypatch.setattr(mining, "mining_limits", in_miniature)
    walked = []
    for count in (200, 2000):
        walked.append(0)
        triples = np.random.default_rng(0).integers(0, [count // 5, 2, count // 5], (count, 3))
        mining.mine_rules(
            GraphIndex.of_triples(triples, count // 5, np.array([2, 3, 0, 1])), 5, 2**12, Group(), lambda *_: None
        )
    assert 0 < 3 * walked[0] < walked[1]


def test_each_relation_keeps_its_most_confident_rules_and_one_with_few_keeps_all(monkeypatch):
    monkeypatch.setattr(mining, "_FEWEST_KEPT_PER_RELATION", 1)
    monkeypatch.setattr(mining, "mining_limits", lambda *size: mining_limits(*size)._replace(rules=150))
    triples = plain.random_triples(0, count=90)
    expected, graph = plain.both_graphs(np.vstack([triples[triples[:, 1] != 1], triples[triples[:, 1] == 1][:3]]))
    counted, rules = plain.mine(expected, 3), mining.mine_rules(graph, 3, 1000, Group(), lambda *_: None)
    assert 145 < len(rules.bodies) <= 150 < len(counted)
    sizes = np.bincount(rules.relation_ids)
    assert sizes[1] == sum(relation == 1 for relation, _ in counted) < sizes.max()
    confidences = {key: support / (5 + pairs) for key, (support, pairs, _) in counted.items()}
    for relation in range(5):
        kept = [confidences[relation, tuple(steps_of(body, 7))] for body in rules.bodies[rules.span(relation)]]
        everything = sorted((value for key, value in confidences.items() if key[0] == relation), reverse=True)
        assert sorted(kept, reverse=True) == everything[: sizes.max()]


def test_the_memory_estimate_covers_mining_even_without_validation_triples(prepare):
    graph = prepare(random_rows(2000, 30, 55, 30), {"split.valid": 0, "split.test": 0, "split.fitting": 0})
    with_rules, without = (estimate(graph, resolved(graph, {"rules.enabled": on})).each for on in (True, False))
    # A key and a count for each candidate rule, and a sorted copy of both.
    assert with_rules - without >= 32 * mining_limits(graph.triple_count("train"), 2**15).candidates
