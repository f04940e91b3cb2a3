"""A file that is put to a model is read as the run's dump was, whenever it fits that layout."""

import pytest
from helpers import clustered_triples, write_tsv

import kg_dist

TRIPLE = ["head", "relation", "tail"]
ROWS = [(head.replace("thing", "thïng"), relation, tail) for head, relation, tail in clustered_triples(4, 4)]
TRUE, FALSE = ("thïng 0.0", "well before", "cluster 3"), ("thïng 0.1", "well before", "cluster 3")
QUICK = {"model.dim": 8, "train.epochs": 1, "rules.enabled": False}


def as_dumped(file, rows, truths):
    lines = [
        f"{n};{tail};{relation};{head};{truth}\n"
        for n, ((head, relation, tail), truth) in enumerate(zip(rows, truths, strict=True))
    ]
    file.write_text("".join(lines), encoding="cp1252")
    return file


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    dump = as_dumped(tmp_path_factory.mktemp("dump") / "dump.csv", ROWS, ["yes"] * len(ROWS))
    layout = {"input.columns": [3, 2, 1], "input.truth": 4, "input.encoding": "cp1252", "input.delimiter": ";"}
    return kg_dist.load(kg_dist.run(dump, out=dump.parent / "run", options=QUICK | layout))


def test_links_in_the_dumps_layout_keep_their_columns_and_their_false_rows(model, tmp_path):
    scored = model.with_links(as_dumped(tmp_path / "new.csv", [TRUE, FALSE], ["yes", "no"])).score([TRUE, FALSE])
    assert scored.select("known", "calibrated_score").rows() == [(True, 1), (False, 0)]


def test_scoring_and_evaluating_take_the_dumps_layout(model, tmp_path):
    file = as_dumped(tmp_path / "new.csv", [TRUE, FALSE], ["yes", "no"])
    assert model.score(file)[TRIPLE].rows() == [TRUE, FALSE]
    assert kg_dist.evaluate(model, file)["triples"] == 1


def test_plain_triples_are_still_read_plainly(model, tmp_path):
    for given in (write_tsv(tmp_path / "plain.tsv", [TRUE, FALSE]), [TRUE, FALSE]):
        assert model.score(given).drop_nulls("score")[TRIPLE].rows() == [TRUE, FALSE]


def test_the_users_options_hold(model, tmp_path):
    file = write_tsv(tmp_path / "other.tsv", [(relation, head, tail) for head, relation, tail in (TRUE, FALSE)])
    assert model.score(file, options={"input.columns": [1, 0, 2]})[TRIPLE].rows() == [TRUE, FALSE]


def test_labels_keep_their_spaces_where_the_run_kept_them(tmp_path):
    rows = [(f" {head}", relation, tail) for head, relation, tail in ROWS]
    model = kg_dist.load(kg_dist.run(rows, out=tmp_path / "run", options=QUICK | {"input.trim": False}))
    assert model.score(write_tsv(tmp_path / "a.tsv", rows[:3]))["known"].all()
