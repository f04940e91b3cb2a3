"""Numbers about the entities are stored with the graph, and reach an encoder."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch
from helpers import entity_labels, registered

import kg_dist
from kg_dist.extend import Encoder
from kg_dist.store.graph import PreparedGraph


class FromFeatures(Encoder):
    name = "featured"

    def __init__(self, context):
        super().__init__(context)
        self.layer = torch.nn.Linear(self.feature_count, self.width, bias=False)

    def forward(self, rows, block):
        return self.layer(block.features[block.seed_nodes]) + 0 * rows[block.seed_nodes]


def table(file, labels, vectors):
    pl.DataFrame({"label": labels, "vector": vectors}).write_parquet(file)
    return file


def test_an_encoder_gets_each_entitys_own_features_in_training_and_after(dump, graph, tmp_path):
    *labels, lacking = entity_labels(graph)
    vectors = np.random.default_rng(0).normal(size=(len(labels) + 1, 5))
    file = table(tmp_path / "features.parquet", ["stranger", *(f" {label}" for label in labels)], vectors.tolist())
    options = {"input.features": file, "model.encoder": "featured", "model.dim": 8, "rules.enabled": False}
    with registered(FromFeatures):
        run = kg_dist.run(dump, out=tmp_path / "run", options=options | {"train.epochs": 3, "prepare.partitions": 2})
        model = kg_dist.load(shutil.copytree(run.folder / "model", tmp_path / "moved"))
        model = model.with_links([("new", "in", "cluster 1")])
        weights = model._loaded.link_model.encoder.layer.weight.numpy()
        assert model.vectors(labels) == pytest.approx(vectors[1:] @ weights.T, abs=1e-5)
        assert not model.vectors([lacking, "new"]).any()
        table(file, labels, (2 * vectors[1:]).tolist())
        with pytest.raises(kg_dist.UserError, match="other data"):
            kg_dist.run(dump, out=run.folder)
    assert PreparedGraph(run.folder / "prepared").features().shape == (graph.entity_count, 5)


@pytest.mark.parametrize(
    ("labels", "vectors", "message"),
    [
        (["cluster 1", "cluster 2"], [[1.0], [1.0, 2.0]], "several lengths"),
        (["cluster 1", "cluster\u00a01"], [[1.0], [2.0]], "several rows"),
        (["cluster 1"], [[float("nan")]], "not finite"),
        (["nobody"], [[1.0]], "none of the graph's labels"),
        (["cluster 1"], ["1.0"], "not a table of vectors"),
    ],
)
def test_a_bad_table_is_refused_and_leaves_no_graph(dump, tmp_path, labels, vectors, message):
    options = {"input.features": table(tmp_path / "features.parquet", labels, vectors)}
    with pytest.raises(kg_dist.UserError, match=message):
        kg_dist.prepare(dump, out=tmp_path / "graph", options=options)
    assert not (tmp_path / "graph").exists()
