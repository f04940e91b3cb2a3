"""Finding an entity by what a person types, and what it is then called."""

import pyarrow as pa
import pytest

from kg_dist.inference.answers.search import search
from kg_dist.inference.labels import Labels
from kg_dist.store.labels import LabelTable

NAMED = {
    "Q1": "Lech Wałęsa", "Q2": "Søren Kierkegaard", "Q3": "Gießen", "Q4": "Sinéad O\u2019Connor", "Q5": "Ada Lovelace",
    "Q6": "Springfield", "Q7": "Springfield", "Q8": "Art", "Q9": "Mozart", "Q10": "Art Deco", "Q100": "Q1 report",
    "http://example.org/city/Z%C3%BCrich": None, "http://example.org/a/Paris": None, "http://example.org/b#Paris": None,
    "http://example.org/person/7": None, "北京大学": None,
}  # fmt: skip
LABELS = Labels(
    "entity", [LabelTable.of(*(pa.array(list(each), pa.large_string()) for each in (NAMED, NAMED.values())))], True
)


def found(text, k=5):
    return LABELS.of(search(LABELS, text, k)).to_list()


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("walesa", "Q1"),
        ("soren", "Q2"),
        ("GIESSEN", "Q3"),
        ("o'connor", "Q4"),
        ("oconnor", "Q4"),
        ("Lovelace, Ada", "Q5"),
        ("Ada Lovelance", "Q5"),
        ("Kierkegard", "Q2"),
        ("Zürich", "http://example.org/city/Z%C3%BCrich"),
        ("http://example.org/city/Z%C3%BCrich", "http://example.org/city/Z%C3%BCrich"),
        ("Wa%C5%82%C4%99sa", "Q1"),
        ("大学", "北京大学"),
        ("q1", "Q1"),
    ],
)
def test_the_wanted_entity_comes_first(typed, label):
    assert found(typed)[0] == label


def test_exact_matches_come_before_words_and_those_before_parts_of_words():
    assert found("art") == ["Q8", "Q10", "Q9"] and found("art", 1) == ["Q8"]
    assert found("xylophone") == found("'") == []


def test_entities_are_shown_so_that_they_can_be_told_apart():
    def shown(*labels):
        return LABELS.shown(LABELS.known_ids(labels))

    paris = ["http://example.org/a/Paris", "http://example.org/b#Paris"]
    assert shown("Q6", "Q5", "Q5") == ["Springfield (Q6)", "Ada Lovelace", "Ada Lovelace"]
    assert shown("http://example.org/city/Z%C3%BCrich", "http://example.org/person/7") == ["Zürich", "person/7"]
    assert shown(paris[0]) == ["Paris"] and shown(*paris) == paris
