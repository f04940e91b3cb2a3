"""The one probability: what it is fitted on, and what must not move it."""

import json
import random
import shutil

import numpy as np
import polars as pl
import pytest
from helpers import TOWN_OPTIONS, town_triples

import kg_dist

TRIPLE = ["head", "relation", "tail"]
ALL = town_triples(400)
TAKEN = sorted(random.Random(0).sample(ALL, len(ALL) // 10))
KEPT = sorted(set(ALL) - set(TAKEN))
OPTIONS = TOWN_OPTIONS | {"split.valid": 0.1}


@pytest.fixture(scope="module", params=[True, False], ids=["rules", "embedding"])
def run(request, tmp_path_factory):
    options = OPTIONS if request.param else OPTIONS | {"rules.enabled": False, "train.epochs": 12, "train.lr": 0.05}
    return kg_dist.run(KEPT, out=tmp_path_factory.mktemp("run"), options=options)


def probabilities(model, triples):
    return model.score(triples)["calibrated_score"].to_numpy()


def random_triples(count):
    draw, known = random.Random(1).choice, set(ALL)
    drawn = ((draw(ALL)[0], draw(ALL)[1], draw(ALL)[2]) for _ in range(count))
    return [row for row in drawn if row not in known]


def test_predict_score_and_discover_give_one_number_whatever_k(run):
    model = kg_dist.load(run)
    found = model.discover(k=20)
    assert probabilities(model, found.select(TRIPLE)) == pytest.approx(found["probability"].to_numpy(), abs=1e-4)
    assert model.discover(k=5000).head(20)["probability"].to_list() == pytest.approx(found["probability"], abs=1e-4)
    head, relation, tail, expected, _ = found.row(0)
    for query in (
        {"head": head, "relation": relation},
        {"relation": relation, "tail": tail},
        {"head": head, "tail": tail},
    ):
        for k in (50, 500):
            answers = model.predict(**query, k=k).filter(head=head, relation=relation, tail=tail)
            assert answers["probability"].item() == pytest.approx(expected, abs=1e-4)


def test_it_holds_for_likely_candidates_and_for_random_triples(run):
    model = kg_dist.load(run)
    found = model.discover(k=300)
    assert found["probability"].mean() == pytest.approx(np.mean([r in TAKEN for r in found[TRIPLE].rows()]), abs=0.1)
    assert probabilities(model, random_triples(500)).mean() < 0.005


def test_the_threshold_cuts_each_relations_probabilities_in_two(run):
    scored = kg_dist.load(run).score(TAKEN + random_triples(500) + KEPT[::20])
    above, below = (pl.col("calibrated_score").filter(pl.col("above_threshold") == side) for side in (True, False))
    cuts = scored.group_by("relation").agg(above=above.min(), below=below.max()).drop_nulls()
    assert len(cuts) == 4 and (cuts["above"] > cuts["below"]).all()


def test_neither_repeated_facts_nor_another_folder_move_it(run, tmp_path):
    model = kg_dist.load(run)
    expected = probabilities(model, TAKEN)
    assert probabilities(model.with_links(KEPT), TAKEN) == pytest.approx(expected, abs=1e-6)
    moved = kg_dist.load(shutil.copytree(run.folder / "model", tmp_path / "moved"))
    assert probabilities(moved, TAKEN) == pytest.approx(expected, abs=1e-6)


def test_a_final_model_stores_its_own(run, tmp_path):
    earlier = shutil.copytree(run.folder, tmp_path / "earlier")
    options = {"split.valid": 0, "split.test": 0, "train.epochs": 1, "train.init_from": earlier}
    final = kg_dist.run(KEPT, out=tmp_path / "final", options=options)
    before = probabilities(kg_dist.load(final), TAKEN)
    shutil.rmtree(earlier)
    assert probabilities(kg_dist.load(final), TAKEN) == pytest.approx(before)
    assert before.mean() == pytest.approx(probabilities(kg_dist.load(run), TAKEN).mean(), abs=0.1)


def test_the_assumed_fraction_is_stated_and_can_be_set(run, cli, tmp_path):
    assert run.metrics["probability"] == {"basis": "assumed", "missing": 0.1}
    options = {"probability.missing": 0.01}
    nearly_whole = kg_dist.run(KEPT, out=shutil.copytree(run.folder, tmp_path / "run"), options=options)
    _, out, err = cli("discover", nearly_whole.folder, "-k", 200, "--format", "json")
    assert "lacks 1% of its facts" in err
    said = np.mean([row["probability"] for row in json.loads(out)])
    assert said < 0.6 * kg_dist.load(run).discover(k=200)["probability"].mean()


@pytest.mark.parametrize("false_per_true", [1, 4])
def test_triples_marked_false_in_validation_set_the_odds(tmp_path, false_per_true):
    false = [row for row in dict.fromkeys(random_triples(3000)) if row[1] != "lies in"]
    half = len(TAKEN) // 2
    valid = [(*row, 1) for row in TAKEN[::2]] + [(*row, -1) for row in false[: false_per_true * half]]
    run = kg_dist.run({"train": KEPT, "valid": valid}, out=tmp_path, options=TOWN_OPTIONS)
    assert run.metrics["probability"] == {"basis": "marked", "missing": None}
    model = kg_dist.load(run)
    alike = probabilities(model, TAKEN[1::2] + false[-false_per_true * half :])
    assert alike.mean() == pytest.approx(1 / (1 + false_per_true), abs=0.05)
    assert probabilities(model, [TAKEN[0], false[0]]).tolist() == [1, 0]


def test_nonsense_is_unlikely_even_if_all_marked_triples_are_plausible(tmp_path):
    draw, people = random.Random(0), sorted({row[0] for row in ALL if row[1] == "lives in"})
    false = {(draw.choice(people), relation, tail) for _, relation, tail in TAKEN if relation != "lies in"} - set(ALL)
    valid = [(*row, 1) for row in TAKEN] + [(*row, -1) for row in sorted(false)]
    model = kg_dist.load(kg_dist.run({"train": KEPT, "valid": valid}, out=tmp_path, options=TOWN_OPTIONS))
    nonsense = [
        (f"Town::{n}", relation, f"Country::{(n + 1) % 8}") for n in range(40) for relation in ("knows", "citizen of")
    ]
    assert probabilities(model, nonsense).max() < 0.1
