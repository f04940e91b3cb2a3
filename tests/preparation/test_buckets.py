"""Preparation out of core: the buckets must not show in the result, and none may swell."""

import random
import shutil

import pytest
from helpers import clustered_triples, labelled, tables, write_tsv

import kg_dist
from kg_dist.preparation import blocks, pairs, stages
from kg_dist.store.graph import PreparedGraph


def skewed_rows():
    draw = random.Random(0)
    rows = [
        (f"T::{draw.randrange(60)}", f"r{draw.randrange(4)}", f"T::{int(draw.random() ** 3 * 90)}") for _ in range(900)
    ]
    return [(*row, -1 if draw.random() < 0.1 else 1) for row in rows]


@pytest.mark.parametrize(
    "options",
    [
        {"prepare.fanout": 16, "prepare.partitions": 3},
        {"input.duplicates": "keep", "split.symmetric": ["r1"]},
        {"split.by": "tail", "split.relations": ["r0", "r2"], "split.test": 0.3},
        {"given": True},
        {"input.weight": 3, "input.time": 4, "input.truth": 5, "prepare.fanout": 16},
        {"input.weight": 3, "input.time": 4, "split.by": "time", "split.symmetric": ["r1"], "input.duplicates": "keep"},
    ],
)
def test_tiny_buckets_give_the_same_graph(tmp_path, monkeypatch, options):
    rows, options = skewed_rows(), dict(options)
    if "input.weight" in options:
        rows = [(*row[:3], n % 7 / 3, n * 37 % 101 - 50, n % 9 > 0) for n, row in enumerate(rows)]
        options.setdefault("input.marks", False)
    cut = 700 if options.pop("given", False) else len(rows)
    files = [write_tsv(tmp_path / "train.tsv", rows[:cut]), write_tsv(tmp_path / "test.tsv", rows[cut:])]
    files = files if rows[cut:] else files[:1]
    options["input.entities"] = write_tsv(tmp_path / "names.tsv", [(f"T::{n}", f"name {n}") for n in range(0, 99, 2)])
    whole = PreparedGraph(kg_dist.prepare(files, out=tmp_path / "whole", options=options))
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 70)
    bucketed = PreparedGraph(kg_dist.prepare(files, out=tmp_path / "bucketed", options=options))
    assert tables(bucketed) == tables(whole)
    assert bucketed.manifest == whole.manifest


def test_more_buckets_than_entities(prepare, monkeypatch):
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 1)
    rows = [("a", f"r{index}", "b") for index in range(6)]
    assert labelled(prepare(rows, {"input.columns": [0, 1, 2]})) == rows


@pytest.mark.parametrize(
    "rows",
    [[("hub", "to", f"spoke {index}") for index in range(2000)], [("a", "r", "b")] * 2000],
    ids=["hub", "copies"],
)
def test_neither_a_hub_nor_a_repeated_row_swells_a_bucket(prepare, monkeypatch, rows):
    sizes, merged = [], pairs.merged
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 200)
    monkeypatch.setattr(pairs, "merged", lambda rows, *more: sizes.append(len(rows.head)) or merged(rows, *more))
    assert labelled(prepare(rows)) == sorted(set(rows))
    assert max(sizes) < 300


def test_too_many_entities_and_too_little_disk_are_refused(dump, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(kg_dist.UserError, match="70 entities, and the limit is 69"):
        patch.setattr(stages, "ENTITY_LIMIT", 70)
        kg_dist.prepare(dump, out=tmp_path / "new" / "graph")
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(kg_dist.UserError, match="another disk"):
        kg_dist.prepare(dump, out=tmp_path / "new" / "graph")
    assert list(tmp_path.iterdir()) == []


def test_what_a_killed_preparation_left_is_cleared(dump, tmp_path):
    write_tsv(tmp_path / ".graph.partial-0000" / ".lock", [])
    graph = PreparedGraph(kg_dist.prepare(dump, out=tmp_path / "graph"))
    assert list(tmp_path.iterdir()) == [graph.folder]
    assert labelled(graph) == sorted(clustered_triples())
