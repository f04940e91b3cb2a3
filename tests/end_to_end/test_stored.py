"""`stored/` has small folders as each release wrote them. Add to it; never write one again.

Those in `release-N/` were made from `towns.tsv` with the options below, and each `-answers.json` has what that
release answered. `stopped` is `run`, interrupted after its second epoch, and `stopped-sweep` is `sweep`, interrupted
in its second trial.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import contents, history
from local_sweeps import without_ray

import kg_dist
from kg_dist.store.migrations import upgraded_metrics
from kg_dist.store.origins import labelled_rows, open_origin
from kg_dist.store.sweep import SweepFolder

STORED = Path(__file__).parents[1] / "stored"
TOWNS, SPACE = STORED / "towns.tsv", STORED / "towns-space.yaml"
SMALL = {"seed": 1, "model.dim": 4, "router.components": 2, "train.epochs": 3}
SPLIT = {"split.valid": 0.25, "split.test": 0.1}
RULES = {"rules.length": 2}
SWEEP = {"tune.trials": 2, "tune.at_once": 1}
OPTIONS = {
    "release-1/run": SMALL | SPLIT,
    "release-1/stopped": SMALL | SPLIT,
    "release-1/sweep": SMALL | SPLIT | SWEEP,
    "release-2/run": SMALL | SPLIT | RULES,
    "release-2/stopped": SMALL | SPLIT | RULES,
    # The run that it started from is no longer there.
    "release-2/final": {"seed": 1, "train.init_from": "/tmp/kg-dist/release-2/run", "train.epochs": 2}
    | {"split.valid": 0, "split.test": 0},
    "release-2/sweep": SMALL | SPLIT | RULES | SWEEP,
    "release-2/audit": SMALL | RULES,
}
RUNS = ["release-1/run", "release-2/run", "release-2/final"]
SWEEPS = ["release-1/sweep", "release-2/sweep"]
MODELS = [*RUNS, *SWEEPS]


@pytest.fixture(params=sorted(path.name for path in STORED.glob("format-?")))
def run(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / request.param)


def test_its_model_gives_the_scores_that_it_gave(run):
    expected, model = pl.read_csv(STORED / f"{run.name}-scores.csv"), kg_dist.load(run)
    assert model.score(expected.drop("score"))["score"].to_list() == pytest.approx(list(expected["score"]), abs=1e-5)
    assert set(model.explain("Person::0")["component"]) == {0, 1}


def test_it_resumes_from_its_checkpoint_and_prepared_graph(run):
    resumed = kg_dist.train(run / "prepared", out=run, config=run / "config.yaml", options={"train.epochs": 4})
    assert resumed.metrics["resumed_from_epoch"] == 3


def test_its_sweep_answers_and_takes_another_trial_without_pretraining_again(run, tmp_path, monkeypatch):
    sweep = SweepFolder(shutil.copytree(STORED / f"{run.name}-sweep", tmp_path / "sweep"))
    assert kg_dist.evaluate(sweep.folder)["filtered"] == pytest.approx(sweep.best.metrics()["test"]["filtered"])
    trained, space = without_ray(monkeypatch), STORED / f"{run.name}-space.yaml"
    table = kg_dist.tune(run / "prepared", space=space, out=sweep.folder, options={"tune.trials": 3}).trials
    assert trained == ["trials/0002"] and table["epochs"].to_list() == [3] * 3
    assert table["valid_mrr"].null_count() == 0
    first, new = (sweep.trial_run(number).config().flat() for number in (0, 2))
    assert {key for key in new if new[key] != first[key]} == {"transparse.theta_min", "tune.trials"}


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


def answered(name):
    return json.loads((STORED / f"{name}-answers.json").read_text())


def assert_same_answers(folder, name):
    model, expected = kg_dist.load(folder), answered(name)
    scores = model.score([tuple(row[:3]) for row in expected["score"]])["score"]
    assert scores.to_list() == pytest.approx([row[3] for row in expected["score"]], abs=1e-4)
    for query, rows in expected["predict"]:
        answers = model.predict(**query, k=5)
        assert answers.select("head", "relation", "tail", "rank").rows() == [(*row[:3], row[4]) for row in rows]
        assert answers["score"].to_list() == pytest.approx([row[3] for row in rows], abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_answers_and_figures_that_it_gave_and_stays_as_it_is(copy_of, name):
    assert_same_answers(folder := copy_of(name), name)
    if expected := answered(name).get("evaluate"):
        figures = kg_dist.evaluate(folder)
        for kind, stored in expected.items():
            ranked = {key: value for key, value in stored.items() if isinstance(value, float)}
            assert {key: figures[kind][key] for key in ranked} == pytest.approx(ranked) and "mrr" in ranked
    assert contents(folder) == contents(STORED / name)


@pytest.mark.report
@pytest.mark.parametrize("name", MODELS)
def test_a_model_explains_exports_and_reports(copy_of, tmp_path, name):
    model = kg_dist.load(folder := copy_of(name))
    head, relation, tail, score = answered(name)["score"][0]
    parts = model.explain(head=head, relation=relation, tail=tail)
    assert parts.filter(kind="score")["value"].item() == pytest.approx(score, abs=1e-4)
    if name == "release-2/run":
        assert len(model.paths(head="Person::0", relation="citizen of", tail="Country::0"))
    exported = pl.read_parquet(model.export(tmp_path / "export") / "entities")
    assert exported["vector"].to_numpy() == pytest.approx(model.vectors(exported["label"]))
    assert "married to" in kg_dist.report(folder).read_text()


@pytest.mark.parametrize("name", RUNS)
def test_its_own_command_leaves_a_finished_run_as_it_is_and_may_ask_for_more_epochs(copy_of, name):
    before = history(folder := copy_of(name))
    kg_dist.run(TOWNS, out=folder, options=OPTIONS[name])
    assert contents(folder / "model") == contents(STORED / name / "model")
    longer = kg_dist.run(TOWNS, out=folder, options=OPTIONS[name] | {"train.epochs": len(before) + 1})
    assert longer.metrics["resumed_from_epoch"] == len(before)
    assert [line["loss"] for line in history(folder)[:-1]] == [line["loss"] for line in before]
    assert len(kg_dist.load(folder).predict(head="Person::0", relation="knows", k=3)) == 3


@pytest.mark.parametrize("name", SWEEPS)
def test_its_own_command_leaves_a_finished_sweep_as_it_is_and_may_ask_for_more_trials(copy_of, monkeypatch, name):
    trained, folder = without_ray(monkeypatch), copy_of(name)
    table = kg_dist.tune(TOWNS, space=SPACE, out=folder, options=OPTIONS[name]).trials
    assert not trained and contents(folder / "best" / "model") == contents(STORED / name / "best" / "model")
    assert_same_answers(folder, name)
    before = pl.read_parquet(STORED / name / "trials.parquet")
    assert table.select(before.columns).equals(before)
    if name == "release-2/sweep":  # It compared with the test triples in the filter, but recorded both figures.
        kept = history(folder / "trials" / "0000")[1]
        assert table["selection_mrr"][1] == kept["selection_mrr"] < kept["valid_mrr"]
    grown = kg_dist.tune(TOWNS, space=SPACE, out=folder, options={"tune.trials": 3})
    assert trained == ["trials/0002"]
    assert grown.best.metrics["valid"]["selection_mrr"] == grown.trials["model_mrr"].max()
    assert grown.trials.filter(pl.col("trial") < 2)["model_mrr"].null_count() == 0


def test_a_stopped_sweep_ends_as_it_did_under_its_own_release(copy_of, monkeypatch):
    trained, folder = without_ray(monkeypatch), copy_of("release-1/stopped-sweep")
    sweep = kg_dist.tune(TOWNS, space=SPACE, out=folder, options=SWEEP)
    assert trained == ["trials/0001"] and sweep.trials["state"].to_list() == ["finished"] * 2
    assert sweep.trials["trial"].to_list() == [1, 0]
    assert_same_answers(folder, "release-1/sweep")


@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_its_own_command_finishes_a_stopped_run(copy_of, release):
    finished = kg_dist.run(TOWNS, out=copy_of(f"{release}/stopped"), options=OPTIONS[f"{release}/stopped"])
    assert finished.metrics["resumed_from_epoch"] == 2
    assert bool(finished.metrics["rules"]) == (release == "release-2")
    # The negatives of the last epoch may be drawn otherwise than they were.
    unstopped = [line["loss"] for line in history(STORED / release / "run")]
    assert [line["loss"] for line in history(finished)] == pytest.approx(unstopped, rel=0.02)


@pytest.mark.parametrize("name", [*MODELS, "release-1/export", "release-2/export"])
def test_a_warm_start_begins_with_its_vectors(copy_of, tmp_path, name):
    """Too low a rate to move them."""
    options = {"train.init_from": copy_of(name), "train.epochs": 1, "train.lr": 1e-9, "rules.enabled": False}
    if name.endswith("export"):
        options |= {"model.encoder": "plain", "model.dim": 4}
    warm = kg_dist.load(kg_dist.run(TOWNS, out=tmp_path / "warm", options=options))
    towns = [f"Town::{index}" for index in range(12)]
    assert stored_rows(tmp_path / "warm", towns) == pytest.approx(stored_rows(STORED / name, towns), abs=1e-5)
    assert len(warm.predict(head="Person::0", relation="knows", k=3)) == 3


def stored_rows(folder, labels):
    pieces = labelled_rows(open_origin(str(folder)), 4)
    rows = {label: row for named, block in pieces for label, row in zip(named.to_pylist(), block, strict=True)}
    return np.stack([rows[label] for label in labels])


def test_its_own_command_judges_again_the_fold_that_an_audit_has_lost(copy_of):
    (folder := copy_of("release-2/audit")).joinpath("folds", "1.parquet").unlink()
    before = pl.read_parquet(folder / "audit.parquet")
    after = kg_dist.audit(TOWNS, out=folder, options=OPTIONS["release-2/audit"], folds=2)
    assert len(after) == len(before)
    judged = before.filter(pl.col("suspicion") != 0.5).join(
        after, on=["head", "relation", "tail"], maintain_order="left"
    )
    assert len(judged) > 200 and judged["suspicion_right"].null_count() == 0
    # The stored folds' models judge again, and today's audit weighs more than their scores.
    assert judged.select(pl.corr("suspicion", "suspicion_right", method="spearman")).item() > 0.5


def test_triples_that_an_old_warm_start_had_seen_are_still_called_a_leak():
    metrics = upgraded_metrics({"format_version": 2, "valid": None, "test": {"in_earlier_train": 7}})
    assert (metrics["test"], metrics["probability"]) == ({"leaked_from_earlier_train": 7}, None)
