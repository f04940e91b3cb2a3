"""Inputs and results at s3:// addresses, against a real server."""

import gzip
import json
import time

import polars as pl
import pytest
from helpers import assert_same_model, clustered_triples, contents, tables, write_tsv

import kg_dist
from kg_dist.core.paths import files_under, locate
from kg_dist.ingest.formats import lines
from kg_dist.preparation import blocks, scratch
from kg_dist.store import locks
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.files import replacing, write_text
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder

QUICK = {"model.dim": 8, "train.epochs": 3}


def upload(folder, place):
    for name, content in contents(folder).items():
        with (place / str(name)).open("wb") as stream:
            stream.write(content)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.3)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2)


def test_a_run_from_and_to_the_store_equals_one_on_disk(cli, dump, bucket, tmp_path):
    on_disk = kg_dist.run(dump, out=tmp_path, options=QUICK)
    upload(dump.parent, bucket)
    run = f"{bucket}/runs/first run"
    status, out, err = cli("run", bucket / dump.name, "model.dim=8", "train.epochs=3", "--out", run)
    assert (status, "thing " in out, f"Results are in {run}" in err) == (0, True, True)
    assert_same_model(on_disk, run)
    shown = [[name for name in files_under(folder) if name[0] != "."] for folder in (locate(run), tmp_path)]
    assert shown[0] == shown[1]
    assert kg_dist.evaluate(run) == on_disk.metrics["test"]
    answers = cli("predict", f"{run}/model", "--head", "thing 0.0", "--relation", "in", "--format", "json").out
    assert json.loads(answers) == kg_dist.load(on_disk).predict(head="thing 0.0", relation="in").to_dicts()
    again = kg_dist.train(f"{run}/prepared", out=tmp_path.with_suffix(".again"), config=f"{run}/config.yaml")
    assert_same_model(on_disk, again)


@pytest.mark.parametrize("argument", ["parts", "parts/*", "**/p*.tsv*", "splits", "hive", "openke"])
def test_folders_and_globs_give_the_same_graph(bucket, tmp_path, monkeypatch, argument):
    rows, data = clustered_triples(), tmp_path / "data"
    write_tsv(data / "parts" / "p0.tsv", rows[:400])
    (data / "parts" / "p1.tsv.gz").write_bytes(gzip.compress(write_tsv(tmp_path / "rest", rows[400:]).read_bytes()))
    (data / "parts" / "_SUCCESS").touch()
    write_tsv(data / "splits" / "train.tsv", rows[50:])
    write_tsv(data / "splits" / "test.tsv", rows[:50])
    frame = pl.DataFrame(rows, schema=["head", "relation", "tail"], orient="row")
    frame.write_parquet(data / "hive", partition_by="relation")
    write_tsv(data / "openke" / "entity2id.txt", [("a", 0), ("b", 1)])
    write_tsv(data / "openke" / "relation2id.txt", [("r", 0)])
    write_tsv(data / "openke" / "train2id.txt", [(0, 1, 0)])
    write_tsv(data / "names.tsv", [("cluster 1", "The first"), ("a", "The first")])
    upload(data, bucket)
    expected = kg_dist.prepare(data / argument, out=tmp_path / "graph", options={"input.entities": data / "names.tsv"})
    monkeypatch.setattr(lines, "PIECE_BYTES", 3000)
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 300)
    monkeypatch.setattr(scratch, "ROWS_PER_BATCH", 7)
    found = kg_dist.prepare(
        f"{bucket}/{argument}", out=bucket / "graph", options={"input.entities": bucket / "names.tsv"}
    )
    assert files_under(found) == files_under(expected)
    assert {name: (found / str(name)).read_bytes() for name in tables(PreparedGraph(expected))} == tables(
        PreparedGraph(expected)
    )
    assert PreparedGraph(found).manifest["input_digest"] == PreparedGraph(expected).manifest["input_digest"]


def test_a_run_stopped_inside_a_checkpoint_resumes(dump, bucket, tmp_path, monkeypatch):
    commit = Checkpoints.commit

    def stop_at_second(self, step, state):
        if state["progress"]["epoch"] == 2:
            raise KeyboardInterrupt
        commit(self, step, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "commit", stop_at_second)
        kg_dist.run(dump, out=bucket, options=QUICK)
    resumed = kg_dist.run(dump, out=bucket, options=QUICK)
    assert resumed.metrics["resumed_from_epoch"] == 1
    assert_same_model(resumed, kg_dist.run(dump, out=tmp_path, options=QUICK))


def test_a_key_is_taken_as_it_is_written(bucket):
    write_text(file := bucket / "run[1]" / "Drug::treats #1?.tsv", "a")
    assert [(found.name, found.read_bytes()) for found in locate(str(file.parent)).glob("*")] == [(file.name, b"a")]


def test_a_table_takes_its_place_only_when_it_is_whole(bucket):
    with replacing(bucket / "table") as stream:
        stream.write(b"whole")
    with pytest.raises(KeyboardInterrupt), replacing(bucket / "table") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert (files_under(bucket), (bucket / "table").read_bytes()) == (["table"], b"whole")


def test_a_live_run_keeps_its_folder_and_a_dead_one_does_not(dump, bucket, short_leases):
    with RunFolder(bucket / "run").claimed():
        with pytest.raises(kg_dist.UserError, match="Another run"):
            kg_dist.run(dump, out=bucket / "run")
        assert RunFolder(bucket / "run").exists()
    for name in (".lock-dead", ".kg-dist-unfinished", "scratch/blocks/0.arrow", "entities/part-00007.parquet"):
        write_text(bucket / "graph" / name, "")
    started = time.monotonic()
    graph = kg_dist.prepare(dump, out=bucket / "graph")
    assert time.monotonic() - started > 1
    tables = [name for name in files_under(graph) if not name.startswith("stars/")]
    assert [name for name in tables if not name.endswith("00000.parquet")] == ["manifest.json", "relations.parquet"]


def test_refusals_are_short_and_touch_nothing(cli, dump, bucket):
    write_text(bucket / "bad.tsv", "a\tr\tb\nc\tr\n")
    for arguments, words in (
        ((bucket / "bad.tsv", "--out", bucket / "new"), f"{bucket}/bad.tsv, line 2"),
        ((bucket / "bat.tsv", "--out", bucket / "new"), f"Did you mean {bucket}/bad.tsv"),
        ((dump, "--out", bucket), "already holds something"),
        ((dump, "--out", bucket / "bad.tsv"), "already holds something"),
        ((dump, "--out", "s3://no-such-bucket/run"), "Cannot open the bucket s3://no-such-bucket"),
    ):
        for command in ("run", "prepare"):
            status, _, err = cli(command, *arguments)
            assert (status, words in err) == (2, True), err
    assert files_under(bucket) == ["bad.tsv"]


@pytest.mark.parametrize("address", ["gs://bucket/run", "s3://", "s3://me:hunter2@bucket/run"])
def test_other_addresses_are_refused_without_being_repeated(cli, dump, address):
    status, _, err = cli("run", dump, "--out", address)
    assert (status, "s3://BUCKET/PATH" in err, "hunter2" in err) == (2, True, False)


def test_a_stale_marker_gives_no_right_to_other_files(cli, dump, bucket):
    names = [".kg-dist-unfinished", "entities/part-00000.parquet", "thesis.tex"]
    for name in names:
        write_text(bucket / name, "")
    assert [cli(command, dump, "--out", bucket).status for command in ("run", "prepare")] == [2, 2]
    assert files_under(bucket) == names
    (bucket / "thesis.tex").unlink(missing_ok=False)
    assert [cli(command, dump, "--out", bucket).status for command in ("run", "prepare")] == [2, 0]
