"""Triples that are marked false: in training, in calibration, and never among the answers."""

import itertools

import numpy as np
import polars as pl
import pytest
from helpers import TOWN_OPTIONS, town_triples

import kg_dist
from kg_dist.graph.known import KnownAnswers
from kg_dist.inference.answers.examples import example_predictions

TRUE = town_triples()
# Those who share a town but do not know each other: just what a model would recommend.
TOWNS = {head: tail for head, relation, tail in TRUE if relation == "lives in"}
FALSE = sorted({(a, "knows", b) for a, b in itertools.permutations(TOWNS, 2) if TOWNS[a] == TOWNS[b]} - set(TRUE))
MARKED = [(*row, 1) for row in TRUE] + [(*row, -1) for row in FALSE]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    options = TOWN_OPTIONS | {"split.valid": 0.2, "split.test": 0.1}
    return kg_dist.load(kg_dist.run(MARKED, out=tmp_path_factory.mktemp("run"), options=options))


def triples(answers):
    return set(answers.select("head", "relation", "tail").rows())


@pytest.mark.parametrize("include_known", [False, True])
@pytest.mark.parametrize("missing", range(3))
def test_no_answer_is_marked_false(model, missing, include_known):
    queries = [tuple(None if at == missing else label for at, label in enumerate(row)) for row in FALSE[::4]]
    found = triples(model.predict_many(queries, k=1000, include_known=include_known))
    assert found and found.isdisjoint(FALSE) and (found.isdisjoint(TRUE) != include_known or missing == 1)
    assert triples(example_predictions(model._loaded)).isdisjoint(FALSE)


def test_false_rows_among_added_facts_are_left_out_too(model):
    query = {"head": "Person::0", "relation": "knows", "k": 1}
    for change, facts in ((model.with_links, []), (model.on_graph, MARKED)):
        (best,) = triples((change(facts) if facts else model).predict(**query))
        assert triples(change([*facts, (*best, -1)]).predict(**query)) != {best}


def test_a_false_row_waits_for_its_entity_and_holds_on_another_graph(model):
    false = ("Person::new", "knows", "Person::0")
    later = model.with_links([(*false, -1)]).with_links([("Person::new", "lives in", "Town::0")])
    assert false not in triples(later.predict(head="Person::new", relation="knows", k=1000))
    assert triples(model.on_graph(TRUE).predict_many([(*row[:2], None) for row in FALSE[:9]])).isdisjoint(FALSE)


def test_training_ranks_them_lower(tmp_path):
    options = {
        "model.dim": 16,
        "model.scorer": "complex",
        "train.epochs": 20,
        "rules.enabled": False,
        "split.valid": 0,
        "split.test": 0,
    }

    def share_below(rows, name):
        model = kg_dist.load(kg_dist.run(rows, out=tmp_path / name, options=options))
        true, false = (
            model.score(each).select("head", "score") for each in ([r for r in TRUE if r[1] == "knows"], FALSE)
        )
        return true.join(false, on="head").select((pl.col("score_right") < pl.col("score")).mean()).item()

    assert share_below(MARKED, "marked") > share_below(TRUE, "plain") + 0.03


def test_a_relation_without_false_triples_is_calibrated_on_generated_ones(model):
    scored = model.score([next(row for row in TRUE if row[1] == relation) for relation in ("knows", "citizen of")])
    assert scored["calibrated_score"].null_count() == 0


def test_lists_of_answers_join_and_give_one_draw_each():
    first = KnownAnswers(np.array([4, 1 << 32 | 5, 1 << 32 | 6]), np.array([1, -1, 0, 1]))
    second = KnownAnswers(np.array([6, 7]), np.array([0, 0, -1, -1]))
    assert np.transpose(first.joined(second).pairs()).tolist() == [
        [0, 5], [0, 6], [0, 7], [1, 6], [1, 7], [2, 4], [3, 5], [3, 6]
    ]  # fmt: skip
    assert np.transpose(first.one_of_each(np.array([2, 0, 9, 3]))).tolist() == [[0, 5], [2, 4], [3, 6]]
