"""`discover`, on a graph from which known facts were taken."""

import json
import random

import numpy as np
import pytest
from helpers import TOWN_OPTIONS, town_triples

import kg_dist
from kg_dist.graph.queries import Queries
from kg_dist.inference.curation import discovery
from kg_dist.probability.features import describe_anchors

ALL = town_triples(400)
TAKEN = set(random.Random(0).sample(ALL, len(ALL) // 10))
KEPT = [row for row in ALL if row not in TAKEN]
OPTIONS = TOWN_OPTIONS | {"split.valid": 0.1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return kg_dist.run(KEPT, out=tmp_path_factory.mktemp("run"), options=OPTIONS)


def triples(found):
    return found.select("head", "relation", "tail").rows()


def test_it_finds_what_was_taken_about_as_often_as_it_says(run, cli):
    found = (model := kg_dist.load(run)).discover(k=60)
    assert found.columns == ["head", "relation", "tail", "probability", "reason"]
    assert found["probability"].is_sorted(descending=True) and len(set(triples(found)) - set(KEPT)) == 60
    share = np.mean([row in TAKEN for row in triples(found)])
    assert share > 0.6 and found["probability"].mean() == pytest.approx(share, abs=0.2)
    head, relation, tail, _, reason = found.row(0)
    assert reason.startswith(model._paths_in_words(head, relation, tail, 1)["path"][0] + ", and ")
    assert json.loads(cli("discover", run.folder, "-k", 5, "--format", "json").out) == found.head(5).to_dicts()


def test_a_relation_gets_the_probabilities_that_the_whole_graph_gives_it(run):
    model = kg_dist.load(run)
    alone, whole = model.discover("citizen of", 10), model.discover(k=500)
    assert set(alone["relation"]) == {"citizen of"} and alone["head"].str.starts_with("Person").all()
    both = alone.join(whole, on=["head", "relation", "tail"])
    assert (
        both["probability"].to_list() == pytest.approx(both["probability_right"].to_list(), abs=1e-4)
        and len(both) == 10
    )


def test_only_those_whom_a_relation_applies_to_and_who_lack_an_answer_have_a_gap(run):
    model = kg_dist.load(run)._loaded
    has_one = {head for head, relation, _ in KEPT if relation == "lives in"}
    everyone, asked = np.arange(model.entities.count), np.full(model.entities.count, model.relations.id_of("lives in"))
    gaps = describe_anchors(model.rule_features, model.probability.gaps, Queries(everyone, asked, everyone))
    for label, missing, answers in zip(model.entities.of(everyone), gaps.missing, gaps.answers, strict=True):
        if answers or not label.startswith("Person"):
            assert missing < 0.01
        elif label not in has_one:
            assert missing > 0.1


def test_it_keeps_to_its_budget_of_queries(run, monkeypatch):
    asked, real = [], discovery._candidates
    monkeypatch.setattr(discovery, "_MOST_QUERIES", 150)
    monkeypatch.setattr(discovery, "_FEWEST_QUERIES", 1)
    monkeypatch.setattr(
        discovery, "_candidates", lambda model, batch: asked.append(len(batch[1].anchors)) or real(model, batch)
    )
    found = kg_dist.load(run).discover(k=20)
    assert sum(asked) == 150 and np.mean([row in TAKEN for row in triples(found)]) > 0.5


def test_symmetric_and_false_triples(tmp_path):
    false = [row for row in TAKEN if row[1] == "lives in"]
    rows = [(*row, 1) for row in KEPT] + [(*row, -1) for row in false]
    model = kg_dist.load(kg_dist.run(rows, out=tmp_path, options=OPTIONS | {"split.symmetric": ["knows"]}))
    found = triples(model.discover(k=300))
    pairs = [frozenset(row[::2]) for row in found if row[1] == "knows"]
    assert len(set(pairs)) == len(pairs) > 0 and set(pairs).isdisjoint(
        frozenset(r[::2]) for r in KEPT if r[1] == "knows"
    )
    assert set(found).isdisjoint(false)


def test_without_anything_to_fit_on_it_only_orders(tmp_path, caplog):
    caplog.set_level("INFO")
    options = OPTIONS | {"split.valid": 0, "split.test": 0, "split.fitting": 0, "rules.enabled": False}
    lone = kg_dist.load(kg_dist.run(KEPT, out=tmp_path, options=options))
    assert lone.discover(k=5).select("probability", "reason").rows() == [(None, None)] * 5 and "too few" in caplog.text
