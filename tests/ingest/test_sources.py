"""Which files and frames an input stands for."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import labelled, triples, write_tsv

import kg_dist
from kg_dist import UserError
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.sources.inputs import resolve_input
from kg_dist.store.graph import PreparedGraph


def splits(*arguments):
    rows = resolve_input(arguments, InputOptions()).read().rows
    return {head: (split, true) for head, split, true in rows.select("head", "split", "true").rows()}


@pytest.mark.parametrize(
    "names",
    [
        ("Train.txt", "Dev.txt", "TEST.TXT"),
        ("kg-train.tsv", "kg-validation.tsv", "kg-test.tsv"),
        ("train/part-0.tsv", "valid/part-0.tsv", "test/part-0.tsv"),
    ],
)
def test_a_split_folder_keeps_its_split(tmp_path, names):
    for name, head in zip(names, "abc", strict=True):
        write_tsv(tmp_path / name, [(head, "likes", "z")])
    expected = {"a": ("train", True), "b": ("valid", True), "c": ("test", True)}
    assert splits(tmp_path) == splits(*tmp_path.iterdir()) == splits(tmp_path / "*") == expected


def test_other_files_in_a_split_folder_are_named_and_negatives_are_false(tmp_path, caplog):
    for name, head in {"train": "a", "test": "b", "test_negatives": "c", "train_sample": "d", "notes": "e"}.items():
        write_tsv(tmp_path / f"{name}.txt", [(head, "likes", "z")])
    assert splits(tmp_path) == {"a": ("train", True), "b": ("test", True), "c": ("test", False)}
    assert "train_sample.txt" in caplog.text
    assert "notes.txt" in caplog.text


def test_a_folder_of_parts_is_one_graph(tmp_path):
    for name, head in {"part-0.tsv": "a", "year=1/part-1.tsv": "b", "_SUCCESS": "c", ".part-0.crc": "d"}.items():
        write_tsv(tmp_path / name, [(head, "likes", "z")])
    assert splits(tmp_path) == {"a": (None, True), "b": (None, True)}


def test_a_missing_input_gets_the_nearest_file_or_benchmark(dump):
    with pytest.raises(UserError, match=r"Did you mean .*clusters\.tsv"):
        resolve_input(dump.with_name("cluster.tsv"), InputOptions())
    with pytest.raises(UserError, match="Did you mean fb15k-237"):
        resolve_input("fb15k237", InputOptions())


@pytest.mark.parametrize("name", ["my data (1)", "[2024] *?", "données 数据", "a=b#c%20", os.fsdecode(b"caf\xe9")])
def test_odd_folder_names(cli, tmp_path, name):
    write_tsv(tmp_path / name / "a.tsv", [("a", "r", "b")])
    with (tmp_path / name / "b.parquet").open("wb") as stream:
        pl.DataFrame({"head": ["b"], "relation": ["r"], "tail": ["c"]}).write_parquet(stream)
    out = tmp_path / name / name
    assert cli("prepare", tmp_path / name, "--out", out).status == 0
    assert labelled(PreparedGraph(out)) == [("a", "r", "b"), ("b", "r", "c")]


COLUMNS = {"weight": [0.5, None], "Target": ["NA", "007"], "Source": [1, 2**62], "Relation": ["r", "r"]}


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS).cast({"Relation": pl.Categorical}),
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS, index=["x", "y"]).astype({"Relation": "category"}),
        pd.DataFrame(COLUMNS | {"Source": [1, str(2**62)]}),
    ],
)
def test_data_frames(frame):
    assert triples(resolve_input(frame, InputOptions()).read()) == [("1", "r", "NA"), (str(2**62), "r", "007")]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.DataFrame({"h": [1, None], "r": ["r", "r"], "t": [2, 3]}), "'h' holds Float64"),
        (pd.DataFrame({"h": ["a", None], "r": ["r", "r"], "t": [2, 3]}), "row 2: the head is missing"),
        (pl.DataFrame({"h": ["a"], "t": ["b"]}), "two ends, but no relation"),
        ([("a", "r", "b"), ("a", "r")], "row 2: the tail is missing"),
        (np.array([[0.5, 1, 2]]), "holds Float64"),
        (np.arange(3), "shape"),
        (np.zeros((3, 50), int), "transpose"),
        *(([("a", "r", "b"), ("a", "r", gap)], "row 2: the tail is") for gap in (pd.NA, pd.NaT, np.float32("nan"))),
        ([1, 2, 3], "a data frame"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused(frame, words):
    with pytest.raises(UserError, match=words):
        resolve_input(frame, InputOptions()).read()


def test_a_mapping_gives_the_split_and_other_frames_are_other_data(tmp_path):
    train = pl.DataFrame({"h": ["a", "b"], "r": ["r", "r"], "t": ["b", "c"]})
    inputs = {"train": train, "dev": write_tsv(tmp_path / "more.tsv", [("a", "r", "c")])}
    graph = PreparedGraph(kg_dist.prepare(inputs, out=tmp_path / "graph"))
    assert (labelled(graph, "train"), labelled(graph, "valid")) == (train.rows(), [("a", "r", "c")])
    assert kg_dist.prepare(inputs, out=graph.folder) == graph.folder
    with pytest.raises(UserError, match="other data"):
        kg_dist.prepare(inputs | {"train": train.head(1)}, out=graph.folder)
