"""The support that is shown, where mining saw only a part of the graph, against the count over all of it."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TOWN_OPTIONS, town_triples

import kg_dist
from kg_dist.distributed.group import Group
from kg_dist.graph.index import GraphIndex
from kg_dist.rules import mining
from kg_dist.rules.limits import mining_limits
from kg_dist.rules.table import Rules
from kg_dist.store.migrations import upgraded_rules

COMPOSED = 1 * 7 + 2
"""The body of relation 0 and then 1, among three relations."""


def mined(graph, length, budget=2**15):
    return mining.mine_rules(graph, length, budget, Group(), lambda *_: None)


def shown(rules, relation_id, body):
    return rules.figures(np.flatnonzero((rules.relation_ids == relation_id) & (rules.bodies == body)).item())


def limit(monkeypatch, **limits):
    monkeypatch.setattr(mining, "mining_limits", lambda *size: mining_limits(*size)._replace(**limits))


@pytest.fixture(scope="module")
def composed():
    """Relation 2 is mostly relation 0 and then 1. Also returns how often."""
    random = np.random.default_rng(0)
    people, towns, countries = np.split(random.permutation(4220), [4000, 4200])
    town_of, country_of = random.integers(0, 200, 4000), random.choice(countries, 200)
    citizen_of = np.where(random.random(4000) < 0.8, country_of[town_of], random.choice(countries, 4000))
    ends = (people, towns[town_of]), (towns, country_of), (people, citizen_of)
    triples = np.vstack([np.column_stack([a, np.full(len(a), r), b]) for r, (a, b) in enumerate(ends)])
    return (
        triples,
        GraphIndex.of_triples(triples, 4220, np.roll(np.arange(6), 3)),
        sum(citizen_of == country_of[town_of]),
    )


def test_a_count_from_some_anchors_is_scaled_and_marked(composed, monkeypatch):
    _, graph, support = composed
    figures = shown(mined(graph, 2), 2, COMPOSED)
    assert (figures["support"], figures["support_is_estimate"]) == (support, False)
    monkeypatch.setattr(mining, "MOST_ANCHORS", 600)
    figures = shown(mined(graph, 2), 2, COMPOSED)
    assert figures["support"] == pytest.approx(support, rel=0.1) and figures["support_is_estimate"]


def test_the_sampled_counts_that_release_2_stored_are_scaled_and_keep_their_confidence(composed, monkeypatch):
    triples, graph, support = composed
    monkeypatch.setattr(mining, "MOST_ANCHORS", 600)
    stored = (rules := mined(graph, 2)).tensors()
    del stored["whole_supports"]
    own = [triples[triples[:, 1] == relation] for relation in range(3)]
    counts = np.array([[len(each), len(set(each[:, 0])), len(set(each[:, 2]))] for each in own])
    figures = shown(Rules.from_tensors(upgraded_rules(stored, counts)), 2, COMPOSED)
    assert figures == shown(rules, 2, COMPOSED) | {"support": pytest.approx(support, rel=0.1)}


@pytest.mark.parametrize("weight", [None, 0.5])
def test_pairs_that_the_budget_hid_are_estimated_on_any_number_of_threads(monkeypatch, weight):
    limit(monkeypatch, exact_paths=0)
    rated = np.random.default_rng(0).random((300, 300)) < 0.02
    users, films = rated.nonzero()
    graph = GraphIndex.of_triples(np.column_stack([users, 0 * users, 300 + films]), 600, np.array([1, 0]))
    if weight:
        graph = replace(graph, relative_weights=np.full(len(graph.edges.keys), weight, np.float32))
    # The walks of three steps between a rating's ends, less those that go along the rating itself.
    ratings = rated.astype(int)
    paths = ratings @ ratings.T @ ratings - ratings.sum(axis=1)[:, None] - ratings.sum(axis=0) + 1
    support = (rated & (paths > 0)).sum() * (weight or 1) ** 4
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(shown(rules := mined(graph, 3, budget=80), 0, (1 * 3 + 2) * 3 + 1))
    finally:
        torch.set_num_threads(before)
    assert rules.supports[0] / rules.unit[0] < 0.5 * support
    assert found[0] == found[1] and found[0]["support"] == pytest.approx(support, rel=0.15)


@pytest.mark.report
def test_every_table_of_rules_or_paths_marks_an_estimate(cli, towns, tmp_path, monkeypatch):
    monkeypatch.setattr(mining, "MOST_ANCHORS", 100)
    sampled = kg_dist.run(town_triples(), out=tmp_path, options=TOWN_OPTIONS | {"train.epochs": 1})
    triple = "--head", "Person::0", "--relation", "citizen of", "--tail", "Country::0"
    for run, is_estimate in ((sampled, True), (towns, False)):
        for command, *flags in (["rules"], ["paths", *triple], ["explain", *triple]):
            out = cli(command, run.folder, *flags).out
            assert "confidence" in out and ("support_is_estimate" in out) == is_estimate
        assert set(kg_dist.load(run).rules()["support_is_estimate"]) == {is_estimate}
    page = (tmp_path / "report.html").read_text()
    assert "support_is_estimate" in page and re.search(r"about [\d,]+ of [\d,]+ pairs", page)
