import csv
import io
import json
import subprocess
import sys

import polars as pl
import pytest
from helpers import clustered_triples, entity_labels, write_tsv

import kg_dist
from kg_dist.inference import labels

COLUMNS = ["head", "relation", "tail", "score", "rank", "known", "probability"]
QUESTION = {"head": "thing 0.0", "relation": "before"}
ARGUMENTS = ["--head", "thing 0.0", "--relation", "before"]


@pytest.fixture(scope="module")
def model(trained):
    return kg_dist.load(trained)


def test_answers_come_best_first_and_known_ones_only_on_request(model, graph):
    known = {t for h, r, t in clustered_triples() if (h, r) == tuple(QUESTION.values())}
    everything = model.predict(**QUESTION, k=1000, include_known=True)
    assert everything.columns == COLUMNS
    assert everything["score"].is_sorted(descending=True)
    assert everything["rank"].to_list() == list(range(1, graph.entity_count + 1))
    assert set(everything.filter("known")["tail"]) == known
    unknown = [tail for tail in everything["tail"] if tail not in known]
    assert model.predict(**QUESTION)["tail"].to_list() == unknown[:10]
    assert model.predict(**QUESTION, k=1000)["tail"].to_list() == unknown


def test_a_missing_relation_scores_the_mean_of_both_directions(model):
    head, tail = "thing 3.1", "cluster 3"
    best = model.predict(head=head, tail=tail, include_known=True).row(0, named=True)
    forwards = model.predict(head=head, relation="in", k=1000, include_known=True).filter(tail=tail)
    backwards = model.predict(tail=tail, relation="in", k=1000, include_known=True).filter(head=head)
    assert (best["relation"], best["known"]) == ("in", True)
    assert best["score"] == pytest.approx((forwards["score"].item() + backwards["score"].item()) / 2, rel=1e-4)


def test_vectors_come_in_the_order_asked(model, graph):
    names = entity_labels(graph)
    assert (model.vectors([names[5], names[2]]) == model.vectors(names)[[5, 2]]).all()
    assert model.vectors([]).shape == (0, 16)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"head": "thing 0.0"}, "exactly two"),
        (QUESTION | {"tail": "thing 1.0"}, "exactly two"),
        (QUESTION | {"k": 0}, "1 or more"),
        (QUESTION | {"head": 7}, "text"),
        (QUESTION | {"head": "Cluster 4"}, "no entity 'Cluster 4'. The nearest are 'cluster 4'"),
        (QUESTION | {"relation": "befor"}, "no relation 'befor'. The nearest are 'before'"),
    ],
)
@pytest.mark.parametrize("most_compared", [1000, 10])
def test_a_bad_question_is_refused(model, monkeypatch, question, words, most_compared):
    monkeypatch.setattr(labels, "_MOST_COMPARED", most_compared)
    with pytest.raises(kg_dist.UserError, match=words):
        model.predict(**question)


def test_every_format_prints_the_same_answers(cli, trained, model):
    expected = model.predict(**QUESTION, k=3)
    command = ["predict", trained.folder, *ARGUMENTS, "-k", 3, "--format"]
    assert json.loads(cli(*command, "json").out) == expected.to_dicts()
    assert pl.read_csv(io.StringIO(cli(*command, "tsv").out), separator="\t").rows() == expected.rows()
    assert [
        row[2] in line for row, line in zip(expected.rows(), cli(*command, "table").out.splitlines()[2:], strict=True)
    ] == [True] * 3
    binary = subprocess.run([sys.executable, "-m", "kg_dist", *map(str, command), "parquet"], capture_output=True)
    assert pl.read_parquet(binary.stdout).rows() == expected.rows()


def test_labels_stay_text_in_terminals_and_spreadsheets(cli, tmp_path):
    names = ["[bold]x[/bold]", "\x1b[2Jwipe", "=1+1", "@sum", '"quoted', ":smile:", "007"]
    file = write_tsv(tmp_path / "odd.tsv", [(name, "[/]", "hub") for name in names])
    status, out, err = cli("run", file, "train.epochs=1", "--out", tmp_path / "run")
    assert (status, "\x1b" in out + err) == (0, False)
    command = ["predict", tmp_path / "run", "--relation", "[/]", "--tail", "hub", "--include-known", "--format"]
    assert {row["head"] for row in json.loads(cli(*command, "json").out)} == {*names, "hub"}
    shown = [name.replace("\x1b", "\\x1b") for name in names]
    table = cli(*command, "table").out
    assert [name for name in shown if name not in table] == []
    cells = {row["head"] for row in csv.DictReader(io.StringIO(cli(*command, "tsv").out), delimiter="\t")}
    assert cells == {"hub", *("'" + name if name[0] in "=@" else name for name in shown)}


def test_run_prints_results_to_stdout_and_progress_to_stderr(cli, dump, tmp_path):
    status, out, err = cli("run", dump, "--config", "quick", "--out", tmp_path)
    mrr = json.loads((tmp_path / "metrics.json").read_text())["test"]["filtered"]["mrr"]
    assert status == 0
    assert f"{mrr:.4f}" in out
    assert "thing " in out
    assert "Epoch 5/5" in err
    assert f"Results are in {tmp_path}" in err


def test_prepare_train_and_evaluate_as_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tsv(tmp_path / "year=2024" / "part.tsv", clustered_triples())
    assert cli("prepare", "year=2024/part.tsv", "split.test=0.2", "--out", "graph").status == 0
    trained = json.loads(cli("train", "graph", "train.epochs=1", "--out", "run", "--format", "json").out)
    evaluated = json.loads(cli("evaluate", "run", "--format", "json").out)
    assert evaluated[0] in trained
    assert {row["group"] for row in evaluated} == {"test", "side", "category", "relation"}
    assert "seeded sample of 5 of" in cli("evaluate", "run", "eval.max_triples=5").err
    assert "not a prepared graph" in cli("train", "run").err
    assert "no kg-dist model" in cli("predict", "graph", *ARGUMENTS).err
