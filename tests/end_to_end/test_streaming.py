"""A model too large to hold is made, ranked, saved and asked a block at a time, with the same results."""

import numpy as np
import pytest
from helpers import assert_same_model, entity_labels, stream_in_small_blocks, write_tsv
from polars.testing import assert_frame_equal

import kg_dist
from kg_dist.distributed.table import ShardedTable
from kg_dist.store import tensors


@pytest.fixture
def streamed(monkeypatch):
    """Gives the rows of every table that is made, and of every file that is mapped."""
    stream_in_small_blocks(monkeypatch.setattr)
    tables, files, empty, read = [], [], ShardedTable.empty, tensors.mapped_arrays
    monkeypatch.setattr(ShardedTable, "empty", lambda *arguments: tables.append(arguments[1]) or empty(*arguments))
    monkeypatch.setattr(tensors, "mapped_arrays", lambda *file: files.append(read(*file)) or files[-1])
    return tables, files


def test_streaming_gives_the_same_run_and_holds_no_second_table(trained, graph, tmp_path, streamed):
    run = kg_dist.train(graph.folder, out=tmp_path, config=trained.folder / "config.yaml")
    assert kg_dist.evaluate(run) == run.metrics["test"] == trained.metrics["test"]
    tables, files = streamed
    assert tables == [graph.entity_count]
    assert max(len(file.get(name, ())) for file in files for name in ("vectors", "rows")) == 9
    assert_same_model(trained, run)


def test_a_model_on_disk_answers_as_one_in_memory(trained, graph, tmp_path, request):
    held, labels = kg_dist.load(trained), entity_labels(graph)[::-3]
    tables, _ = request.getfixturevalue("streamed")
    run = kg_dist.train(graph.folder, out=tmp_path, config=trained.folder / "config.yaml")
    on_disk = kg_dist.load(run)
    triple = {"head": "thing 2.1", "relation": "before", "tail": "thing 3.0"}
    for missing in triple:
        for options in ({"k": 12}, {"k": 100, "include_known": True}):
            answers = (model.predict(**triple | {missing: None}, **options) for model in (held, on_disk))
            assert_frame_equal(*answers, abs_tol=1e-4)
    np.testing.assert_array_equal(on_disk.vectors(labels), held.vectors(labels))
    assert on_disk.vectors([]).shape == (0, 16)
    with pytest.raises(kg_dist.UserError, match="nearest are 'cluster 4'"):
        on_disk.vectors(["thing 0.0", "Cluster 4"])
    file = write_tsv(tmp_path / "later.tsv", [tuple(triple.values()), ("thing 0.0", "in", "nowhere")])
    assert (kg_dist.evaluate(run, file)["triples"], len(tables)) == (2, 1)
