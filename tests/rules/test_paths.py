"""Each path kernel against its twin."""

from collections import defaultdict

import numpy as np
import plain
import polars as pl
import pytest
import torch
from helpers import clustered_triples

import kg_dist
from kg_dist.config.schema import RulesOptions
from kg_dist.core.errors import UserError
from kg_dist.distributed.group import Group
from kg_dist.graph.index import KEYS, OFFSETS, GraphIndex, write_index
from kg_dist.graph.queries import Queries
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.features.vectors import first_answers
from kg_dist.rules import mining
from kg_dist.rules.bodies import steps_of, walked_backwards
from kg_dist.rules.mining import mine_rules
from kg_dist.rules.reasons import find_reasons
from kg_dist.rules.walks import Walker
from kg_dist.store.checksums import CheckedFiles, checksum_of_file
from kg_dist.store.graph import PreparedGraph

BASE = len(plain.INVERSES) + 1


def rows(graph):
    return [[(key >> 32, key % 2**32 // 2) for key in graph.row(e).tolist()] for e in range(graph.entity_count)]


def listed(paths):
    def entities(path):
        return (*entities(paths.parents[path]), paths.keys[path] % 2**32 // 2) if path >= 0 else ()

    return [
        (tuple(steps_of(paths.codes[body], BASE)), entities(path), paths.weights[path])
        for body in range(1, len(paths.codes))
        for path in range(*paths.starts[body : body + 2])
    ]


def mined(graph, length):
    return mine_rules(graph, length, 1000, Group(), lambda done, total: None)


def counts(rules):
    keys = zip(rules.relation_ids, (tuple(steps_of(body, BASE)) for body in rules.bodies), strict=True)
    return dict(zip(keys, zip(rules.supports, rules.pairs, rules.all_pairs, strict=True), strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_a_graph_that_gains_triples_has_the_rows_of_one_that_always_had_them(seed):
    triples = np.vstack([plain.random_triples(seed), [[14, 0, 3], [15, 2, 14]]])
    expected, whole = plain.both_graphs(triples, 16)
    grown = plain.both_graphs(triples[:40])[1].with_changes(triples[35:], triples[:0], 16)
    assert rows(whole) == rows(grown) == expected
    queries = Queries(*np.indices((16, 6)).reshape(2, -1), np.zeros(96, np.int64))
    wanted = [
        plain.answers(expected, anchor, 2 if asked == 5 else asked) for anchor, asked, _ in zip(*queries, strict=True)
    ]
    positions, found = grown.answers(queries).pairs()
    assert [found[positions == at].tolist() for at in range(96)] == wanted
    assert first_answers(grown, *queries[:2], 2).tolist() == [[*each, -1, -1][:2] for each in wanted]


def test_the_mapped_graph_has_the_training_triples_and_a_cut_file_is_refused(prepare, tmp_path):
    graph = prepare(clustered_triples(), {"prepare.partitions": 3, "split.symmetric": "before"})
    write_index(graph, tmp_path)
    files = CheckedFiles(tmp_path, {name: checksum_of_file(tmp_path / name) for name in (OFFSETS, KEYS)})
    paths = GraphIndex.mapped(files, graph)
    forwards = {(e, r, end) for e, row in enumerate(rows(paths)) for r, end in row if r < graph.relation_count}
    assert forwards == {tuple(triple) for part in graph.fact_parts("train") for triple in part.tolist()}
    del paths
    (tmp_path / KEYS).write_bytes((tmp_path / KEYS).read_bytes()[:200])
    with pytest.raises(UserError, match="damaged"):
        GraphIndex.mapped(files, graph)


def test_a_graph_of_all_splits_counts_held_out_triples_without_a_weight_in_full(tmp_path):
    splits = {
        "train": [("a", "r", "b", 1.0), ("b", "r", "c", 3.0), ("c", "r", "d", 2.0)],
        "valid": [("a", "r", "c", 0.5), ("a", "r", "d", 0.0)],
        "test": [("b", "r", "d", 0.0)],
    }
    (tmp_path / "in").mkdir()
    for split, triples in splits.items():
        pl.DataFrame(triples, ["head", "relation", "tail", "w"], orient="row").write_parquet(
            tmp_path / "in" / f"{split}.parquet"
        )
    kg_dist.prepare(tmp_path / "in", out=tmp_path / "graph", options={"input.weight": "w"})
    graph = PreparedGraph(tmp_path / "graph")
    labels = [label for part in graph.entity_parts() for label in part["label"].to_pylist()]

    def weights(*splits):
        paths = GraphIndex.built(graph, splits)
        edges = (
            (e, *edge)
            for e, row in enumerate(rows(paths))
            for edge in zip(row, paths.row_relative_weights(e), strict=True)
        )
        return {labels[e] + labels[end]: weight for e, (relation_id, end), weight in edges if relation_id == 0}

    assert weights("train") == {"ab": 0.5, "bc": 1, "cd": 1}
    assert weights(*splits) == weights("train") | {"ac": 0.25, "ad": 1, "bd": 1}


@pytest.mark.parametrize("budget", [3, 16, 70, 10_000])
@pytest.mark.parametrize("seed", range(3))
def test_a_walk_keeps_the_heaviest_paths_that_fit_its_budget(seed, budget):
    expected, graph = plain.both_graphs(plain.random_triples(seed))
    walker = Walker(graph, 3, budget)
    for anchor in range(14):
        paths, is_whole = walker.walk(anchor)
        found = listed(paths)
        assert found == plain.walk(expected, anchor, 3, budget) and len(found) <= 3 * budget
        assert is_whole or budget < 10_000
        assert not is_whole or sorted(found) == sorted(plain.all_paths(expected, (anchor,), 3))
        weights, reached = defaultdict(list), walker.reached(paths)
        for body, entities, weight in found:
            weights[body, entities[-1]].append(weight)
        assert {
            (tuple(steps_of(code, BASE)), reached.entities[reached.slots[at]]): (
                reached.counts[at],
                reached.weights[at],
            )
            for body, code in enumerate(reached.codes)
            for at in range(*reached.starts[body : body + 2])
        } == {key: (len(each), sum(each)) for key, each in weights.items()}


def test_a_hub_costs_no_more_than_the_budget_and_hides_no_short_path():
    spokes = np.column_stack([np.arange(3, 200_000), np.zeros((199_997, 2), np.int64)])
    triples = np.vstack([spokes, [[3, 1, 1], [1, 1, 2]]])
    paths, is_whole = Walker(GraphIndex.of_triples(triples, 200_000, np.array(plain.INVERSES)), 3, 100).walk(3)
    assert not is_whole and paths.starts[-1] <= 301 and ((1, 1), (3, 1, 2), 1.0) in listed(paths)


@pytest.mark.parametrize(("seed", "length"), [(0, 1), (1, 2), (2, 3), (3, 4)])
def test_the_rules_figures_are_those_of_a_brute_force_count(seed, length):
    expected, graph = plain.both_graphs(plain.random_triples(seed, count=45))
    rules = mined(graph, length)
    assert counts(rules) == plain.mine(expected, length) != {} and rules.are_exact
    loops = {relation for entity, row in enumerate(expected) for relation, end in row if end == entity}
    assert set(np.flatnonzero(rules.has_loops)) == loops
    reverse = [steps_of(code, BASE) for code in walked_backwards(rules.bodies, graph.inverses)]
    assert reverse == [[plain.INVERSES[step] for step in steps_of(code, BASE)[::-1]] for code in rules.bodies]


def test_a_sample_of_anchors_reaches_a_rare_relation_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(mining, "MOST_ANCHORS", 60)
    common = np.random.default_rng(0).integers(0, [990, 1, 990], (3000, 3))
    rare = [[head, relation, head + 5] for head in range(990, 995) for relation in (1, 2)]
    graph, before, found = plain.both_graphs(np.vstack([common, rare]), 1000)[1], torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(counts(rules := mined(graph, 2)))
    finally:
        torch.set_num_threads(before)
    assert found[0] == found[1] and found[0][1, (2,)][0] == 5 and not rules.are_exact


@pytest.mark.parametrize(("seed", "entities", "count", "length"), [(0, 14, 45, 4), (1, 14, 60, 3), (2, 70, 900, 1)])
def test_evidence_and_proposals_equal_their_formulas(seed, entities, count, length):
    expected, graph = plain.both_graphs(plain.random_triples(seed, entities, count), entities)
    rules, rule_features = (
        plain.mine(expected, length),
        RuleFeatures(graph, mined(graph, length), RulesOptions(length=length, peers=8)),
    )
    queries = Queries(*np.indices((3, 5)).reshape(2, -1), np.zeros(15, np.int64))
    is_allowed = np.arange(entities) != 7
    found = rule_features.features(queries, np.tile([0, 5, -1], (15, 1)), 3, lambda _: is_allowed)
    for anchor, relation, candidates, values in zip(*queries[:2], *found, strict=True):
        by_paths = [plain.path_evidence(expected, rules, anchor, relation, each, length) for each in range(entities)]
        for candidate, row in zip(candidates, values, strict=True):
            if candidate >= 0:
                wanted = by_paths[candidate] + plain.neighbour_evidence(expected, anchor, relation, candidate)
                assert row.tolist() == pytest.approx(list(map(float, wanted)), rel=1e-5)
        eligible = set(range(entities)) - {0, 5, 7, *plain.answers(expected, anchor, relation)}
        strongest = sorted((by_paths[each][0] for each in eligible if by_paths[each][0]), reverse=True)[:3]
        assert set(proposed := candidates[3:][candidates[3:] >= 0]) <= eligible
        assert [by_paths[each][0] for each in proposed] == pytest.approx(strongest, abs=1e-4)


@pytest.mark.parametrize("budget", [16, 10_000])
def test_reasons_are_the_rules_paths_over_stored_facts_other_than_the_triple(budget):
    triples = plain.random_triples(5)
    (expected, graph), stored = plain.both_graphs(triples), set(map(tuple, triples.tolist()))
    rules, options = plain.mine(expected, 3), RulesOptions(length=3, budget=budget)
    rule_features, seen = RuleFeatures(graph, mined(graph, 3), options), 0
    for head, relation, tail in sorted(stored):
        reasons = find_reasons(rule_features, rule_features.walker(), head, relation, tail, 1000)
        found = [(tuple(steps_of(rule_features.rules.bodies[each.rule], BASE)), each.entities) for each in reasons]
        paths = plain.all_paths(expected, (head,), 3)
        wanted = {(body, entities) for body, entities, _ in paths if entities[-1] == tail and (relation, body) in rules}
        assert len(set(found)) == len(found) and set(found) <= wanted and (budget == 16 or set(found) == wanted)
        confidences = [rules[relation, body][0] / (5 + rules[relation, body][1]) for body, _ in found]
        assert confidences == sorted(confidences, reverse=True)
        facts = {fact for each in reasons for fact in each.facts()}
        assert facts <= stored - {(head, relation, tail), (tail, 2, head) if relation == 2 else None}
        seen += len(found)
    assert seen > 100
