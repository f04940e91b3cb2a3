"""A model answers with every fact that it was given, is tested without them, and is silent on what it never learnt."""

import random

import numpy as np
import polars as pl
import pytest
from helpers import TOWN_OPTIONS, labelled, town_splits, town_triples

import kg_dist
from kg_dist.store.graph import PreparedGraph

TRIPLE = ["head", "relation", "tail"]
ROWS = town_triples()
UNTRAINED = [("Person::new", "lives in", "Town::3"), ("Person::new", "knows", "Person::3")]


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    options = TOWN_OPTIONS | {"split.valid": 0.15, "split.test": 0.15}
    return kg_dist.run(ROWS, out=tmp_path_factory.mktemp("run"), options=options)


@pytest.fixture(scope="module")
def own_split(tmp_path_factory):
    splits = town_splits()
    splits["test"] += [*UNTRAINED, ("Person::1", "admires", "Person::2")]
    return kg_dist.run(splits, out=tmp_path_factory.mktemp("run"), options=TOWN_OPTIONS)


def cited(model, triples):
    found = (model.paths(head=head, relation=relation, tail=tail, k=30) for head, relation, tail in triples)
    return {tuple(fact.values()) for paths in found for path in paths["facts"].to_list() for fact in path}


def test_no_fact_of_the_users_file_is_doubted(one_file):
    scored = kg_dist.load(one_file).score(ROWS)
    assert scored["above_threshold"].all() and scored["known"].all() and (scored["calibrated_score"] == 1).all()


def test_reasons_go_through_the_facts_that_were_held_out_for_testing(one_file):
    graph, facts = PreparedGraph(one_file.folder / "prepared"), cited(kg_dist.load(one_file), ROWS[:40])
    assert all(facts & set(labelled(graph, split)) for split in ("train", "valid", "test"))


def test_the_figures_are_still_those_of_a_model_that_has_not_seen_them(one_file):
    found = kg_dist.evaluate(one_file)["filtered"]
    assert found == pytest.approx(one_file.metrics["test"]["filtered"]) and found["mrr"] < 0.9
    assert kg_dist.compare([one_file, one_file])["mrr"].to_list() == pytest.approx([found["mrr"]] * 2)


def test_a_test_split_of_the_users_own_stays_apart(own_split):
    model, splits = kg_dist.load(own_split), town_splits()
    facts = cited(model, splits["train"][:60])
    assert facts & set(splits["valid"]) and not facts & set(splits["test"])
    assert (model.score(splits["test"])["calibrated_score"] < 1).all()


def test_an_untrained_entity_or_relation_has_no_figures(own_split, tmp_path):
    model = kg_dist.load(own_split)
    scored = model.score([*UNTRAINED, ("Person::1", "admires", "Person::2")])
    assert scored.drop(*TRIPLE, "known").null_count().row(0) == (3,) * 4
    everyone = {"k": 1000, "include_known": True}
    assert "Person::new" not in model.predict(relation="lives in", tail="Town::3", **everyone)["head"]
    assert "admires" not in model.predict(head="Person::1", tail="Person::2", **everyone)["relation"]
    assert "Person::new" not in model.similar("Person::3", k=1000)["entity"]
    assert "Person::new" not in pl.read_parquet(model.export(tmp_path / "export") / "entities")["label"]
    assert np.isnan(model.vectors("Person::new")).all()
    for ask in (model.similar, model.explain, lambda label: model.predict(head=label, relation="citizen of")):
        with pytest.raises(kg_dist.UserError, match="no training triple"):
            ask("Person::new")


def test_links_give_an_untrained_entity_its_answers(own_split):
    model = kg_dist.load(own_split).with_links(UNTRAINED)
    assert model.predict(head="Person::new", relation="citizen of", k=1)["tail"].item() == "Country::3"


def test_a_link_with_an_unknown_relation_is_left_out_with_a_warning(one_file, caplog):
    model = kg_dist.load(one_file).with_links([*UNTRAINED, ("Person::new", "admires", "Person::2")])
    assert "'admires'" in caplog.text and model.score(UNTRAINED)["known"].all()


def test_a_label_names_its_entity_in_any_spelling(one_file):
    model = kg_dist.load(one_file)
    spelt = [("Person::\u200b3", "lives\u00a0in", "Town::3"), ("Person::Zoe\u0308", "lives\u2009in", "Town::3")]
    assert model.score(spelt[:1])["known"].item()
    assert model.predict(head=spelt[0][0], relation=spelt[0][1]).equals(
        model.predict(head="Person::3", relation="lives in")
    )
    grown = model.with_links([*spelt, ("Person::Zo\u00eb", "knows", "Person::3")])
    assert grown._loaded.entities.count == model._loaded.entities.count + 1
    assert grown.score([("Person::Zo\u00eb", "lives in", "Town::3")])["known"].item()


def test_a_linked_entity_gets_the_name_and_type_that_the_table_gave_it(tmp_path):
    table = pl.DataFrame({"id": ["Q7", "Person::3"], "name": ["Noor Ali", None], "type": ["Person", None]})
    options = TOWN_OPTIONS | {"input.entities": table, "rules.enabled": False}
    model = kg_dist.load(kg_dist.run(ROWS, out=tmp_path, options=options)).with_links([("Q7", "lives in", "Town::3")])
    found = model.predict(relation="lives in", tail="Town::3", include_known=True, candidate_type="Person", k=500)
    assert found.filter(head="Q7")["head_name"].item() == "Noor Ali"
    assert model.predict(head="Noor Ali", relation="knows")["head"][0] == "Q7"


def test_without_a_validation_file_the_rules_still_rank(tmp_path):
    rows = random.Random(0).sample(town_triples(400), 1400)
    run = kg_dist.run({"train": rows[150:], "test": rows[:150]}, out=tmp_path, options=TOWN_OPTIONS)
    test, model = run.metrics["test"], kg_dist.load(run)
    assert test["filtered"]["mrr"] > test["by_stage"]["embedding"]["mrr"] + 0.15
    assert kg_dist.evaluate(run)["filtered"] == pytest.approx(test["filtered"])
    assert model.score(rows[150:])["above_threshold"].all() and model.discover(k=1)["probability"].item() > 0.3


@pytest.mark.parametrize("mutual", [0.6, 1])
def test_the_reverse_of_a_known_fact_is_discovered(tmp_path, mutual):
    draw = random.Random(0)
    pairs = sorted({tuple(sorted(draw.sample(range(300), 2))) for _ in range(700)})
    pairs += [pair[::-1] for pair in pairs if draw.random() < mutual]
    rows = [(f"user {a}", "follows", f"user {b}") for a, b in draw.sample(pairs, len(pairs))]
    hidden, kept = set(rows[: len(rows) // 10]), rows[len(rows) // 10 :]
    found = kg_dist.load(kg_dist.run(kept, out=tmp_path, options=TOWN_OPTIONS)).discover(k=80)
    assert all(row[::-1] in kept for row in found[TRIPLE].rows())
    true = np.mean([row in hidden for row in found[TRIPLE].rows()])
    assert true > 0.05 and found["probability"].mean() == pytest.approx(true, abs=0.15)
