"""Questions of several facts, against trying every assignment."""

import itertools
import json

import polars as pl
import pytest
from helpers import town_splits

import kg_dist
from kg_dist import UserError
from kg_dist.inference.answers import beam_search

SPLITS = town_splits()
GIVEN = set(SPLITS["train"] + SPLITS["valid"])
ENTITIES = sorted({label for row in GIVEN for label in row[::2]})
BOTH = [("?x", "citizen of", "Country::1"), ("?x", "knows", "Person::1")]
CHAIN = [("?x", "lives in", "?town"), ("?town", "lies in", "Country::2")]


@pytest.fixture(scope="module")
def model(towns):
    return kg_dist.load(towns)


def by_trying_all(model, patterns, names):
    """The highest product for each value of the first variable."""
    rows = pl.DataFrame(itertools.product(ENTITIES, repeat=len(names)), names, orient="row")
    product = 1
    for pattern in patterns:
        parts = {str(at): pl.col(part[1:]) if part[0] == "?" else pl.lit(part) for at, part in enumerate(pattern)}
        product *= model.score(rows.select(**parts).rows())["calibrated_score"].to_numpy()
    return dict(rows.with_columns(product=product).group_by(names[0]).agg(pl.max("product")).rows())


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (BOTH, ["x"]),
        (CHAIN, ["x", "town"]),
        ([("?y", "citizen of", "?x"), ("Person::3", "knows", "?y")], ["x", "y"]),
        ([("?x", "knows", "?y"), ("?x", "lives in", "Town::5")], ["x", "y"]),
    ],
)
def test_the_answers_are_those_of_trying_every_assignment(model, patterns, names):
    expected, found = by_trying_all(model, patterns, names), model.query(patterns, 30, answer=names[0])
    assert found.columns == [*names, "probability", "known", "predicted"]
    assert found["probability"].to_list() == pytest.approx([expected[label] for label in found["x"]], abs=1e-3)
    assert found["probability"].to_list() == pytest.approx(sorted(expected.values(), reverse=True)[:30], abs=1e-3)


def test_a_narrow_beam_misses_no_known_answer(model, monkeypatch):
    monkeypatch.setattr(beam_search, "_MOST_EXTENDED", 1)
    monkeypatch.setattr(beam_search, "_MOST_ESTIMATED", 1)
    towns = {head for head, relation, tail in GIVEN if (relation, tail) == ("lies in", "Country::2")}
    expected = {(head, tail) for head, relation, tail in GIVEN if relation == "lives in" and tail in towns}
    known = model.query(CHAIN, 50).filter("known")
    assert set(known["x", "town"].rows()) == expected and set(known["probability", "predicted"].rows()) == {(1, None)}
    assert not set(model.query(CHAIN, include_known=False)["x"]) & set(known["x"])


def test_a_predicted_fact_is_named_and_follows_changes(model):
    person, _, country = next(row for row in SPLITS["test"] if row[1] == "citizen of")
    town = next(tail for head, relation, tail in GIVEN if (head, relation) == (person, "lives in"))
    patterns, fact = [("?x", "lives in", town), ("?x", "citizen of", country)], (person, "citizen of", country)
    row = model.query(patterns).filter(x=person).row(0)
    assert row[1:] == (
        pytest.approx(model.score([fact])["calibrated_score"].item()),
        False,
        f"{person} -[citizen of]-> {country}",
    )
    assert model.with_links([fact]).query(patterns).filter(x=person)["known"].item()
    denied = model.with_links([(*fact, "false")], options={"input.truth": 3})
    assert person not in denied.query(patterns, 100)["x"]


def test_the_command(towns, model, cli):
    shown = cli("query", towns.folder, *CHAIN[0], *CHAIN[1], "--answer", "town", "--only-new", "--format", "json")
    assert [row["town"] for row in json.loads(shown.out)] == list(
        model.query(CHAIN, answer="?town", include_known=False)["town"]
    )
    assert "three for each" in cli("query", towns.folder, "?x", "knows").err


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        ([*CHAIN, ("?x", "knows", "?y"), ("?y", "lives in", "?town")], "cycle"),
        ([*BOTH, ("?x", "knows", "?x")], "cycle"),
        ([*BOTH, ("?y", "knows", "Person::1")], r"joins \?y to \?x"),
        ([("?x", "knows", "?y")], "names no entity"),
        ([("?x", "?r", "Person::1")], "Only heads and tails"),
        ([("?", "knows", "Person::1")], "a name"),
        ([("?known", "knows", "Person::1")], "Rename"),
        ([("Person::2", "knows", "Person::1")], "no variable"),
        ([("?x", "knows", "Persn::1")], "nearest"),
        ([("?x", "knows", f"Person::{n}") for n in range(7)], "at most 6"),
        ([*BOTH, *(("?x", "knows", f"?y{n}") for n in range(4))], "at most 4"),
        (BOTH[0], "three texts"),
        ([], "three texts"),
    ],
)
def test_refusals(model, patterns, words):
    with pytest.raises(UserError, match=words):
        model.query(patterns)


def test_too_many_known_assignments_are_refused(model, monkeypatch):
    monkeypatch.setattr(beam_search, "MOST_ASSIGNMENTS", 10)
    with pytest.raises(UserError, match="rarer entity"):
        model.query(CHAIN)
