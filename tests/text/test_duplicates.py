"""Finding the entities that are one, and merging them."""

import random

import numpy as np
import polars as pl
import pytest
from helpers import labelled, write_tsv

import kg_dist
from kg_dist.config.schema import InputOptions
from kg_dist.duplicates.names import NAME_FEATURES, NameComparison
from kg_dist.duplicates.pairs import _fill_leads
from kg_dist.graph.keys import pair_key
from kg_dist.inference.curation.duplicates import rest_on_duplicates
from kg_dist.inference.labels import ids_of_triples
from kg_dist.ingest.entity_tables import read_same_as

BRIEF = {"train.epochs": 1, "rules.enabled": False, "model.dim": 8}


def invented(twice):
    """People who know each other. So many of them stand there twice, with a letter missing and half of their links."""
    draw = random.Random(0)
    names = [" ".join("".join(draw.choices("bcdfglmnprstaeiou", k=6)) for _ in range(2)) for _ in range(400)]
    others = {name: name[:3] + name[4:] for name in names[:twice]}
    pairs = [draw.sample(names, 2) for _ in range(2400)]
    spelt = [[draw.choice([name, others.get(name, name)]) for name in pair] for pair in pairs]
    return [(head, "knows", tail) for head, tail in spelt], others


ROWS, OTHERS = invented(60)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return kg_dist.run(ROWS, out=tmp_path_factory.mktemp("duplicates"), options=BRIEF)


def pairs_of(rows):
    return {frozenset(row[:2]) for row in rows}


def test_the_planted_pairs_come_first_and_can_be_fed_back(run, cli, tmp_path):
    found = kg_dist.load(run).duplicates(k=100)
    assert found.columns == ["entity", "other", "probability", "reason"]
    assert len(pairs_of(found[:60].rows()) & pairs_of(OTHERS.items())) >= 57
    assert found["probability"].sum() == pytest.approx(60, rel=0.25) and found["probability"][70:].max() < 0.5
    assert found["reason"][0].startswith("their names are alike")
    (file := tmp_path / "same.tsv").write_text(cli("duplicates", run.folder, "-k", 40, "--format", "tsv").out)
    model = kg_dist.load(kg_dist.run(ROWS, out=tmp_path / "merged", options=BRIEF | {"input.same_as": file}))
    assert model._loaded.entities.count == 420
    entity, other = found.row(0)[:2]
    assert model.predict(head=other, relation="knows").equals(model.predict(head=entity, relation="knows"))
    # It now learns from the merged pairs.
    rest = pairs_of(OTHERS.items()) - pairs_of(found[:40].rows())
    assert len(pairs_of(model.duplicates(k=20).rows()) & rest) >= 16


def test_another_graph_is_refused(towns):
    with pytest.raises(kg_dist.UserError, match="own graph"):
        kg_dist.load(towns).on_graph([("a", "knows", "b")]).duplicates()


def test_too_many_entities_for_the_memory_are_refused(run, monkeypatch):
    monkeypatch.setattr("kg_dist.inference.curation.duplicates.machine_memory", lambda: 10**6)
    with pytest.raises(kg_dist.UserError, match="larger machine"):
        kg_dist.load(run).duplicates()


def test_a_graph_without_duplicates_gets_low_probabilities(tmp_path):
    found = kg_dist.load(kg_dist.run(invented(0)[0], out=tmp_path, options=BRIEF)).duplicates()
    assert found["probability"].sum() < 3


def test_a_tiny_graph_without_names_gets_a_table_too(tmp_path):
    rows = [("Q1", "r", "Q3"), ("Q2", "r", "Q3"), ("Q4", "r", "Q5")]
    found = kg_dist.load(kg_dist.run(rows, out=tmp_path, options=BRIEF)).duplicates()
    assert [(*sorted(row[:2]), row[3]) for row in found.rows()] == [("Q1", "Q2", "both are linked to Q3")]


def test_discover_leaves_out_what_a_duplicate_already_has(run):
    model = kg_dist.load(run)._loaded
    name, other, _, _ = kg_dist.load(run).duplicates(k=1).row(0)
    known = next(tail for head, _, tail in ROWS if head == name)
    stranger = next(head for head, _, _ in ROWS if head not in (name, other) and head not in OTHERS)
    asked = pl.DataFrame(
        [(name, "knows", other), (other, "knows", known), (name, "knows", stranger)],
        ["head", "relation", "tail"],
        orient="row",
    )
    assert rest_on_duplicates(model, ids_of_triples(model.entities, model.relations, asked).to_numpy()).tolist() == [
        True,
        True,
        False,
    ]


def test_same_as_merges_chains_and_keeps_the_first_label(prepare, tmp_path):
    same = write_tsv(tmp_path / "same.tsv", [("a", "b"), ("c", "b"), ("x", "x")])
    names = write_tsv(tmp_path / "names.tsv", [("c", "The third")])
    graph = prepare(
        [("a", "r", "x"), ("b", "r", "x"), ("y", "r", "c")], {"input.same_as": same, "input.entities": names}
    )
    assert labelled(graph) == [("a", "r", "x"), ("y", "r", "a")]
    assert pl.read_parquet(graph.folder / "entities").filter(label="a")["name"].item() == "The third"


def test_same_as_takes_labels_as_tsv_output_marks_them(prepare, tmp_path):
    same = write_tsv(tmp_path / "same.tsv", [("entity", "other"), ("'@ann", "ann"), ("bob", "'@bob")])
    graph = prepare([("ann", "r", "@bob"), ("@ann", "s", "bob")], {"input.same_as": same})
    assert labelled(graph) == [("@ann", "r", "bob"), ("@ann", "s", "bob")]


def test_a_lead_is_over_the_best_other_pair():
    _fill_leads(np.array([0.9, 0.5, 0.5]), np.array([0, 0, 2]), np.array([1, 2, 3]), 4, found := np.empty((2, 3)))
    assert found == pytest.approx(np.array([[0.4, -0.4, 0], [0.9, 0, 0.5]]))


@pytest.mark.parametrize(
    ("other", "matched"),
    [
        ("Twain, Mark (writer)", 1),
        ("M. Twain", 0.95),
        ("Mark Twian", 0.95),
        ("Mark Tain", 0.95),
        ("Mark Twaian", 0.95),
        ("Mark Twxinish", 0.85),
        ("Mick Twain", 0.5),
        ("Twain", 0.5),
        ("東京", 0),
        (None, 0),
    ],
)
def test_a_word_is_matched_if_it_is_shortened_or_has_one_typing_error(other, matched):
    names = NameComparison(pl.Series(["Mark Twain", "Oslo", other]))
    first, both = (
        names.of(pair_key(np.array([0]), np.array([2]))),
        names.of(pair_key(np.array([0, 0]), np.array([1, 2]))),
    )
    assert first[0, NAME_FEATURES.index("matched words of both")] == pytest.approx(matched)
    assert both[1].tolist() == first[0].tolist()


def test_names_with_other_numbers_are_other_entities_and_hide_no_missing_fact(tmp_path):
    rows = [(f"Mission {n}", "flew to", f"Moon {n % 12}") for n in range(240)]
    rows += [(f"Mission {n}", "landed on", f"Moon {n % 12}") for n in range(240) if n % 7]
    rows += [("Mision 5", "flew to", "Moon 5"), ("Mision 5", "landed on", "Moon 5")]
    run = kg_dist.run(rows, out=tmp_path, options=BRIEF)
    found, again = (kg_dist.load(run).duplicates() for _ in range(2))
    assert pairs_of(found.filter(found["probability"] > 0.5).rows()) == {frozenset(["Mission 5", "Mision 5"])}
    assert found.equals(again)


@pytest.mark.parametrize("name", ["correct", "Correct", " correct "])
def test_a_rejected_pair_is_not_merged(name, tmp_path):
    (file := tmp_path / "same.csv").write_text(f"entity,other,{name}\nAnn,Anne,true\nBob,Rob,false\n")
    assert read_same_as(str(file), InputOptions()).rows() == [("Anne", "Ann")]
