"""Scorers and encoders written outside the package: the example's, and some odd ones."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from helpers import assert_same_model, entity_labels, labelled, parameters, registered, write_tsv
from kg_dist_example import RelationalEncoder, TuckER
from pair_suite import PairSuite

import kg_dist
from kg_dist.config.registry import SCORERS
from kg_dist.extend import Encoder, ProductScorer, Scorer, register
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.files import write_manifest

OWN = {"model.encoder": "relational", "model.scorer": "tucker", "model.dim": 8, "train.epochs": 4}
TRIPLE = {"head": "thing 3.1", "relation": "before", "tail": "thing 4.2"}


class Projected(Encoder):
    """It has weights that start at random, and needs no neighbours."""

    name = "projected"
    uses_neighbours = False

    def __init__(self, context):
        super().__init__(context)
        self.layer = torch.nn.Linear(self.width, self.width)

    def forward(self, rows, block):
        return self.layer(rows[block.seed_nodes])


class Squashed(ProductScorer):
    """It is not linear in the anchor."""

    name = "squashed"

    def combine(self, anchors, relations):
        return (3 * anchors + relations).tanh()


class Awkward(Encoder):
    """It has a submodule per relation, a weight per slot, a tied layer, and a parameter that is not contiguous."""

    name = "awkward"
    per_relation = ("gates",)

    def __init__(self, context):
        super().__init__(context)
        self.gates = torch.nn.Embedding(2 * self.relation_count, self.width)
        self.slots = torch.nn.Parameter(torch.randn(self.width, context.config.router.neighbours).T)
        self.first = self.second = torch.nn.Linear(self.width, self.width)

    def forward(self, rows, block):
        messages = rows[block.neighbours] * self.gates(block.relation_ids.clamp(min=0)) * self.slots
        return self.second(self.first(rows[block.seed_nodes])) + (messages * (block.neighbours >= 0)[..., None]).amax(1)


class Chordal(Scorer):
    """A distance without inverses, whose scores come transposed."""

    name = "chordal"
    is_distance = True

    def combine(self, anchors, relations):
        return anchors * relations.cos()

    def terms(self, queries, candidates):
        return (queries - candidates).square()

    def compare_all(self, queries, candidates):
        return super().compare_all(candidates, queries).T


@pytest.fixture(scope="module", autouse=True)
def own_models():
    with registered(TuckER, RelationalEncoder, Projected, Squashed, Awkward, Chordal):
        yield


@pytest.fixture(scope="module")
def run(graph, tmp_path_factory):
    return kg_dist.train(graph.folder, out=tmp_path_factory.mktemp("own"), options=OWN | {"train.lr_decay": 0})


class TestRelationalTuckER(PairSuite):
    encoder, scorer, floats, can_invert = "relational", "tucker", 16, False


class TestRouterTuckER(PairSuite):
    encoder, scorer, floats, can_invert = "router", "tucker", 16, False


class TestRelationalTransE(PairSuite):
    encoder, scorer, floats = "relational", "transe", 16


def encoded_by_hand(run, own_row, links):
    """links: each neighbour's label, the relation's, and whether the neighbour is the tail."""
    loaded, weights = LoadedModel(run.folder), parameters(run)[1]["encoder"]["weights"]
    messages = [
        loaded.rows.gather(loaded.entities.id_of(neighbour)) * weights[loaded.relations.id_of(relation) + 3 * (not out)]
        for neighbour, relation, out in links
    ]
    return (own_row + sum(messages) / len(messages)).numpy()


def test_the_encoder_is_trained_and_gets_each_neighbours_relation_and_direction(run, graph):
    weights = parameters(run)[1]["encoder"]["weights"]
    assert (weights != 1).all() and not torch.equal(*weights.chunk(2))
    # A cluster has at most six links, so all of them are sampled.
    links = [(head, relation, False) for head, relation, tail in labelled(graph, "train") if tail == "cluster 3"]
    own = (loaded := LoadedModel(run.folder)).rows.gather(loaded.entities.id_of("cluster 3"))
    assert kg_dist.load(run).vectors("cluster 3")[0] == pytest.approx(encoded_by_hand(run, own, links), abs=1e-6)


def test_an_unseen_entity_is_encoded_with_the_stored_weights(run):
    grown = kg_dist.load(run).with_links([("new", "in", "cluster 3"), ("thing 2.0", "before", "new")])
    own = (loaded := LoadedModel(run.folder)).rows.gather(loaded.entities.known_ids(["cluster 3", "thing 2.0"])).mean(0)
    expected = encoded_by_hand(run, own, [("cluster 3", "in", True), ("thing 2.0", "before", False)])
    assert grown.vectors("new")[0] == pytest.approx(expected, abs=1e-6)


def test_a_resumed_run_ends_as_an_unbroken_one(run, graph, tmp_path):
    kg_dist.train(graph.folder, out=tmp_path, options=OWN | {"train.lr_decay": 0, "train.epochs": 2})
    resumed = kg_dist.train(graph.folder, out=tmp_path, options=OWN | {"train.lr_decay": 0})
    assert resumed.metrics["resumed_from_epoch"] == 2
    assert_same_model(run, resumed)


def test_a_warm_start_matches_weights_by_relation_and_copies_the_core(run, graph, tmp_path):
    grown = write_tsv(tmp_path / "grown.tsv", [*labelled(graph, "train"), ("x", "a first relation", "y")])
    options = {"train.init_from": run, "train.lr": 1e-12, "train.epochs": 1}
    before, after = parameters(run)[1], parameters(kg_dist.run(grown, out=tmp_path / "run", options=options))[1]
    torch.testing.assert_close(after["scorer"]["core"], before["scorer"]["core"])
    torch.testing.assert_close(after["encoder"]["weights"][[1, 2, 3, 5, 6, 7]], before["encoder"]["weights"])


@pytest.mark.report
def test_it_explains_exports_and_reports(run, tmp_path):
    model = kg_dist.load(run)
    score, explanation = model.score([tuple(TRIPLE.values())])["score"].item(), model.explain(**TRIPLE)
    assert set(explanation["kind"]) - {"feature"} == {"score", "neighbour"}
    assert explanation["value"][0] == pytest.approx(score, abs=1e-5)
    with pytest.raises(kg_dist.UserError, match="no routing weights"):
        model.explain("thing 3.1")
    row = (
        pl.read_parquet(model.export(tmp_path / "out") / "relations.parquet").filter(label="before").row(0, named=True)
    )
    h, t = model.vectors([TRIPLE["head"], TRIPLE["tail"]])
    forwards, backwards = (np.reshape(row[name], (8, 8)) for name in ("matrix", "reverse_matrix"))
    by_embedding = model.score([tuple(TRIPLE.values())])["embedding_score"].item()
    assert (h @ forwards @ t + t @ backwards @ h) / 2 == pytest.approx(by_embedding, abs=1e-5)
    assert "relational + tucker" in kg_dist.report(run).read_text()


def test_odd_models_follow_the_seed_and_train_alike_with_and_without_the_fused_softmax(graph, tmp_path):
    options = {"model.encoder": "projected", "model.scorer": "squashed", "model.dim": 8, "model.scale": 3}
    options |= {"train.epochs": 2, "train.optimiser": "sgd", "train.lr": 0.001}
    # Weighing all relations alike by almost 1 takes the loss off the fused path, and changes nothing else.
    unfused = {"eval.relations": graph.relations["label"].to_pylist(), "train.question_weight": 1 + 1e-9}
    runs = []
    for number, more in enumerate(({}, unfused)):
        torch.manual_seed(number)
        runs.append(kg_dist.train(graph.folder, out=tmp_path / str(number), options=options | more))
    torch.testing.assert_close(*map(parameters, runs), rtol=1e-4, atol=1e-5)
    loaded, layer = LoadedModel(runs[0].folder), parameters(runs[0])[1]["encoder"]
    expected = loaded.rows.gather(np.arange(graph.entity_count)) @ layer["layer.weight"].T + layer["layer.bias"]
    assert kg_dist.load(runs[0]).vectors(entity_labels(graph)) == pytest.approx(expected.numpy(), abs=1e-5)


def test_awkward_models_resume_warm_start_explain_and_take_unseen_entities(graph, tmp_path):
    options = {"model.encoder": "awkward", "model.scorer": "chordal", "model.dim": 8, "train.lr_decay": 0}
    options |= {"train.epochs": 2, "cluster.threads": 1}
    whole = kg_dist.train(graph.folder, out=tmp_path / "whole", options=options)
    kg_dist.train(graph.folder, out=tmp_path / "resumed", options=options | {"train.epochs": 1})
    assert_same_model(whole, kg_dist.train(graph.folder, out=tmp_path / "resumed", options=options))
    model = kg_dist.load(whole).with_links([("new", "in", "cluster 3")])
    assert model.explain(head="new", relation="in", tail="cluster 3").filter(entity="new")["value"].item() != 0
    # As many relations as before, under other ids.
    rows = [(h, "zz" if r == "before" else r, t) for h, r, t in labelled(graph, "train")]
    still = {"train.init_from": whole, "train.lr": 1e-12, "train.epochs": 1}
    later = kg_dist.run(write_tsv(tmp_path / "later.tsv", rows), out=tmp_path / "later", options=still)
    before, after = (parameters(run)[1]["encoder"]["gates.weight"] for run in (whole, later))
    torch.testing.assert_close(after[[0, 1, 3, 4]], before[[1, 2, 4, 5]])


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"defaults": {"cluster.workers": 2}}, "Odd.defaults cannot set cluster.workers"),
        ({"is_distance": True}, "Subclass Scorer, not ProductScorer"),
        ({"terms": Chordal.terms}, "Subclass Scorer, not ProductScorer"),
        ({"per_relation": "core"}, "Odd.per_relation names 'c'"),
        ({"exports": lambda self: {"both": self.relations}}, "'both' has the shape .6, 4.. Give it 3 rows"),
    ],
)
def test_a_declaration_that_would_mislead_is_refused(graph, tmp_path, declared, words):
    options = {"model.scorer": "odd", "model.dim": 4, "train.epochs": 1}
    with registered(type("Odd", (TuckER,), {"name": "odd"} | declared)), pytest.raises(kg_dist.UserError, match=words):
        run = kg_dist.train(graph.folder, out=tmp_path / "run", options=options)
        kg_dist.load(run).export(tmp_path / "export")
        kg_dist.train(graph.folder, out=tmp_path / "later", options={"train.init_from": run, "train.epochs": 1})


def test_a_stored_model_names_its_classes_and_a_missing_or_changed_one_gets_a_message(cli, run, graph):
    assert not any(b"kg_dist_example" in file.read_bytes() for file in run.folder.rglob("*") if file.is_file())
    with registered(RelationalEncoder):
        for command in (["similar", run.folder, "cluster 1"], ["train", graph.folder, "--out", run.folder]):
            status, _, err = cli(*command)
            assert (status, "needs the scorer 'tucker', which is not installed" in err) == (2, True), err
    with registered(RelationalEncoder, type("Coreless", (Squashed,), {"name": "tucker"})):
        assert "weights do not fit the scorer 'tucker'" in cli("similar", run.folder, "cluster 1").err


def test_a_name_in_a_stored_model_is_never_imported(run, tmp_path):
    manifest = shutil.copytree(run.folder / "model", tmp_path / "model") / "manifest.json"
    content = json.loads(manifest.read_text().replace('"tucker"', '"kg_dist_example:TuckER"'))
    del content["own_checksum"]
    write_manifest(manifest, content["kind"], content)
    with pytest.raises(kg_dist.UserError, match="not installed"):
        kg_dist.load(manifest.parent)


def test_the_installed_example_is_found_by_its_entry_points(run, installed_example):
    command = [sys.executable, "-m", "kg_dist", "similar", run.folder, "cluster 1", "--format", "json"]
    found = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(installed_example)}, capture_output=True)
    assert json.loads(found.stdout or "null") == kg_dist.load(run).similar("cluster 1").to_dicts(), found.stderr


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (["mine = nowhere:Mine"], "Cannot import the scorer 'mine': No module named 'nowhere'"),
        (["mine = kg_dist_example:TuckER"], "leads to a scorer named 'tucker'"),
        (["mine = kg_dist_example:RelationalEncoder"], "not a subclass of kg_dist.extend.Scorer"),
        (["mine = one:Mine", "mine = two:Mine"], "one:Mine and two:Mine are both the scorer 'mine'"),
    ],
)
def test_a_faulty_entry_point_gets_a_message(tmp_path, monkeypatch, entries, words):
    for number, entry in enumerate(entries):
        write_tsv(tmp_path / f"package{number}-1.dist-info" / "entry_points.txt", [["[kg_dist.scorers]"], [entry]])
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(kg_dist.UserError, match=words):
        SCORERS["mine"]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (torch.nn.Linear, "not a subclass of kg_dist.extend.Scorer"),
        (type("Nameless", (TuckER,), {}), "Nameless needs a one-word name of its own"),
        (type("Taken", (TuckER,), {"name": "distmult"}), "'distmult' is a built-in scorer"),
        (type("Half", (Scorer,), {"name": "half"}), "Define its combine and terms"),
    ],
)
def test_a_faulty_class_is_refused(model, words):
    with pytest.raises(kg_dist.UserError, match=words):
        register(model)


def test_an_encoder_that_returns_the_wrong_rows_is_refused(graph, tmp_path):
    careless = type("Careless", (Encoder,), {"name": "careless", "forward": lambda self, rows, block: rows})
    options = {"model.encoder": "careless", "train.negatives": 2, "train.batch_size": 4}
    with registered(careless), pytest.raises(kg_dist.UserError, match="one vector for each of block"):
        kg_dist.train(graph.folder, out=tmp_path, options=options)
