"""The service gives the model's one probability, and says what it rests on."""

import pytest
from helpers import TOWN_OPTIONS, town_splits, write_tsv
from service_calls import QUERY, assert_described, call, strict_description

import kg_dist


def test_predict_and_score_give_the_same_probability(address):
    answers = call(address, "/predict", QUERY)[1]
    scored = call(address, "/score", body=[[row["head"], row["relation"], row["tail"]] for row in answers])[1]
    probabilities = [row["probability"] for row in answers]
    assert 0 < min(probabilities) < max(probabilities) < 1
    assert [row["calibrated_score"] for row in scored] == pytest.approx(probabilities, abs=1e-4)
    assert {(row["known"], type(row["embedding_score"])) for row in scored} == {(False, float)}


def test_the_graph_states_the_assumed_share(address):
    graph = call(address, "/graph")[1]
    assert graph["probability"] == {"basis": "assumed", "missing": 0.25} and "lacks 25%" in graph["probability_basis"]


def test_a_model_whose_first_entity_and_relation_are_untrained_and_that_has_no_probability(serve, tmp_path):
    splits = town_splits()
    splits["valid"] = splits["valid"][:2]
    splits["test"] += [(f"stranger {n}", f"a{n % 40}", "Town::0") for n in range(1000)]
    for split, rows in splits.items():
        write_tsv(tmp_path / "graph" / f"{split}.tsv", rows)
    options = TOWN_OPTIONS | {"train.epochs": 1, "rules.enabled": False}
    run = kg_dist.run(tmp_path / "graph", out=tmp_path / "run", options=options)
    loaded = kg_dist.load(run)._loaded
    assert not loaded.trained[0] and not loaded.trained_relations[0]
    description = strict_description(address := serve(run))

    def answer(route, **asked):
        status, found, _ = call(address, route, **asked)
        assert_described(description, route, "post" if "body" in asked else "get", status, found)
        return found

    graph = answer("/graph")
    assert graph["probability"] is None and "no probabilities" in graph["probability_basis"]
    rows = answer("/predict", parts={"head": "Person::1", "relation": "knows", "k": 1000})
    assert {(row["probability"], row["tail"].startswith("stranger")) for row in rows} == {(None, False)}
    (row,) = answer("/score", body=[["stranger 0", "knows", "Person::1"]])
    assert [row[name] for name in ("score", "calibrated_score", "embedding_score", "known")] == [None] * 3 + [False]
    assert "no training triple" in answer("/predict", parts={"head": "stranger 0", "relation": "knows"})["detail"]
    assert answer("/facts", parts={"entity": "stranger 0"})[0]["entities"][0]["label"] == "Town::0"
