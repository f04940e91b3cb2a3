"""A finished run is repeated with other options. At every moment, it is wholly the old run or wholly the new one."""

import errno
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from helpers import assert_same_model, contents

import kg_dist
from kg_dist.core.errors import InfrastructureError
from kg_dist.core.paths import ObjectPath, files_under
from kg_dist.graph import adjacency
from kg_dist.preparation import scratch
from kg_dist.store import run as run_folder
from kg_dist.store.files import durable
from kg_dist.store.model import ModelWriter, StoredModel
from kg_dist.store.run import RunFolder

FIRST = {"model.dim": 8, "train.epochs": 2, "rules.length": 2}
RETRIES = {"longer paths": {"rules.length": 3}, "more epochs": {"train.epochs": 5}}


@pytest.fixture(scope="module")
def finished(dump, tmp_path_factory):
    run = kg_dist.run(dump, out=tmp_path_factory.mktemp("finished") / "run", options=FIRST)
    (run.folder / "report.html").write_text("The first run's report")
    return run


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "run")


def results(folder):
    """What the commands read, checked against its checksums."""
    run, model = RunFolder(folder), StoredModel(folder)
    model.verify()
    assert StoredModel(folder / "model").weights()
    return run.config().flat(), run.metrics(), run.history(), model.config.flat(), dict(model.checked.checksums)


def shown(folder):
    apart = ("checkpoints", ".run.json.partial")
    return {name: data for name, data in contents(folder).items() if name.parts[0] not in apart}


def no_space(*arguments, **named):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextmanager
def before_each(changes, look):
    """changes: an owner and the name of one of its functions, for each."""

    def watched(change):
        return lambda *arguments, **named: (look(), change(*arguments, **named))[1]

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in changes:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield


@pytest.mark.parametrize("retry", RETRIES)
def test_a_kill_at_any_moment_leaves_one_whole_run(finished, copy, dump, tmp_path, retry):
    moments = []
    with before_each(
        [(Path, "replace"), (run_folder, "remove_folder")],
        lambda: moments.append(shutil.copytree(copy, tmp_path / str(len(moments)))),
    ):
        kg_dist.run(dump, out=copy, options=RETRIES[retry])
    old, new, seen = results(finished.folder), results(copy), [results(moment) for moment in moments]
    switch = seen.index(new)
    assert switch > 3 and seen == [old] * switch + [new] * (len(seen) - switch)
    assert all(shown(finished.folder).items() <= shown(moment).items() for moment in moments[:switch])

    last_old = shutil.copytree(moments[switch - 1], tmp_path / "last")
    assert kg_dist.run(dump, out=last_old).metrics == finished.metrics
    assert shown(last_old) == shown(finished.folder)
    for moment in moments[switch:]:
        kg_dist.run(dump, out=moment)
        assert shown(moment) == shown(copy)
    assert not (copy / "report.html").exists()  # These tests draw none, and the first run's would be wrong now.
    assert_same_model(kg_dist.run(dump, out=moments[switch - 1], options=RETRIES[retry]), copy)


def test_an_object_store_switches_with_one_write_and_keeps_one_model(dump, bucket, tmp_path):
    kg_dist.run(dump, out=bucket, options=FIRST | {"rules.enabled": False})
    old, seen = results(bucket), []
    with before_each(
        [(ObjectPath, "write_bytes"), (run_folder, "remove_folder")], lambda: seen.append(results(bucket))
    ):
        kg_dist.run(dump, out=bucket, options={"train.epochs": 3})
    switch = seen.index(new := results(bucket))
    assert switch > 3 and seen == [old] * switch + [new] * (len(seen) - switch)

    latest = kg_dist.run(dump, out=bucket, options={"train.epochs": 4})
    assert {name.partition("/")[0] for name in files_under(bucket / "model")} == {"manifest.json", "version-3"}
    for name in files_under(bucket):
        with durable(tmp_path / name) as stream:
            stream.write((bucket / name).read_bytes())
    assert kg_dist.evaluate(shutil.copytree(tmp_path / "model", tmp_path / "moved")) == latest.metrics["test"]
    on_disk = kg_dist.run(dump, out=tmp_path, options={"train.epochs": 5})
    assert kg_dist.evaluate(tmp_path) == on_disk.metrics["test"] and not list(tmp_path.glob("model/version-*"))


def test_a_full_disk_leaves_the_run_as_it_was_and_gets_its_space_back(finished, copy, dump, monkeypatch):
    part = ModelWriter.part

    def fill(writer, name, tensors):
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", no_space)
            part(writer, name, tensors)

    monkeypatch.setattr(ModelWriter, "part", fill)
    with pytest.raises(InfrastructureError, match="No space left"):
        kg_dist.run(dump, out=copy, options=RETRIES["longer paths"])
    assert shown(copy) == shown(finished.folder)


def test_a_full_disk_is_named_wherever_it_is_met(dump, tmp_path, monkeypatch):
    for owner, name, words in (
        (scratch, "open_native", f"Cannot write {tmp_path}.*No space left"),
        (adjacency, "ExitStack", f"Cannot write {tempfile.gettempdir()}.*No space left"),
        (Path, "mkdir", "No space left"),
    ):
        with monkeypatch.context() as patch, pytest.raises(InfrastructureError, match=words):
            patch.setattr(owner, name, no_space)
            kg_dist.run(dump, out=tmp_path / name, options=FIRST | {"model.encoder": "router"})


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_table_that_does_not_fit_gets_the_same_message():
    with (
        pytest.raises(InfrastructureError, match=r"No space left on device\. Check"),
        durable(Path("/dev/full")) as stream,
    ):
        pl.DataFrame({"a": [1]}).write_parquet(stream)
