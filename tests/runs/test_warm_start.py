"""`train.init_from`. The learning rate is next to nothing, so a finished run shows where it started."""

import shutil

import numpy as np
import polars as pl
import pytest
from helpers import entity_labels, labelled, stream_in_small_blocks, write_tsv

import kg_dist
from kg_dist.store.run import RunFolder

STILL = {"train.lr": 1e-12, "train.epochs": 1}
WHOLE = {"split.valid": 0, "split.test": 0}


@pytest.mark.parametrize("more", [{"model.query_bias": True}, {"model.scorer": "transparse"}])
def test_a_grown_graph_starts_with_the_earlier_scores_and_unseen_entities_among_their_neighbours(
    graph, tmp_path, monkeypatch, more
):
    stream_in_small_blocks(monkeypatch.setattr)
    options = {"model.encoder": "plain", "model.dim": 16, "train.epochs": 3, "rules.enabled": False} | more
    earlier = kg_dist.train(graph.folder, out=tmp_path / "earlier", options=options)
    added = [
        ("new", "a first relation", "thing 0.0"),
        ("thing 5.5", "a first relation", "new"),
        ("far", "a first relation", "new"),
    ]
    file = write_tsv(tmp_path / "grown.tsv", labelled(graph, "train") + added)
    options = STILL | WHOLE | {"train.init_from": earlier, "prepare.partitions": 2}
    before, after = kg_dist.load(earlier), kg_dist.load(kg_dist.run(file, out=tmp_path / "later", options=options))
    triples = labelled(graph, "test")
    assert after.score(triples)["score"].to_list() == pytest.approx(before.score(triples)["score"].to_list(), abs=1e-5)
    assert after.vectors("new")[0] == pytest.approx(before.vectors(["thing 0.0", "thing 5.5"]).mean(axis=0), abs=1e-6)

    shutil.rmtree(earlier.folder)
    assert (
        len(
            RunFolder(kg_dist.run(file, out=tmp_path / "later", options=options | {"train.epochs": 2}).folder).history()
        )
        == 2
    )


def test_labels_are_matched_in_another_spelling(trained, graph, tmp_path):
    respelt = [tuple(label.replace(" ", "\u00a0") for label in triple) for triple in labelled(graph, "train")]
    options = STILL | WHOLE | {"train.init_from": trained, "rules.enabled": False}
    later = kg_dist.load(kg_dist.run(respelt, out=tmp_path, options=options))
    assert later.vectors("thing 0.0") == pytest.approx(kg_dist.load(trained).vectors("thing 0.0"), abs=0.05)


def test_neighbours_keep_their_order_when_the_graph_grows(prepare):
    def hubs_list(spokes):
        graph = prepare([("hub", "r", f"spoke {number}") for number in range(spokes)], WHOLE)
        labels, (lists,) = entity_labels(graph), graph.neighbour_parts()
        return [labels[entity] for entity in lists["neighbours"][labels.index("hub")].as_py()]

    before = hubs_list(30)
    assert [label for label in hubs_list(50) if label in before] == before


def test_the_router_continues_from_its_rows(trained, graph, tmp_path):
    later = kg_dist.train(graph.folder, out=tmp_path, options=STILL | {"train.init_from": trained})
    assert later.metrics["test"]["filtered"] == pytest.approx(trained.metrics["test"]["filtered"])
    assert "in_earlier_train" not in later.metrics["test"]


@pytest.mark.parametrize("through", ["run", "another run", "export"])
def test_what_any_ancestor_was_trained_on_is_left_out_of_a_split_of_the_users_own(trained, graph, tmp_path, through):
    train, test = labelled(graph, "train"), labelled(graph, "test")
    splits, origin = {"train": sorted(set(train) - set(train[::9])), "valid": labelled(graph, "valid")}, trained
    quick = STILL | {"rules.enabled": False}
    if through != "run":
        origin = kg_dist.run(splits, out=tmp_path / "between", options=quick | {"train.init_from": trained})
    if through == "export":
        origin, quick = kg_dist.load(origin).export(tmp_path / "export"), quick | {"model.dim": 16}
    splits["test"] = test + train[::9]
    run = kg_dist.run(splits, out=tmp_path / "run", options=quick | {"train.init_from": origin})
    for figures in (run.metrics["test"], kg_dist.evaluate(run), kg_dist.evaluate(run, splits["test"])):
        assert (figures["triples"], figures["in_earlier_train"]) == (len(test), len(train[::9]))
    assert kg_dist.compare([run, run])["mrr"][0] == pytest.approx(run.metrics["test"]["filtered"]["mrr"])


def test_an_export_or_a_users_table_gives_the_rows(trained, graph, tmp_path):
    model, labels = kg_dist.load(trained), entity_labels(graph)
    table = pl.DataFrame({"vector": model.vectors(labels).astype(np.float64).tolist(), "label": labels})
    table.reverse().write_parquet(tmp_path / "own.parquet")
    for name, origin in (("own", tmp_path / "own.parquet"), ("exported", model.export(tmp_path / "export"))):
        options = STILL | {"train.init_from": origin, "model.encoder": "plain", "model.dim": 16}
        run = kg_dist.train(graph.folder, out=tmp_path / name, options=options)
        assert kg_dist.load(run).vectors(labels) == pytest.approx(model.vectors(labels))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"label": ["thing 0.0"], "vector": [[1.0, 2, 3]]}, "vectors of 3 numbers, but this model's have 4"),
        ({"label": ["thing 0.0"], "vector": [[1.0, 2.0, 3.0, float("nan")]]}, "missing or not finite"),
        ({"label": ["stranger"], "vector": [[1.0, 2, 3, 4]]}, "shares no label"),
        ({"name": ["thing 0.0"], "x": [1.0]}, "not a table of vectors"),
        (None, "nothing to start from"),
    ],
)
def test_a_faulty_table_is_refused(graph, tmp_path, table, words):
    if table:
        pl.DataFrame(table).write_parquet(tmp_path / "table.parquet")
    with pytest.raises(kg_dist.UserError, match=words):
        kg_dist.train(
            graph.folder, out=tmp_path / "run", options={"train.init_from": tmp_path / "table.parquet", "model.dim": 4}
        )


def test_options_need_only_fit_the_inherited_ones(cli, trained, graph, tmp_path):
    options = [f"train.init_from={trained.folder}", "train.epochs=1", "router.components=8"]
    assert cli("run", graph.folder, *options, "--out", tmp_path).status == 0
    assert RunFolder(tmp_path).config().model.dim == 16


def test_another_loss_settles_its_own_negatives(trained, graph, tmp_path):
    kg_dist.train(graph.folder, out=tmp_path, options=STILL | {"train.init_from": trained, "train.loss": "bce"})
    assert RunFolder(trained.folder).config().train.popular_negatives > 0
    assert RunFolder(tmp_path).config().train.popular_negatives == 0


def test_another_size_is_refused(trained, graph, tmp_path):
    with pytest.raises(kg_dist.UserError, match=r"model\.dim=16, which this run must keep"):
        kg_dist.train(graph.folder, out=tmp_path, options={"train.init_from": trained, "model.dim": 8})
