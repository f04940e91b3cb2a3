import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import assert_same_model, clustered_triples, contents, history, write_tsv

import kg_dist
from kg_dist.config.schema import FIELDS, flatten
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.files import staged_folder
from kg_dist.store.model import ModelWriter
from kg_dist.store.run import RunFolder
from kg_dist.training import loop

QUICK = {"model.dim": 8, "train.epochs": 4}


def test_the_run_folder_describes_itself(trained):
    metrics = json.loads((trained.folder / "metrics.json").read_text())
    assert (metrics["format_version"], metrics["engine"], metrics["resumed_from_epoch"]) == (3, "local", None)
    assert set(metrics["test"]["filtered"]) > {"mrr", "mr", "hits@1", "hits@3", "hits@10"}
    assert metrics["speed"]["train_seconds"] == pytest.approx(sum(record["seconds"] for record in history(trained)))
    assert [set(worker) for worker in metrics["workers"]] == [{"node", "device", "peak_memory_bytes"}]
    assert [record["epoch"] for record in history(trained)] == [1, 2, 3, 4, 5, 6]
    assert list(flatten(yaml.safe_load((trained.folder / "config.yaml").read_text()))) == list(FIELDS)
    assert {file.suffix for file in contents(trained.folder)} <= {
        ".arrow",
        ".html",
        ".json",
        ".jsonl",
        ".yaml",
        ".npy",
        ".parquet",
        ".safetensors",
        "",
    }


def test_its_configuration_repeats_a_run_from_the_dump(graph, dump, tmp_path):
    first = kg_dist.train(graph.folder, out=tmp_path / "first", options=QUICK | {"seed": 5})
    second = kg_dist.run(dump, out=tmp_path / "second", config=first.folder / "config.yaml")
    assert_same_model(first, second)
    assert second.metrics["test"] == first.metrics["test"]


def test_samplers_give_the_same_run_and_kernels_nearly(graph, trained, tmp_path):
    config = trained.folder / "config.yaml"
    by_torch = kg_dist.train(graph.folder, out=tmp_path / "torch", config=config, options={"router.sampler": "torch"})
    assert_same_model(trained, by_torch)
    eager = kg_dist.train(graph.folder, out=tmp_path / "eager", config=config, options={"cluster.kernels": "eager"})
    assert (by_torch.metrics["sampler"], by_torch.metrics["kernels"], eager.metrics["kernels"]) == (
        "torch",
        "fused",
        "eager",
    )
    assert history(eager)[-1]["loss"] == pytest.approx(history(trained)[-1]["loss"], rel=1e-3)


def test_the_best_epoch_is_kept_beside_the_last_two(graph, tmp_path, monkeypatch):
    # Each epoch has the figure that is reported, and then the one that chooses.
    figures = iter([each for chosen_by in (0.1, 0.9, 0.2, 0.3, 0.4, 0.1, 0.9) for each in (1 - chosen_by, chosen_by)])
    monkeypatch.setattr(loop, "mean_reciprocal_rank", lambda ranks: next(figures))
    options = QUICK | {"train.lr_decay": 0}
    long = kg_dist.train(graph.folder, out=tmp_path / "long", options=options | {"train.epochs": 5})
    short = kg_dist.train(graph.folder, out=tmp_path / "short", options=options | {"train.epochs": 2})
    assert long.metrics["best_epoch"] == 2
    assert_same_model(long, short)
    checkpoints = RunFolder(long.folder).checkpoints
    steps = [int(folder.name.removeprefix("step-")) for folder in (long.folder / "checkpoints").iterdir()]
    assert sorted(checkpoints.state(step)["progress"]["epoch"] for step in steps) == [2, 4, 5]


@pytest.mark.parametrize("scorer", ["distmult", "transparse"])
def test_a_run_stopped_inside_a_checkpoint_resumes_to_the_same_model(dump, tmp_path, monkeypatch, scorer):
    options = QUICK | {"model.scorer": scorer}
    unbroken = kg_dist.run(dump, out=tmp_path / "unbroken", options=options)
    commit = Checkpoints.commit

    def stop_at_third(self, step, state):
        if state["progress"]["epoch"] == 3:
            raise KeyboardInterrupt
        commit(self, step, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "commit", stop_at_third)
        kg_dist.run(dump, out=tmp_path / "broken", options=options)
    with pytest.raises(kg_dist.UserError, match="has not finished"):
        kg_dist.load(tmp_path / "broken")
    resumed = kg_dist.run(dump, out=tmp_path / "broken", options=options)
    assert resumed.metrics["resumed_from_epoch"] == 2
    assert_same_model(unbroken, resumed)
    assert [record["loss"] for record in history(resumed)] == [record["loss"] for record in history(unbroken)]


def test_a_finished_run_is_left_alone_unless_it_gets_more_epochs(dump, tmp_path):
    options = QUICK | {"model.scorer": "transparse"}
    kg_dist.run(dump, out=tmp_path, options=options)
    before = contents(tmp_path)
    kg_dist.run(dump, out=tmp_path, options=options)
    other_data = write_tsv(tmp_path.with_suffix(".tsv"), clustered_triples()[1:])
    for data, change, words in (
        (dump, {"model.dim": 12}, r"model.dim=8 \(not 12\)"),
        (dump, {"train.epochs": 3}, "train.epochs=4 or more"),
        (dump, {"seed": 1}, "seed=0"),
        (other_data, {}, "other data"),
        (kg_dist.prepare(other_data, out=tmp_path.with_suffix(".graph")), {}, "another graph"),
    ):
        with pytest.raises(kg_dist.UserError, match=words):
            kg_dist.run(data, out=tmp_path, options=options | change)
    assert contents(tmp_path) == before
    longer = kg_dist.run(dump, out=tmp_path, options=options | {"train.epochs": 12})
    assert (longer.metrics["resumed_from_epoch"], len(history(longer))) == (4, 12)


@pytest.mark.parametrize("name", ["thesis.tex", "config.yaml", "run.json", "model/weights.bin", ".hidden"])
def test_an_out_that_holds_something_else_is_not_touched(cli, dump, tmp_path, name):
    write_tsv(tmp_path / name, [["mine"]])
    before = contents(tmp_path)
    for out in (tmp_path, tmp_path / name):
        status, _, err = cli("run", dump, "--out", out)
        assert (status, "another --out" in err) == (2, True)
    assert contents(tmp_path) == before


def test_two_runs_cannot_write_one_folder(dump, tmp_path):
    with RunFolder(tmp_path).claimed(), pytest.raises(kg_dist.UserError, match="Another run"):
        kg_dist.run(dump, out=tmp_path)


def test_bad_input_leaves_no_folder(cli, tmp_path):
    file = write_tsv(tmp_path / "bad.tsv", [("a", "r", "b"), ("a", "r")])
    assert [cli(command, file, "--out", tmp_path / "out").status for command in ("run", "prepare")] == [2, 2]
    assert list(tmp_path.iterdir()) == [file]


def test_a_loss_that_turns_nan_stops_the_run_with_the_cause(cli, dump, tmp_path):
    arguments = ("run", dump, "model.encoder=plain", "train.optimiser=sgd", "train.epochs=2", "--out", tmp_path)
    status, _, err = cli(*arguments, "train.lr=1e12")
    assert status == 2
    assert "NaN" in err
    assert "train.lr=1e+12" in err
    assert not (tmp_path / "metrics.json").exists()
    assert cli(*arguments, "train.lr=0.001").status == 0


def test_train_refuses_options_that_only_prepare_can_honour(graph, tmp_path):
    with pytest.raises(kg_dist.UserError, match=r"split.test=0.1 \(not 0.3\)"):
        kg_dist.train(graph.folder, out=tmp_path, options={"split.test": 0.3})
    with pytest.raises(kg_dist.UserError, match=r"prepare\.fanout=100"):
        kg_dist.train(graph.folder, out=tmp_path, options={"router.neighbours": 100})


@pytest.mark.parametrize("rows", [clustered_triples(), [("only", "is", "only")]])
def test_training_on_everything_gives_a_model_without_metrics(cli, tmp_path, rows):
    file = write_tsv(tmp_path / "all.tsv", rows)
    status, _, err = cli(
        "run", file, "split.valid=0", "split.test=0", "split.fitting=0", "train.epochs=2", "--out", tmp_path / "run"
    )
    assert (status, "no metrics" in err) == (0, True)
    assert RunFolder(tmp_path / "run").metrics()["test"] is None
    assert "no test triples" in cli("evaluate", tmp_path / "run").err


def test_without_out_each_run_gets_a_new_folder_in_the_home(dump):
    folders = {kg_dist.run(dump, options=QUICK | {"train.epochs": 1}).folder for _ in range(2)}
    assert folders == set((Path.home() / "kg-dist-runs").iterdir())
    assert len(folders) == 2


def test_training_leaves_the_callers_random_state_and_threads(dump, tmp_path):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    kg_dist.run(dump, out=tmp_path, options=QUICK | {"train.epochs": 1, "cluster.threads": 1})
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_a_newer_or_damaged_model_is_refused(trained, tmp_path):
    model = shutil.copytree(trained.folder / "model", tmp_path / "model")
    (model / "scorer.safetensors").write_bytes(b"cut short")
    with pytest.raises(kg_dist.UserError, match=r"scorer\.safetensors is missing or damaged"):
        kg_dist.load(model)
    manifest = json.loads((model / "manifest.json").read_text())
    (model / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(kg_dist.UserError, match="newer kg-dist"):
        kg_dist.load(model)


def test_a_finished_run_outlasts_attempts_to_extend_it(dump, tmp_path, monkeypatch):
    run, more = kg_dist.run(dump, out=tmp_path, options=QUICK), QUICK | {"train.epochs": 5}
    before = contents(tmp_path)
    with pytest.raises(kg_dist.UserError, match="larger machines"):
        kg_dist.run(dump, out=run, options=more | {"cluster.memory_gb": 0.1})
    with pytest.raises(kg_dist.UserError, match="would replace"):
        kg_dist.train(tmp_path / "model" / "graph", out=run, options=more)
    assert contents(tmp_path) == before

    model = contents(tmp_path / "model")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ModelWriter, "copy_graph", lambda *arguments: 1 / 0)
        kg_dist.run(dump, out=run, options=more)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(kg_dist.UserError, match="no checkpoint"):
        kg_dist.run(dump, out=run, options=more)
    assert contents(tmp_path / "model") == model


def test_the_model_takes_only_the_graphs_own_files(graph, tmp_path):
    copy = shutil.copytree(graph.folder, tmp_path / "graph")
    write_tsv(copy / "notes.txt", [["mine"]])
    run = kg_dist.train(copy, out=copy / "run", options=QUICK)
    for_answers = {name: data for name, data in contents(graph.folder).items() if name.parts[0] != "stars"}
    assert contents(run.folder / "model" / "graph") == for_answers


def test_two_preparations_cannot_write_one_folder_but_a_dead_lock_stops_none(dump, tmp_path):
    with staged_folder(tmp_path / "graph", ()), pytest.raises(kg_dist.UserError, match="Another run"):
        kg_dist.prepare(dump, out=tmp_path / "graph")
    (tmp_path / "graph" / ".lock").touch()
    assert (kg_dist.prepare(dump, out=tmp_path / "graph") / "manifest.json").exists()
