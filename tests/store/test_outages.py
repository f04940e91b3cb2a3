"""An object store that fails for a while, behind a proxy on loopback."""

import gc
import json
import os
import pickle
import subprocess
import sys
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import CHECKOUT, assert_same_model, history

import kg_dist
from kg_dist.core import object_store, paths
from kg_dist.core.paths import files_under, open_native
from kg_dist.preparation.scratch import Scratch
from kg_dist.store import locks
from kg_dist.store.files import replacing, write_text
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder, Trial

QUICK = {"model.dim": 8, "train.epochs": 2}
BARE = {"model.dim": 8, "train.epochs": 1, "rules.enabled": False}


@pytest.fixture
def fail(bucket, monkeypatch):
    """Takes the proxy's faults, and returns its answer."""
    command = [sys.executable, CHECKOUT / "tests/failing_proxy.py", urlsplit(os.environ["AWS_ENDPOINT_URL_S3"]).netloc]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:

        def tell(path="/", seconds=0, **faults):
            print(json.dumps({"path": path, "seconds": seconds, **faults}), file=proxy.stdin, flush=True)
            return int(proxy.stdout.readline())

        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{int(proxy.stdout.readline())}")
        monkeypatch.setattr(object_store, "_clients", {})
        yield tell


@pytest.mark.parametrize("during", ["/scratch/", "/checkpoints/step-"])
def test_a_run_outlasts_a_burst_of_refusals(dump, bucket, fail, tmp_path, during):
    fail(during, 4)
    assert_same_model(kg_dist.run(dump, out=bucket, options=QUICK), kg_dist.run(dump, out=tmp_path, options=QUICK))


def test_a_lasting_outage_is_called_that_and_the_run_resumes(dump, bucket, fail, monkeypatch):
    monkeypatch.setattr(object_store, "MOST_ATTEMPTS", 2)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0)
    fail("/model/vectors", 1000)
    with pytest.raises(kg_dist.UserError, match="object store keeps failing"):
        kg_dist.run(dump, out=bucket, options=QUICK)
    fail()
    assert kg_dist.run(dump, out=bucket, options=QUICK).metrics["resumed_from_epoch"] == 2


def test_an_exchange_takes_one_request_for_each_pair_of_buckets(bucket, fail):
    scratch, count = Scratch(bucket, 20), 20
    for sender in range(count):
        scratch.send("rows", sender, {"sender": np.full(count, sender), "receiver": np.arange(count)}, np.arange(count))
    fail()
    for receiver in range(count):
        found = [tuple(batch.to_pylist()[0].values()) for batch in scratch.receive("rows", receiver)]
        assert found == [(sender, receiver) for sender in range(count)]
    assert fail() <= count * (count + 3)


READERS = {
    "whole": lambda file: file.read_bytes(),
    "stream": lambda file: file.open("rb").read(5),
    "arrow": lambda file: open_native(file, "r").read_at(5, 0),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_read_that_is_shorter_than_the_refusal_is_repeated(bucket, fail, reader):
    write_text(bucket / "small", "small")
    fail("/small", reads=3)
    assert READERS[reader](bucket / "small") == b"small"
    assert fail() > 3


def test_keys_that_are_limited_to_a_prefix_suffice(dump, bucket, fail):
    fail(prefix=f"/{bucket.key}/")
    kg_dist.run(dump, out=bucket, options=BARE)
    write_text(bucket / "dump.tsv", dump.read_text())
    longer = kg_dist.run(bucket / "*.tsv", out=bucket, options=BARE | {"train.epochs": 2})
    assert kg_dist.evaluate(bucket / "model", ranks=bucket / "ranks.parquet") == longer.metrics["test"]
    with pytest.raises(kg_dist.UserError, match="ACCESS_DENIED"):
        kg_dist.run(dump, out=bucket.parent / "elsewhere", options=BARE)


def test_an_output_of_several_parts_is_never_copied_and_replaces_nothing_unless_whole(bucket, fail):
    content = np.random.default_rng(0).bytes(11 * 2**20)
    fail(refuses_copies=True)
    with replacing(bucket / "table") as stream:
        stream.write(content)
    with pytest.raises(KeyboardInterrupt), replacing(bucket / "table") as stream:
        stream.write(content[::-1])
        raise KeyboardInterrupt
    del stream
    gc.collect()
    assert (files_under(bucket), (bucket / "table").read_bytes() == content) == (["table"], True)


def test_writes_that_arrive_late_revert_nothing(dump, bucket, fail):
    fail(late=["run.json", "history.jsonl", "metrics.json"])
    kg_dist.run(dump, out=bucket, options=BARE)
    longer = kg_dist.run(dump, out=bucket, options=BARE | {"train.epochs": 3})
    fail()
    assert json.loads((bucket / "run.json").read_bytes())["graph"] is None  # The very first did arrive last.
    run = RunFolder(bucket)
    assert (run.config().train.epochs, len(run.history()), run.metrics()) == (3, 3, longer.metrics)
    assert kg_dist.run(dump, out=bucket).metrics == longer.metrics
    assert len(history(bucket)) == 3


def test_a_late_write_does_not_reopen_a_trial(bucket, fail):
    fail(late=["trial.json"])
    for state in ("unfinished", "finished"):
        SweepFolder(bucket).record(Trial(0, {}, state=state))
    fail()
    assert [trial.state for trial in SweepFolder(bucket).trials()] == ["finished"]


@pytest.fixture
def suspended(monkeypatch):
    """No lease is renewed in the background, as in a process that stands still or is cut off."""
    monkeypatch.setattr(locks._Lease, "keep", lambda self, released: None)
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.3)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)


def test_a_run_whose_folder_was_taken_over_stops_before_it_writes(dump, bucket, suspended):
    left = []

    def take_over(line):
        with pytest.MonkeyPatch.context() as another_process:
            another_process.setattr(paths, "GUARDS", [])
            with locks.locked(bucket):
                left.extend(name for name in files_under(bucket) if not name.startswith(".lock"))

    with pytest.raises(kg_dist.UserError, match="Another run took over"):
        kg_dist.run(dump, out=bucket, options=QUICK, on_epoch=take_over)
    assert files_under(bucket) == left and "history.jsonl" in left


def test_a_worker_stops_with_the_run_that_sent_it_the_folder(bucket, suspended):
    with locks.locked(bucket):
        sent = pickle.loads(pickle.dumps(bucket))
        write_text(sent / "first", "")
    time.sleep(locks.LEASE_SECONDS)
    with pytest.raises(kg_dist.UserError, match="Another run took over"):
        write_text(sent / "second", "")
    assert files_under(bucket) == ["first"]


def test_a_lease_that_ran_out_goes_on_if_nobody_took_it(bucket, suspended):
    with locks.locked(bucket):
        time.sleep(2 * locks.LEASE_SECONDS)
        write_text(bucket / "late", "")
    assert files_under(bucket) == ["late"]
