"""`split.by=time`, against the same split worked out by sorting."""

import logging

import polars as pl
import pytest
from helpers import labelled
from hypothesis import given, settings
from hypothesis import strategies as st

from kg_dist.store.graph import SPLITS

BY_TIME = {"input.time": 3, "split.by": "time", "split.valid": 0.2, "split.test": 0.2}
ENDS = st.sampled_from("abcdef")
MOMENTS = st.sampled_from([-1e9, -2.5, -0.0, 0, 1e-9, 1, 2, 1999, 2000, 1.7e18])


@settings(max_examples=25)
@given(st.lists(st.tuples(ENDS, st.sampled_from("qr"), ENDS, MOMENTS), min_size=1, max_size=40))
def test_every_split_is_wholly_later_than_the_one_before(prepare, rows):
    graph = prepare(rows, BY_TIME | {"input.header": False})
    first = {row[:3]: row[3] for row in sorted(rows, key=lambda row: -row[3])}
    moments = [[first[triple] for triple in labelled(graph, split)] for split in SPLITS]
    assert labelled(graph) == sorted(first) and moments[0]
    assert all(
        a < b for at, earlier in enumerate(moments) for a in earlier for later in moments[at + 1 :] for b in later
    )
    possible = [sum(time >= start for time in first.values()) for start in sorted(set(first.values()))[1:]]
    wanted = max(1, round(0.2 * len(first)))
    assert abs(len(moments[2]) - wanted) == min((abs(size - wanted) for size in possible), default=wanted)


def test_a_later_copy_adds_no_weight_and_a_later_entity_is_counted(prepare, caplog):
    rows = [("a", "r", f"b{day}", day, 1) for day in range(10)] + [("a", "r", "b0", 3, 2), ("a", "r", "b0", 9, 50)]
    with caplog.at_level(logging.INFO, "kg_dist"):
        graph = prepare(rows, BY_TIME | {"input.weight": 4})
    train = pl.read_parquet(graph.folder / "triples/train").sort("time")
    assert train.select("time", "weight").rows() == [(0, 3), (1, 1), (2, 1), (3, 1), (4, 1), (5, 1)]
    assert (graph.triple_count("test"), graph.manifest["held_out"]["test"]["unseen"]) == (2, 2)
    assert "only after train's time: 4." in caplog.text and "test from 8 to 9" in caplog.text


@pytest.mark.parametrize(("symmetric", "held_out"), [(["r"], False), (None, True)])
def test_a_symmetric_triple_is_as_old_as_its_reverse(prepare, symmetric, held_out):
    rows = [("a", "r", f"b{day}", day) for day in range(10)] + [("b0", "r", "a", 9)]
    graph = prepare(rows, BY_TIME | {"split.symmetric": symmetric})
    assert (("b0", "r", "a") in labelled(graph, "valid", "test")) == held_out


def test_false_triples_follow_their_time(prepare):
    rows = [("a", "r", f"b{day}", day, 1) for day in range(10)] + [("b1", "r", f"b{day}", day, 0) for day in (2, 7, 8)]
    graph = prepare(rows, BY_TIME | {"input.truth": 4})
    assert [labelled(graph, split, true=False) for split in SPLITS] == [[("b1", "r", f"b{day}")] for day in (2, 7, 8)]
