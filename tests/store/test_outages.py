"""An object store that fails for a while, behind a proxy on loopback."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import CHECKOUT, assert_same_model

import kg_dist
from kg_dist.core import paths
from kg_dist.preparation.scratch import Scratch
from kg_dist.store import locks

QUICK = {"model.dim": 8, "train.epochs": 2}


@pytest.fixture
def fail(bucket, monkeypatch):
    """Takes a line's words for the proxy, and returns its answer."""
    command = [sys.executable, CHECKOUT / "tests/failing_proxy.py", urlsplit(os.environ["AWS_ENDPOINT_URL_S3"]).netloc]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:

        def on_progress(path="/", seconds=0):
            print(path, seconds, file=proxy.stdin, flush=True)
            return int(proxy.stdout.readline())

        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{int(proxy.stdout.readline())}")
        paths._store.cache_clear()
        yield on_progress
        paths._store.cache_clear()


@pytest.mark.parametrize("during", ["/scratch/", "/checkpoints/step-"])
def test_a_run_outlasts_a_burst_of_refusals(dump, bucket, fail, tmp_path, during):
    fail(during, 9)
    assert_same_model(kg_dist.run(dump, out=bucket, options=QUICK), kg_dist.run(dump, out=tmp_path, options=QUICK))


def test_a_lasting_outage_is_called_that_and_the_run_resumes(dump, bucket, fail, monkeypatch):
    monkeypatch.setattr(paths, "MOST_ATTEMPTS", 2)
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
