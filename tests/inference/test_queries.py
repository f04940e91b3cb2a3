"""Batches of queries, limited candidates, scores, similar entities, display names and new entities."""

import json
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import clustered_triples, entity_labels, labelled, stream_in_small_blocks, write_tsv
from polars.testing import assert_frame_equal

import kg_dist
from kg_dist.inference.answers import predictions
from kg_dist.ranking.retrievers import embedding

QUERIES = [("thing 0.0", "before", None), (None, "in", "cluster 3"), ("thing 2.1", None, "thing 3.0")]
QUERIES += [("thing 5.0", "in", None), ("thing 0.0", "before", None)]
PARTS = ("head", "relation", "tail")


@pytest.fixture(scope="module")
def model(trained):
    return kg_dist.load(trained)


def one_by_one(model, queries, **arguments):
    tables = (model.predict(**dict(zip(PARTS, query, strict=True)), **arguments) for query in queries)
    return pl.concat(table.with_columns(query=pl.lit(place, pl.Int64)) for place, table in enumerate(tables))


@pytest.mark.parametrize("include_known", [False, True])
@pytest.mark.parametrize("scorer", ["distmult", "transparse"])
def test_a_batch_from_a_moved_model_too_large_to_keep_equals_single_queries(
    graph, tmp_path, monkeypatch, scorer, include_known
):
    with monkeypatch.context() as patch:
        stream_in_small_blocks(patch.setattr)
        patch.setattr(embedding, "SCORES_AT_ONCE", 20)
        patch.setattr(predictions, "QUERIES_AT_ONCE", 4)
        patch.setattr(predictions, "_QUERIES_WORTH_COMPILING", 2)
        run = kg_dist.train(
            graph.folder, out=tmp_path / "run", options={"model.scorer": scorer, "model.dim": 16, "train.epochs": 3}
        )
        large = kg_dist.load(moved := shutil.move(run.folder / "model", tmp_path / "moved"))
        found = (
            large.predict_many(QUERIES, include_known=include_known),
            large.similar("cluster 1"),
            large.explain("cluster 1"),
        )
    small = kg_dist.load(moved)
    expected = (
        one_by_one(small, QUERIES, include_known=include_known),
        small.similar("cluster 1"),
        small.explain("cluster 1"),
    )
    for pair in zip(found, expected, strict=True):
        assert_frame_equal(*pair, abs_tol=1e-4)


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("q.csv", "head,relation,tail\nthing 0.0,before,\n,in,cluster 3\nthing 2.1,,thing 3.0\n", 3),
        ("q.tsv", "thing 0.0\tbefore\t\n\tin\tcluster 3\nthing 2.1\t?\tthing 3.0\n", 3),
        ("q.csv", "\ufeffSubject;Predicate;Object\r\nthing 0.0;before;?\r\n?;in;cluster 3\r\n;;\r\n", 2),
        ("q.csv", "relation,head\nbefore,thing 0.0\n", 1),
        ("q.csv", "thing 0.0,before\n", 1),
        (
            "q.jsonl",
            '{"head": "thing 0.0", "relation": "before"}\n{"head": null, "relation": "in", "tail": "cluster 3"}',
            2,
        ),
    ],
)
def test_queries_as_people_save_them_reach_parquet(cli, trained, model, tmp_path, name, text, count):
    (tmp_path / name).write_text(text, encoding="utf-8")
    outcome = cli("predict", trained.folder, "--queries", tmp_path / name, "-k", 2, "--out", tmp_path / "a.parquet")
    assert (outcome.status, outcome.out, "Warning" in outcome.err) == (0, "", False)
    assert_frame_equal(pl.read_parquet(tmp_path / "a.parquet"), one_by_one(model, QUERIES[:count], k=2), abs_tol=1e-4)


def test_a_frame_may_lack_the_missing_column_or_leave_it_empty(model):
    expected = one_by_one(model, QUERIES[1:2])
    assert_frame_equal(model.predict_many(pl.DataFrame({"tail": ["cluster 3"], "relation": ["in"]})), expected)
    assert_frame_equal(
        model.predict_many(pd.DataFrame({"head": [np.nan], "relation": "in", "tail": "cluster 3"})), expected
    )


def test_an_unknown_label_costs_only_its_own_query_and_a_malformed_one_is_refused(model, caplog):
    assert set(model.predict_many([("stranger", "in", None), QUERIES[0]])["query"]) == {1}
    assert "stranger" in caplog.text
    with pytest.raises(kg_dist.UserError, match="Query 2 is"):
        model.predict_many([QUERIES[0], ("thing 0.0", "in", "cluster 0")])


def test_candidates_are_limited_to_a_type_or_a_list(cli, trained, model, tmp_path):
    question, listed = {"head": "thing 0.0", "relation": "before"}, ["cluster 2", "thing 7.1", "thing 4.4"]
    everything = model.predict(**question, k=1000)["tail"].to_list()
    assert (
        model.predict(**question, k=3, candidate_type="cluster")["tail"].to_list()
        == [label for label in everything if label.startswith("cluster")][:3]
    )
    (tmp_path / "list.txt").write_text("\ufeff" + "\r\n".join(listed), encoding="utf-8")
    command = ["predict", trained.folder, "--head", "thing 0.0", "--relation", "before", "--format", "json"]
    found = json.loads(cli(*command, "--candidates", tmp_path / "list.txt", "--type", "thing").out)
    assert [(row["tail"], row["rank"]) for row in found] == list(
        zip(sorted(listed[1:], key=everything.index), (1, 2), strict=True)
    )
    assert "nearest are 'cluster'" in cli(*command, "--type", "clusters").err


def test_scores_keep_their_rows_and_agree_with_predictions(model, caplog):
    best = model.predict(head="thing 0.0", tail="thing 1.0", include_known=True)
    scored = model.score([("stranger", "in", "cluster 1"), *best.select(PARTS).rows()])
    assert scored.columns == [*PARTS, "score", "calibrated_score", "above_threshold", "embedding_score", "known"]
    assert scored.row(0) == ("stranger", "in", "cluster 1", *[None] * 5)
    assert scored["score"][1:].to_list() == pytest.approx(best["score"].to_list(), rel=1e-5)


def test_an_embeddings_thresholds_give_the_reported_accuracy_and_no_validation_gives_nulls(tmp_path, graph):
    rows = {split: [(*triple, 1) for triple in labelled(graph, split)] for split in ("valid", "test")}
    for split, true in rows.items():
        rows[split] = true + [(tail, relation, head, -1) for head, relation, tail, _ in true]
    rows["valid"] = [row for row in rows["valid"] if row[1] != "in"]
    files = {
        split: write_tsv(tmp_path / f"{split}.tsv", these)
        for split, these in (rows | {"train": labelled(graph, "train")}).items()
    }
    options = {"model.scorer": "complex", "model.dim": 8, "train.epochs": 1, "rules.enabled": False}
    run = kg_dist.run(files, out=tmp_path / "run", options=options)
    scored = kg_dist.load(run).score(files["test"]).with_columns(true=np.array([row[3] == 1 for row in rows["test"]]))
    judged = kg_dist.evaluate(run, options={"eval.relations": ["before", "well before"]})["classification"]
    assert scored["calibrated_score"].null_count() == 0
    scored = scored.filter(pl.col("relation") != "in")
    assert (scored["above_threshold"] == scored["true"]).mean() == pytest.approx(judged["accuracy"])
    assert scored.filter(relation="before").sort("score")["calibrated_score"].is_sorted()

    options = {"split.valid": 0, "split.fitting": 0, "train.epochs": 1}
    unfitted = kg_dist.load(kg_dist.run(files["train"], out=tmp_path / "whole", options=options)).score(files["test"])
    assert unfitted.null_count().row(0)[3:6] == (0, len(unfitted), len(unfitted))


def test_similar_entities_have_the_highest_cosines(model, graph):
    labels = entity_labels(graph)
    units = (vectors := model.vectors(labels)) / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = units @ units[0]
    found = model.similar(labels[0], 5)
    assert found.columns == ["entity", "similarity"]
    assert found["entity"].to_list() == [labels[place] for place in np.argsort(-cosines)[1:6]]
    assert found["similarity"].to_list() == pytest.approx(np.sort(cosines)[::-1][1:6], abs=1e-5)


def test_display_names_show_everywhere_and_find_their_entity(dump, tmp_path):
    names = [
        ("id", "name"),
        ("cluster 0", "Aardvarks"),
        ("thing 0.0", "Ada"),
        ("thing 0.1", "Twin"),
        ("thing 0.2", "Twin"),
    ]
    options = {"input.entities": write_tsv(tmp_path / "names.tsv", names), "train.epochs": 1, "split.test": 0}
    model = kg_dist.load(kg_dist.run(dump, out=tmp_path / "run", options=options))
    row = model.predict(head="Ada", relation="in", k=100, include_known=True).filter("known").row(0, named=True)
    assert (row["head"], row["head_name"], row["tail_name"]) == ("thing 0.0", "Ada", "Aardvarks")
    assert model.score([("thing 0.0", "in", "cluster 1")]).row(0)[-2:] == ("Ada", None)
    assert "Ada" in model.similar("Aardvarks", 100)["name"]
    assert "Ada" in model.explain("Aardvarks")["neighbour_name"]
    assert "Ada" in model.explain(head="Ada", relation="in", tail="Aardvarks")["entity_name"]
    with pytest.raises(kg_dist.UserError, match="2 labels have the name 'Twin'"):
        model.similar("Twin")
    with pytest.raises(kg_dist.UserError, match=r"nearest are 'cluster 0' \(Aardvarks\)"):
        model.similar("aardvark")


def test_an_unseen_entity_gets_a_vector_from_its_links(cli, trained, model, graph, tmp_path):
    links = [triple for triple in clustered_triples() if "thing 4.0" in triple and triple[1] != "in"]
    links = [tuple("unseen" if part == "thing 4.0" else part for part in triple) for triple in links]
    grown, labels = model.with_links(links), entity_labels(graph)
    assert grown.similar("unseen", 1)["entity"].item().startswith("thing 4.")
    assert (grown.vectors(labels) == model.vectors(labels)).all()
    assert (
        grown.predict(relation="before", tail="thing 5.1", include_known=True, k=100)
        .filter(head="unseen")["known"]
        .item()
    )
    assert grown.explain("unseen")["neighbour"].n_unique() == 16
    command = ["predict", trained.folder, "--head", "unseen", "--relation", "in", "--type", "cluster", "-k", 1]
    printed = cli(*command, "--links", write_tsv(tmp_path / "links.tsv", links), "--format", "json").out
    assert json.loads(printed) == grown.predict(head="unseen", relation="in", candidate_type="cluster", k=1).to_dicts()
    with pytest.raises(kg_dist.UserError, match="'a' has no link to one that the model was trained on"):
        model.with_links([("a", "in", "b")])
