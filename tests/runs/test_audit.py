"""`audit`, on a graph with wrong triples put in."""

import html
import json
import random
import re

import numpy as np
import polars as pl
import pytest
from helpers import TOWN_OPTIONS, contents, labelled, town_triples

import kg_dist
from kg_dist.evaluation.logistic import positive_fraction
from kg_dist.inference.labels import Labels
from kg_dist.reporting.audit import write_audit_report
from kg_dist.runs import audit
from kg_dist.store.graph import PreparedGraph

HOSTILE = "<img src=x onerror=alert(1)>"
ALL = town_triples(240)
RIGHT = random.Random(0).sample([row for row in ALL if row[1] == "lives in"], 12)
WRONG = {(head, relation, f"Town::{(int(tail[6:]) + 3) % 60}"): tail for head, relation, tail in RIGHT}
ROWS = [*(row for row in ALL if row not in RIGHT), *WRONG, ("alone", "knows", "Person::0")]
OPTIONS = TOWN_OPTIONS | {"input.entities": [(head, f"{HOSTILE} {head}") for head, _, _ in WRONG]}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return folder, kg_dist.audit(ROWS, out=folder, options=OPTIONS, folds=3)


def test_wrong_triples_come_first_with_their_correction(audited):
    folder, table = audited
    assert table.columns[:5] == ["head", "relation", "tail", "suspicion", "suggestion"]
    assert table.equals(pl.read_parquet(folder / "audit.parquet")) and table["suspicion"].is_sorted(
        descending=True, nulls_last=True
    )
    rows = table.select("head", "relation", "tail").rows()
    assert sorted(rows) == sorted(ROWS)
    assert sum(rows.index(row) for row in WRONG) / len(WRONG) < 0.15 * len(rows)
    assert sum(table["suggestion"][rows.index(row)] == right for row, right in WRONG.items()) >= 6
    suspicion, suggestion, cause = table.filter(head="alone").select("suspicion", "suggestion", "unjudged").row(0)
    assert (suspicion, suggestion) == (None, None) and cause.startswith("its head has no triple")
    assert table["suspicion"].is_null().equals(table["unjudged"].is_not_null())
    assert table.tail(100)["suggestion"].null_count() > 80
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert HOSTILE not in page and html.escape(HOSTILE) in page and "because of" in page


def test_the_report_lists_every_suspect_and_tells_equal_names_apart(prepare, tmp_path):
    people = [f"P{n}" for n in range(90)]
    graph = prepare(
        [(each, "born_in", town) for each in people for town in ("Q1", "Q2")],
        {"input.entities": [("Q1", "Springfield"), ("Q2", "Springfield")]},
    )
    judged = pl.DataFrame({"head": people, "suspicion": [0.9] * 70 + [0.1] * 19 + [None], "case": None})
    judged = judged.with_columns(
        unjudged=pl.when(pl.col("suspicion").is_null()).then(pl.lit("its head is new")),
        relation=pl.lit("born_in"),
        tail=pl.lit("Q1"),
    )
    write_audit_report(tmp_path / "a.html", "a", judged, 3, 0.1, Labels.of_entities(graph), Labels.of_relations(graph))
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert [n for n in range(90) if f">P{n}<" in page] == [*range(70), 89]
    assert "Springfield (Q1)" in page and "No rule" not in page


def test_the_report_says_which_end_is_wrong_why_and_what_is_likelier(audited):
    items = (audited[0] / "report.html").read_text(encoding="utf-8").split("<li>")
    texts = [" ".join(html.unescape(re.sub("<[^<>]*>", " ", item)).split()) for item in items]
    cases = [
        (text, right)
        for (head, _, tail), right in WRONG.items()
        for text in texts
        if text.startswith(f"{HOSTILE} {head} lives in {tail} ")
    ]
    assert len(cases) >= 8 and all("looks wrong" in text for text, _ in cases)
    assert sum(f"A likelier tail is {right} , with a probability of" in text for text, right in cases) >= 5
    assert all(re.search(r"in place \d+|No rule speaks|and \S+ has not|no other|also has", text) for text, _ in cases)


@pytest.mark.parametrize("wrong", [0.01, 0.1, 0.3])
def test_the_fraction_of_wrong_triples_is_estimated(wrong):
    """Made-up and wrong triples' figures have one distribution, and those of true triples another."""
    draw = np.random.default_rng(0)
    figures = draw.normal(np.where(draw.random(50_000) < wrong, 3.5, 0))
    made_up_above = 1 - np.sort(draw.normal(3.5, size=50_000)).searchsorted(-np.sort(-figures)) / 50_000
    assert positive_fraction(made_up_above) == pytest.approx(wrong, rel=0.2)


def test_a_fact_and_its_twin_are_judged_in_one_fold(prepare):
    pairs = [(f"e{n}", f"e{(7 * n + 1) % 100}") for n in range(100)]
    rows = [(a, "near", b) for a, b in pairs] + [(b, "near", a) for a, b in pairs]
    rows += [(f"x{a}", "parent", b) for a, b in pairs] + [(b, "child", f"x{a}") for a, b in pairs]
    graph = prepare(rows, {"split.valid": 0, "split.test": 0, "split.fitting": 0})
    triples = np.concatenate(list(graph.triple_parts("train")))
    ends = [
        {frozenset(t[::2]) for t in triples[these].tolist()} for these in audit._deal(graph, triples, 0, 3, 0).values()
    ]
    assert all(ends) and sum(map(len, ends)) == len(set.union(*ends))


def test_no_model_saw_what_it_judged(audited):
    graphs = [PreparedGraph(audited[0] / f"folds/{fold}/prepared") for fold in range(3)]
    assert sorted(row for graph in graphs for row in labelled(graph, "test")) == sorted(ROWS)
    assert all(labelled(graph) == sorted(ROWS) for graph in graphs)


def test_it_resumes_and_makes_a_damaged_fold_again(audited, monkeypatch):
    (folder, table), judged, real = audited, [], audit._judge_fold
    monkeypatch.setattr(audit, "_judge_fold", lambda plan, fold: judged.append(fold) or real(plan, fold))
    before = contents(folder / "folds/1")
    (folder / "folds/1.parquet").write_bytes(b"cut")
    assert kg_dist.audit(ROWS, out=folder, options=OPTIONS | {"seed": 0}, folds=np.int64(3)).equals(table)
    assert judged == [1] and contents(folder / "folds/1") == before
    for changed, words in (({"folds": 4}, "folds=3"), ({"options": OPTIONS | {"seed": 1}}, "seed")):
        with pytest.raises(kg_dist.UserError, match=words):
            kg_dist.audit(ROWS, **{"out": folder, "options": OPTIONS, "folds": 3} | changed)


def test_the_command_takes_a_prepared_graph_with_weights_false_and_symmetric_triples(cli, tmp_path):
    rows = [(*row, 1 + n % 2, n % 20 > 0) for n, row in enumerate(town_triples(24))]
    options = {"input.weight": 3, "input.truth": 4, "split.symmetric": ["knows"]}
    graph = PreparedGraph(kg_dist.prepare(rows, out=tmp_path / "graph", options=options))
    quick = "model.dim=8", "train.epochs=1", "rules.enabled=false", "--folds", 2, "--format", "json"
    status, out, err = cli("audit", graph.folder, "--out", tmp_path / "audit", *quick)
    assert status == 0, err
    assert sorted((row["head"], row["relation"], row["tail"]) for row in json.loads(out)) == labelled(graph)
    fold = PreparedGraph(tmp_path / "audit/folds/0/prepared")
    assert fold.mean_weight > 1 and fold.manifest["held_out"]["test"]["also_in_train"] == 0
    assert labelled(fold, true=False) == labelled(graph, true=False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"folds": 1}, "from 2"),
        ({"options": {"eval.side": "tail"}}, "eval.side"),
        ({"options": {"split.test": 0.2}}, "split.test"),
        ({"options": {"train.init_from": "x"}}, "afresh"),
    ],
)
def test_refusals(tmp_path, arguments, words):
    with pytest.raises(kg_dist.UserError, match=words):
        kg_dist.audit(ROWS, out=tmp_path / "audit", **arguments)
    assert not (tmp_path / "audit").exists()


def test_an_audit_that_diverged_takes_other_options(tmp_path):
    rows, options = town_triples(24), {"model.dim": 8, "train.epochs": 1, "train.optimiser": "sgd"}
    with pytest.raises(kg_dist.UserError, match=r"lower train\.lr"):
        kg_dist.audit(rows, out=tmp_path, options=options | {"train.lr": 1e38}, folds=2)
    assert len(kg_dist.audit(rows, out=tmp_path, options=options, folds=2)) == len(rows)
