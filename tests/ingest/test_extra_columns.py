"""Weights, times and truth values, as people write them."""

import datetime
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import labelled, write_tsv

import kg_dist
from kg_dist import UserError
from kg_dist.ingest.columns.extra import Conventions, times
from kg_dist.store.graph import PreparedGraph

ALL = {"input.weight": "w", "input.time": "when", "input.truth": "ok", "split.valid": 0, "split.test": 0}
DAY = datetime.date(2014, 8, 3)
ROWS = [
    ("a", "r", "b", 0.5, DAY, True),
    ("b", "r", "c", 2.0, DAY.replace(day=4), True),
    ("c", "r", "a", 1.0, DAY, False),
]
FRAME = pl.DataFrame(ROWS, schema=["head", "relation", "tail", "w", "when", "ok"], orient="row")


def stored(folder):
    return pl.read_parquet(folder / "triples/train").select("weight", "time").sort("weight").rows()


def saved(kind, folder):
    if kind in ("csv", "parquet", "ndjson", "json"):
        getattr(FRAME.select(reversed(FRAME.columns)), f"write_{kind}")(file := folder / f"a.{kind}")
        return file
    frames = {"lazy": FRAME.lazy(), "pandas": FRAME.to_pandas(), "arrow": FRAME.to_arrow(), "tuples": ROWS}
    return (frames | {"objects": np.array(ROWS, object), "records": FRAME.to_numpy(structured=True)})[kind]


@pytest.mark.parametrize(
    "kind", ["csv", "parquet", "ndjson", "json", "lazy", "pandas", "arrow", "tuples", "objects", "records"]
)
def test_every_format_gives_the_same_attributes(kind, tmp_path):
    positions = {"input.weight": 3, "input.time": 4, "input.truth": 5} if kind in ("tuples", "objects") else {}
    folder = kg_dist.prepare(saved(kind, tmp_path), out=tmp_path / "graph", options=ALL | positions)
    assert stored(folder) == [(0.5, datetime.datetime(2014, 8, 3)), (2, datetime.datetime(2014, 8, 4))]
    assert labelled(PreparedGraph(folder), true=False) == [("c", "r", "a")]


@pytest.mark.parametrize(
    ("text", "time_format", "seconds"),
    [
        ("1970-01-02", None, 86_400),
        ("1970-02", None, 31 * 86_400),
        ("1970-01-01T01:02", None, 3720),
        ("1970-01-01 01:00:00.5+01:00", None, 0.5),
        ("+1969-12-31T23:59:59Z", None, -1),
        ("1970-01-01 00:00:00-0130", None, 5400),
        ("02/01/1970", "%d/%m/%Y", 86_400),
        ("02/01/70", "%d/%m/%Y", None),
        ("02011970", None, None),
        ("02/01/1970 00:00:01.25", "%d/%m/%Y %H:%M:%S.%f", 86_401.25),
        ("19700102", "%Y%m%d", 86_400),
        *((text, None, None) for text in ("70-01-02", "1970-02-30", "nan", "")),
    ],
)
def test_a_date_is_iso_or_has_a_format(text, time_format, seconds):
    assert times(pl.Series([text]), time_format, Conventions(), {}).to_list() == [
        None if seconds is None else seconds * 1e6
    ]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        *(("w", value, "is not a number from 0") for value in ("-1", "nan", "inf", "high", "1e30")),
        ("w", "", "weight is missing"),
        ("when", "03/08/14", "input.time_format"),
        ("ok", "maybe", "is not 1, 0"),
    ],
)
def test_a_bad_value_is_a_bad_row(column, value, words, tmp_path):
    texts = FRAME.cast(pl.String)
    texts[1, column] = value
    texts.write_csv(file := tmp_path / "a.csv")
    with pytest.raises(UserError, match=f"line 3: .*{words}.*input.bad_rows=skip"):
        kg_dist.prepare(file, out=tmp_path / "graph", options=ALL)
    graph = PreparedGraph(kg_dist.prepare(file, out=tmp_path / "graph", options=ALL | {"input.bad_rows": "skip"}))
    assert (labelled(graph), graph.manifest["rows"]["skipped"]) == ([("a", "r", "b")], 1)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([("a", "r", "b", "14.5"), ("b", "r", "c", "2014-08-03")], {"input.time": 3}, "mixes '2014-08-03'"),
        ([("a", "r", "b", "x")], {"input.time": 3, "input.time_format": "%Q"}, "input.time_format=%Q"),
        ([("a", "r", "b", 0)], {"input.weight": 3}, "Every row has a weight of 0"),
        ([("a", "r", "b", 1)], {"input.weight": 3, "input.columns": [0, 1, 3]}, "one column has two parts"),
        ([("a", "r", "b", 1)], {"input.weight": 3, "input.time": 3}, "one column has two parts"),
        ([("h", "r", "t", "score"), ("a", "r", "b", 1)], {"input.weight": "scores"}, "Did you mean 'score'"),
        ([("a", "r", "b", 1)], {"split.by": "time"}, "input.time"),
    ],
)
def test_refusals(prepare, rows, options, words):
    with pytest.raises(UserError, match=words):
        prepare(rows, options)


def test_copies_add_their_weights_and_keep_their_first_time(prepare):
    rows = [("a", "r", "b", 1, 2001), ("a", "r", "b", 0.5, 1999), ("b", "r", "c", 0, 1), ("a", "r", "b", 0, 5)]
    graph = prepare(rows, {"input.weight": 3, "input.time": 4})
    assert (stored(graph.folder), graph.entity_count, graph.manifest["rows"]["weightless"]) == ([(1.5, 1999)], 2, 2)


def test_held_out_files_need_no_weights_and_train_no_truth(tmp_path):
    write_tsv(tmp_path / "in/train.tsv", [("h", "r", "t", "w"), ("a", "r", "b", 3)])
    write_tsv(tmp_path / "in/test.tsv", [("h", "r", "t", "ok"), ("b", "r", "a", "yes"), ("a", "r", "a", "no")])
    options = {"input.weight": "w", "input.truth": "ok"}
    graph = PreparedGraph(kg_dist.prepare(tmp_path / "in", out=tmp_path / "graph", options=options))
    assert (graph.mean_weight, labelled(graph, "test"), labelled(graph, true=False)) == (
        3, [("b", "r", "a")], [("a", "r", "a")]
    )  # fmt: skip


def test_biolinks_negated_column_says_the_opposite(read):
    content = "subject,predicate,object,negated\na,r,b,\nb,r,c,True\nc,r,d,False\n"
    assert read(content, "a.csv", truth="negated").rows["true"].to_list() == [True, False, True]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_false_rows_far_down_a_late_column_are_noticed(read, monkeypatch, name):
    frame = pd.DataFrame({"h": range(999), "r": "r", "t": "x", "note": "n", "checked": np.arange(999) < 990})
    lines = "\n".join(map(json.dumps, frame.to_dict("records")))
    frame.to_parquet(stream := io.BytesIO())
    monkeypatch.setattr("kg_dist.ingest.formats.reader.SAMPLED_ROWS", 100)
    with pytest.raises(UserError, match=r"input\.truth=checked"):
        read({"a.csv": frame.to_csv(index=False), "a.jsonl": lines, "a.parquet": stream.getvalue()}[name], name)


def test_a_negated_json_line_far_down_is_false(read):
    rows = [
        {"subject": f"a{n}", "predicate": "r", "object": "b"} | ({"negated": True} if n == 3000 else {})
        for n in range(3001)
    ]
    assert read("\n".join(map(json.dumps, rows)), "a.jsonl").rows["true"].to_list() == [True] * 3000 + [False]
