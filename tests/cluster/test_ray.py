"""The few tests that start Ray. Every Ray here listens on loopback only and calls nobody."""

import json
import os
import re
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest
import torch
from helpers import CHECKOUT, clustered_triples, contents, history, write_tsv
from object_store import free_ports
from polars.testing import assert_frame_equal
from simulation import simulate

import kg_dist
from kg_dist.cluster.capacity import this_machine
from kg_dist.cluster.environment import quiet_settings
from kg_dist.core.paths import files_under
from kg_dist.distributed.group import Group
from kg_dist.store.files import write_text
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder
from kg_dist.training.checkpoints import restore_checkpoint
from kg_dist.training.step import Trainer

pytestmark = [pytest.mark.ray, pytest.mark.skipif(this_machine(False).cpus < 2, reason="two workers need two CPUs")]

BIN = Path(sys.executable).parent


def workers_of(address):
    """The training processes under the head that this test started, and no others."""
    head = next(child for child in psutil.Process().children() if f"--port={address.split(':')[1]}" in child.cmdline())
    return [child for child in head.children(recursive=True) if "ray::RayTrainWorker" in " ".join(child.cmdline())]


def listening_addresses(driver):
    found = set()
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            sockets = (each for each in process.net_connections() if each.status == psutil.CONN_LISTEN)
            found |= {(" ".join(process.cmdline())[:80], each.laddr.ip) for each in sockets}
    return found


def test_two_workers_on_a_private_ray_equal_a_simulation(graph, tmp_path):
    options = {"model.dim": 32, "model.dropout": 0, "model.relation_dropout": 0, "train.epochs": 3}
    # RMSprop would magnify rounding, and hide a wrong scale of the gradients.
    options |= {"train.optimiser": "sgd", "train.lr": 0.001, "train.relation_lr_factor": 0.1}
    given = (f"{key}={value}" for key, value in options.items())
    arguments = ["train", graph.folder, *given, "cluster.workers=2", "--out", "shared"]
    listening, log = set(), ""
    with subprocess.Popen([BIN / "kg-dist", *arguments], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as driver:
        for line in driver.stderr:
            log += line
            if "Epoch 1/3" in line:
                listening = listening_addresses(psutil.Process(driver.pid))
    assert driver.returncode == 0 and "Epoch 3/3" in log and "was lost" not in log, log
    assert any("RayTrainWorker" in name for name, _ in listening)
    assert {address.removeprefix("::ffff:") for _, address in listening} <= {"127.0.0.1", "::1"}, listening
    metrics = json.loads((tmp_path / "shared" / "metrics.json").read_text())
    assert (metrics["engine"], len(metrics["workers"])) == ("ray", 2)
    run = RunFolder(tmp_path / "shared")
    simulated, _ = simulate(run.config(), graph, 2, metrics["steps_per_round"], tmp_path)
    restore_checkpoint(found := Trainer(run.config(), graph, Group()), run.checkpoints, run.checkpoints.latest())
    states = ((each.table.rows, each.model.weights()) for each in (found, simulated))
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-3)  # The simulation does not round its rows.
    assert list(Path.home().iterdir()) == []


class TestOnAHead:
    @pytest.fixture(scope="class")
    @classmethod
    def head(cls, tmp_path_factory, object_store, installed_example):
        """A head started in the checkout. Gives a function that runs a command as its user, and its address."""
        home, (port, dashboard, agent) = tmp_path_factory.mktemp("head"), free_ports(3)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= quiet_settings(home) | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(installed_example), os.environ.get("PYTHONPATH")])
        )
        environment["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{dashboard}"
        where = {"cwd": CHECKOUT, "env": environment, "stderr": subprocess.STDOUT}

        def call(*command, wait=True):
            if not wait:
                return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **where)
            return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, timeout=240, **where)

        Path(environment["RAY_AUTH_TOKEN_PATH"]).write_text(secrets.token_hex(32))
        start = f"ray start --head --block --num-cpus=2 --node-ip-address=127.0.0.1 --port={port}"
        start += f" --dashboard-port={dashboard} --dashboard-agent-listen-port={agent}"
        with (
            (home / "head.log").open("w") as log,
            subprocess.Popen(start.split(), stdout=log, start_new_session=True, **where) as process,
        ):
            try:
                deadline = time.monotonic() + 120
                while call("ray", "job", "list").returncode:
                    assert process.poll() is None and time.monotonic() < deadline, (home / "head.log").read_text()
                yield call, f"127.0.0.1:{port}"
            finally:
                # Asked politely, Ray takes half a minute.
                for member in [head := psutil.Process(process.pid), *head.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()

    @staticmethod
    def results_of(job):
        assert job.returncode == 0, job.stdout
        folder = Path(re.search(r"Results are in (.+)", job.stdout)[1])
        return folder, json.loads((folder / "metrics.json").read_text())

    def test_the_entry_is_submitted_as_it_is(self, head):
        folder, metrics = self.results_of(head[0]("ray", "job", "submit", "pipeline/run.py", "train.epochs=4"))
        assert (folder.parent.name, metrics["engine"]) == ("kg-dist-runs", "ray")
        assert metrics["test"]["filtered"]["mrr"] > 2 * metrics["test"]["filtered"]["popularity_mrr"]

    def test_results_outlive_a_shipped_working_directory(self, head, dump):
        entry = ["python", "pipeline/run.py", dump, "--config", "quick", "--out", "runs/first"]
        entry += ["cluster.kernels=eager", "rules.enabled=false"]  # A shipped checkout would compile its kernels anew.
        folder, metrics = self.results_of(head[0]("ray", "job", "submit", "--working-dir", ".", "--", *entry))
        assert folder.parts[-3:] == ("kg-dist-runs", "runs", "first")
        assert metrics["engine"] == "ray"

    @pytest.mark.parametrize("storage", ["disk", "object store"])
    def test_prepare_as_tasks_gives_the_same_graph(self, head, tmp_path, request, storage):
        (call, address), rows = head, clustered_triples()
        shared = tmp_path / "shared" if storage == "disk" else request.getfixturevalue("bucket")
        rows = (
            [(*row, 1 + n % 3, 2000 + n % 50, n % 30 > 0) for n, row in enumerate(rows)] if storage == "disk" else rows
        )
        options = {"prepare.partitions": 2}
        if storage == "disk":
            options |= {"input.weight": 3, "input.time": 4, "input.truth": 5, "split.by": "time"}
        else:
            rows += [(tail, "has", first) for first, relation, tail in rows if relation == "in"]
        for part in range(4):
            write_text(
                shared / "dump" / f"{part}.tsv", write_tsv(tmp_path / "dump" / f"{part}.tsv", rows[part::4]).read_text()
            )
        code = f"""
import os, signal
from kg_dist.cli import main
from kg_dist.preparation import blocks, ids
def die_once(*arguments, number=ids.number_labels):
    result = number(*arguments)
    if not os.path.exists({str(tmp_path / "died")!r}):
        os.makedirs({str(tmp_path / "died")!r}, exist_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return result
# Each stage has several tasks, one of which is lost, and the driver can neither read nor sort.
blocks.BUCKET_ROWS, ids.number_labels, blocks.Reader.read, blocks.Scratch.send = 200, die_once, None, None
main()
"""
        given = (f"{key}={value}" for key, value in options.items())
        arguments = ("prepare", shared / "dump", *given, f"cluster.address={address}", "--out")
        result = call(sys.executable, "-c", code, *arguments, shared / "graph")
        assert (result.returncode, (tmp_path / "died").exists()) == (0, True), result.stdout
        alone = kg_dist.prepare(tmp_path / "dump", out=tmp_path / "alone", options=options)
        assert {
            Path(name): (shared / "graph" / name).read_bytes() for name in files_under(shared / "graph")
        } == contents(alone)
        write_text(shared / "dump" / "2.tsv", "a\tr\tb\t1\t1\t1\nc\tr\n")
        result = call("kg-dist", *arguments, shared / "refused")
        assert (result.returncode, "2.tsv, line 2" in result.stdout, "Traceback" in result.stdout) == (2, True, False)
        assert files_under(shared / "refused") == []

    def test_training_restarts_after_a_lost_worker_and_ctrl_c_saves_it(self, head, graph, tmp_path):
        (call, address), run = head, RunFolder(tmp_path / "run")
        options = ["cluster.workers=2", "model.encoder=plain", "train.epochs=5000", "eval.every=2"]
        with call(
            "kg-dist", "train", graph.folder, *options, f"cluster.address={address}", "--out", run.folder, wait=False
        ) as driver:
            try:
                assert any("Epoch 2/" in line for line in driver.stdout)
                workers_of(address)[0].kill()
                assert any("Restart 1 of 3" in line for line in driver.stdout)
                resumed = next(int(re.search(r"epoch (\d+)", line)[1]) for line in driver.stdout if "Resuming" in line)
                assert any("Epoch" in line for line in driver.stdout)
                driver.send_signal(signal.SIGINT)
                ending = driver.stdout.read()
                assert driver.wait() == 130, ending
            finally:
                driver.kill()
        assert f"resumes at step {run.checkpoints.latest():,}." in ending
        assert "Stopping after a checkpoint" in ending
        assert [record["epoch"] for record in history(run.folder)][: resumed + 1] == list(range(1, resumed + 2))

    def test_a_killed_sweep_resumes_as_a_job_and_a_failed_trial_ends_nothing(self, head, graph, tmp_path):
        (call, address), sweep = head, SweepFolder(tmp_path / "sweep")
        (tmp_path / "space.yaml").write_text("train.lr: [1e-7, 1e-6, 1e-5, 1e-4, 1e12]")
        arguments = [graph.folder, "--space", tmp_path / "space.yaml", "--out", sweep.folder, "model.dim=8"]
        arguments += ["model.encoder=plain", "train.optimiser=sgd", "train.epochs=12"]
        with call("kg-dist", "tune", *arguments, f"cluster.address={address}", wait=False) as driver:
            assert any(re.match(r"(Warning: )?Trial \d", line) for line in driver.stdout)
            driver.kill()
        ended = [trial for trial in sweep.trials() if trial.has_ended]
        job = call("ray", "job", "submit", "--", "tune/sweep.py", *arguments)
        assert job.returncode == 0 and "Traceback" not in job.stdout, job.stdout
        table = pl.read_parquet(sweep.table)
        assert ended and all(trial in sweep.trials() for trial in ended)
        assert sorted(table["train.lr"]) == [1e-7, 1e-6, 1e-5, 1e-4, 0.01, 1e12]
        assert "NaN" in table.filter(state="failed")["failure"].item()
        assert 0 < table.filter(state="stopped")["epochs"].max() < 12
        assert list(sweep.folder.rglob("metrics.json")) == [sweep.best.folder / "metrics.json"]
        again = kg_dist.train(
            graph.folder, out=tmp_path / "again", config=sweep.best_config, options={"cluster.threads": 1}
        )
        assert again.metrics["valid"]["by_stage"]["embedding"]["mrr"] == pytest.approx(table["valid_mrr"][0])
        assert sweep.trial_run(0).config().given()["model.dim"] == 8
        assert len(kg_dist.load(sweep.folder).predict(head="thing 0.0", relation="in")) == 10

    def test_a_trial_may_take_every_cpu_for_its_workers(self, head, graph, tmp_path):
        call, address = head
        # The winner's own Ray Train run would show nothing new.
        code = "from kg_dist import api, cli; api._train = lambda *arguments: exit(); cli.main()"
        options = ["tune.trials=1", "train.epochs=2", "cluster.workers=2", f"cluster.address={address}"]
        result = call(
            sys.executable, "-c", code, "tune", graph.folder, "--space", "router", *options, "--out", tmp_path
        )
        assert "Trial 0 finished after 2 epochs" in result.stdout, result.stdout

    def test_queries_as_tasks_get_the_same_answers(self, head, trained, tmp_path):
        call, address = head
        queries = write_tsv(
            tmp_path / "queries.tsv", [(head, relation, "?") for head, relation, _ in clustered_triples()]
        )
        # Several tasks, and a driver that cannot answer.
        code = "from kg_dist.inference.answers import predictions as p; p.QUERIES_AT_ONCE, p.best_answers = 200, None\n"
        arguments = ["predict", trained.folder, "--queries", queries, f"cluster.address={address}"]
        result = call(
            sys.executable,
            "-c",
            code + "from kg_dist import cli; cli.main()",
            *arguments,
            "--out",
            tmp_path / "a.parquet",
        )
        assert result.returncode == 0, result.stdout
        assert_frame_equal(pl.read_parquet(tmp_path / "a.parquet"), kg_dist.load(trained).predict_many(queries))

    def test_discover_as_tasks_finds_the_same(self, head, towns, tmp_path):
        call, address = head
        # A driver that can neither find answers nor score them. It only chooses their reasons.
        code = "from kg_dist.ranking.predictor import Predictor as P; P.top_answers = P.score_answers = None\n"
        code += "from kg_dist import cli; cli.main()"
        result = call(
            sys.executable, "-c", code, "discover", towns.folder, f"cluster.address={address}", "--format", "json"
        )
        assert result.returncode == 0, result.stdout
        found = pl.DataFrame(json.loads(result.stdout[result.stdout.index("[\n") :]))
        assert_frame_equal(found, kg_dist.load(towns).discover(), abs_tol=1e-4)

    def test_an_audits_folds_run_as_tasks_and_judge_alike(self, head, dump, tmp_path):
        (call, address), options = head, {"model.dim": 8, "train.epochs": 2, "cluster.threads": 1}
        code = "from kg_dist.training import worker; worker.work_alone = None; from kg_dist import cli; cli.main()"
        arguments = [dump, "--out", tmp_path / "shared", *(f"{key}={value}" for key, value in options.items())]
        result = call(sys.executable, "-c", code, "audit", *arguments, f"cluster.address={address}")
        assert result.returncode == 0, result.stdout
        alone, shared = kg_dist.audit(dump, out=tmp_path / "alone", options=options), tmp_path / "shared/audit.parquet"
        assert_frame_equal(pl.read_parquet(shared), alone, check_row_order=False, abs_tol=1e-4)

    def test_the_callback_is_called_in_the_drivers_process(self, head, graph, tmp_path):
        call, address = head
        options = {"cluster.address": address, "cluster.workers": 2, "model.dim": 8, "rules.enabled": False}
        options |= {
            "train.epochs": 60,
            "eval.every": 1,
            "train.patience": 1,
            "train.tensorboard": True,
            "train.lr": 0.3,
        }
        code = f"""
import json, kg_dist
lines = []
kg_dist.train({str(graph.folder)!r}, out={str(tmp_path)!r}, options={options}, on_epoch=lines.append)
print(json.dumps(lines))
"""
        result = call(sys.executable, "-c", code)
        assert result.returncode == 0, result.stdout
        assert json.loads(result.stdout.splitlines()[-1]) == history(tmp_path)
        assert 60 > len(history(tmp_path)) == len(list((tmp_path / "tensorboard").iterdir()))

    def test_own_models_reach_trials_workers_and_tasks(self, head, graph, tmp_path):
        """The encoder is installed on the nodes. The scorer exists only in the program that registers it."""
        call, address = head
        (tmp_path / "space.yaml").write_text("train.lr: [0.01]")
        code = f"""
import kg_dist
from kg_dist.extend import ProductScorer, register
@register
class Mine(ProductScorer):
    name = "mine"
    def combine(self, anchors, relations):
        return (anchors + relations).tanh()
cluster = {{"cluster.address": {address!r}}}
options = {{"model.encoder": "relational", "model.scorer": "mine", "model.dim": 8, "train.epochs": 2}}
sweep = kg_dist.tune({str(graph.folder)!r}, space={str(tmp_path / "space.yaml")!r}, out={str(tmp_path / "sweep")!r},
    options=options | cluster | {{"tune.trials": 1}})
model, queries = kg_dist.load(sweep), [("thing 0.0", "in", None)]
from polars.testing import assert_frame_equal
assert_frame_equal(model.predict_many(queries, options=cluster), model.predict_many(queries))
print(sweep.trials["state"].item(), sweep.best.metrics["engine"])
"""
        result = call(sys.executable, "-c", code)
        assert "finished ray" in result.stdout, result.stdout

    @pytest.mark.parametrize(
        ("options", "words"),
        [
            ("cluster.workers=3", "the cluster has 2"),
            ("cluster.workers=3 cluster.autoscale=true cluster.wait_minutes=0.25", "did not start 3 workers"),
            ("model.encoder=plain train.optimiser=sgd train.lr=1e12", "NaN"),
        ],
    )
    def test_a_refusal_is_a_short_message(self, head, dump, tmp_path, options, words):
        call, address = head
        result = call("kg-dist", "run", dump, f"cluster.address={address}", *options.split(), "--out", tmp_path)
        assert result.returncode == 2
        assert words in result.stdout
        assert "Traceback" not in result.stdout
