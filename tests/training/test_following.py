"""Stopping a run early, and following it."""

import struct

import pytest
from helpers import assert_same_model, history, resolved
from tensorboardX.proto.event_pb2 import Event

import kg_dist
from kg_dist.core.events import Stage
from kg_dist.distributed.group import Group
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work

# At this rate the validation MRR soon stops rising.
OPTIONS = {"model.dim": 8, "train.epochs": 40, "eval.every": 1, "train.lr": 0.3, "rules.enabled": False}


def scalars(folder):
    found = {}
    for file in sorted(folder.iterdir()):
        content = file.read_bytes()
        while content:
            (size,) = struct.unpack("<Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            found |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    return found


def test_patience_stops_where_an_unbroken_run_shows_no_gain_and_more_of_it_goes_on(graph, tmp_path):
    whole = kg_dist.train(graph.folder, out=tmp_path / "whole", options=OPTIONS)
    figures = [line["selection_mrr"] for line in history(whole)]
    expected = next(n for n in range(3, 40) if max(figures[n - 2 : n]) <= max(figures[: n - 2]))
    for _ in range(2):
        short = kg_dist.train(graph.folder, out=tmp_path / "short", options=OPTIONS | {"train.patience": 2})
        assert [line["selection_mrr"] for line in history(short)] == figures[:expected]
    assert figures[short.metrics["best_epoch"] - 1] == max(figures[:expected])
    assert_same_model(kg_dist.train(graph.folder, out=short, options=OPTIONS | {"train.patience": 99}), whole)


def test_the_callback_and_the_events_get_each_line_once(graph, tmp_path):
    lines, options = [], OPTIONS | {"train.epochs": 2}
    kg_dist.train(graph.folder, out=tmp_path, options=options, on_epoch=lines.append)
    options |= {"train.epochs": 3, "train.tensorboard": True}
    kg_dist.train(graph.folder, out=tmp_path, options=options, on_epoch=lines.append)
    assert lines == history(tmp_path)
    expected = {(line["epoch"], name): value for line in lines for name, value in line.items() if name != "epoch"}
    assert scalars(tmp_path / "tensorboard") == pytest.approx(expected)


def test_a_callback_that_fails_loses_no_epoch(graph, tmp_path):
    options = OPTIONS | {"train.epochs": 2}
    with pytest.raises(ZeroDivisionError):
        kg_dist.train(graph.folder, out=tmp_path, options=options, on_epoch=lambda line: 1 / 0)
    assert kg_dist.train(graph.folder, out=tmp_path, options=options).metrics["resumed_from_epoch"] == 1


def test_validation_saving_and_evaluation_report_their_progress(graph, tmp_path):
    events = []
    work(
        TrainingJob(resolved(graph, {"model.dim": 8, "train.epochs": 1}), graph.folder, tmp_path, "local"),
        Group(),
        events.append,
    )
    stages = [event for event in events if isinstance(event, Stage)]
    for title in ("Validating epoch 1", "Saving the entities' vectors", "Evaluating valid", "Evaluating test"):
        done = [stage.done for stage in stages if stage.title == title]
        assert done == sorted(done) and (done[0], done[-1]) == (0, 100)
