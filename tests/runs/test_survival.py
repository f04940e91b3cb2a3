"""Runs that are killed, interrupted or short of room."""

import errno
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import assert_same_model, contents, history

import kg_dist
from kg_dist.sampling.batches import BatchLoader
from kg_dist.sampling.prefetch import prefetched
from kg_dist.sampling.triples import shuffled_batches
from kg_dist.training import loop
from kg_dist.training.step import Trainer

# An epoch has 34 steps, so two checkpoints fall inside each.
OPTIONS = {"model.dim": 8, "train.epochs": 3, "train.batch_size": 16, "train.checkpoint_minutes": 0}
OPTIONS |= {"prepare.partitions": 3, "cluster.threads": 1}


@pytest.fixture(scope="module")
def unbroken(dump, tmp_path_factory):
    return kg_dist.run(dump, out=tmp_path_factory.mktemp("unbroken"), options=OPTIONS)


def assert_ends_as(unbroken, run):
    assert_same_model(unbroken, run)
    assert [run.metrics[split] for split in ("valid", "test")] == [unbroken.metrics[s] for s in ("valid", "test")]
    assert [record["loss"] for record in history(run)] == [record["loss"] for record in history(unbroken)]


def run_until_killed(dump, out, changes, seconds):
    """Dies just before its nth change to the folder, or one to a path with that text, or `seconds` after its first."""
    seen = []
    die = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))
    die.daemon = True

    def count(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")) and out in str(arguments[0]):
            seen.append(event)
            if len(seen) == 1:
                die.start()
            if len(seen) == changes or (isinstance(changes, str) and changes in str(arguments[0])):
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    kg_dist.run(dump, out=out, options=OPTIONS)


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(dump, unbroken, tmp_path):
    context, draw, out = multiprocessing.get_context("forkserver"), random.Random(0), tmp_path / "run"
    slow = ("training.worker", "ops.cpu.routing", "sampling.dgl_sampler", "api", "reporting.page")
    context.set_forkserver_preload(["pytest", "torch._dynamo", *(f"kg_dist.{module}" for module in slow)])
    left = set()
    for attempt in range(200):
        changes = 2 + attempt if attempt < 4 else draw.randrange(10, 40 + 12 * attempt)
        moment = ("relations.safetensors", 600) if attempt == 4 else (changes, draw.uniform(0.2, 6))
        process = context.Process(target=run_until_killed, args=(dump, str(out), *moment))
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        folders = list(out.glob("checkpoints/*"))
        left |= {"a half-written checkpoint" for folder in folders if not (folder / "manifest.json").exists()}
        left |= {"no graph"} if not (out / "prepared").exists() else set()
    assert left == {"a half-written checkpoint", "no graph"}
    assert_ends_as(unbroken, kg_dist.run(dump, out=out, options=OPTIONS))
    assert all((folder / "manifest.json").exists() for folder in out.glob("checkpoints/*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("presses", "resumed_at"), [(1, 48), (2, 34)])
def test_ctrl_c_saves_first_unless_pressed_again(
    cli, dump, unbroken, tmp_path, monkeypatch, number, presses, resumed_at
):
    options, step, handler = OPTIONS | {"train.checkpoint_minutes": 60}, Trainer.step, signal.getsignal(number)

    taken = itertools.count()

    def press(*arguments, **named):
        for _ in range(presses if next(taken) == 40 else 0):
            signal.raise_signal(number)
        return step(*arguments, **named)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", press)
        status, _, err = cli("run", dump, *(f"{key}={value}" for key, value in options.items()), "--out", tmp_path)
    assert (status, f"resumes at step {resumed_at}" in err) == (130, True)
    assert signal.getsignal(number) == handler
    resumed = kg_dist.run(dump, out=tmp_path, options=options)
    assert (resumed.metrics["resumed_from_epoch"], resumed.metrics["resumed_from_step"]) == (1, resumed_at)
    assert_ends_as(unbroken, resumed)


@pytest.mark.parametrize("failing", ["relations.safetensors", "from-", "manifest.json"])
def test_a_write_that_fails_leaves_the_earlier_checkpoints(dump, unbroken, tmp_path, monkeypatch, failing):
    before, open_file = {}, Path.open

    def open_unless_full(file, mode="r", *arguments, **options):
        if mode == "wb" and "step-000000048" in file.parts:
            before.update(
                {name: data for name, data in contents(tmp_path / "checkpoints").items() if "48" not in str(name)}
            )
            if failing in file.name:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_file(file, mode, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(kg_dist.UserError, match=r"No space left.*repeat the command"):
        patch.setattr(Path, "open", open_unless_full)
        kg_dist.run(dump, out=tmp_path, options=OPTIONS)
    assert contents(tmp_path / "checkpoints") == before
    resumed = kg_dist.run(dump, out=tmp_path, options=OPTIONS)
    assert resumed.metrics["resumed_from_step"] == 34
    assert_ends_as(unbroken, resumed)


def test_a_disk_that_really_fills(dump, unbroken, tmp_path):
    def on_small_disk(script):
        script = f'mount -t tmpfs -o size=1m tmpfs "$0" && {script}'
        return subprocess.run(
            ["unshare", "--mount", "sh", "-c", script, tmp_path / "disk"], capture_output=True, text=True
        )

    (tmp_path / "disk").mkdir()
    if sys.platform != "linux" or on_small_disk("true").returncode:
        pytest.skip("needs the right to mount a file system")
    kg_dist.run(dump, out=tmp_path / "short", options=OPTIONS | {"train.epochs": 1, "train.lr_decay": 0})
    options = OPTIONS | {"train.lr_decay": 0}
    command = f"{sys.executable} -m kg_dist run {dump} {' '.join(f'{k}={v}' for k, v in options.items())}"
    result = on_small_disk(
        f'cp -r "$0/../short" "$0/run"; cat /dev/zero > "$0/filler" 2> /dev/null; truncate -s -8K "$0/filler"; '
        f'{command} --out "$0/run"; echo $?; cp -r "$0/run" "$0/../rescued"'
    )
    assert (result.stdout, "Traceback" in result.stderr) == ("2\n", False)
    assert "No space left on device" in result.stderr.splitlines()[-1]
    resumed = kg_dist.run(dump, out=tmp_path / "rescued", options=options)
    assert 34 <= resumed.metrics["resumed_from_step"] < 102
    assert_same_model(resumed, kg_dist.run(dump, out=tmp_path / "whole", options=options))


def test_checkpoints_follow_the_clock(dump, tmp_path, monkeypatch):
    steps, saved, step, save = [], [], Trainer.step, loop.save_checkpoint
    clock = type("Clock", (), {"monotonic": lambda: 10.0 * len(steps), "perf_counter": loop.time.perf_counter})
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(Trainer, "step", lambda *arguments, **named: steps.append(1) or step(*arguments, **named))
    monkeypatch.setattr(loop, "save_checkpoint", lambda *arguments: saved.append(len(steps)) or save(*arguments))
    kg_dist.run(dump, out=tmp_path, options=OPTIONS | {"train.checkpoint_minutes": 4, "train.epochs": 2})
    # Four minutes are 24 steps, and the clock is read at every sixteenth.
    assert saved == [32, 34, 64, 68]


def test_batches_go_on_from_any_position_without_reading_what_is_past(graph, monkeypatch):
    whole = [batch.triples.tolist() for batch in shuffled_batches(graph, 50, seed=1, epoch=2)]
    for skip in range(len(whole) + 1):
        assert [batch.triples.tolist() for batch in shuffled_batches(graph, 50, 1, 2, skip)] == whole[skip:]
    read, triple_part = [], graph.triple_part
    monkeypatch.setattr(graph, "triple_part", lambda *which: read.append(which) or triple_part(*which))
    list(shuffled_batches(graph, 50, 1, 2, len(whole) - 1))
    assert len(read) == 1


def test_prefetching_changes_nothing(dump, tmp_path, monkeypatch):
    options = OPTIONS | {"router.resample": True, "router.neighbours": 3}
    in_turn = kg_dist.run(dump, out=tmp_path / "in turn", options=options)
    batches = BatchLoader.batches
    monkeypatch.setattr(BatchLoader, "batches", lambda *arguments: prefetched(batches(*arguments)))
    assert_ends_as(in_turn, kg_dist.run(dump, out=tmp_path / "ahead", options=options))
