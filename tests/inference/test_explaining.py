"""Explanations and exports must be what the model really computes."""

import json

import numpy as np
import polars as pl
import pytest
from formulas import FORMULAS, routed_by_loops
from helpers import entity_labels, labelled

import kg_dist
from kg_dist.config.parsing import choices
from kg_dist.inference.loaded import LoadedModel

TRIPLE = {"head": "thing 3.1", "relation": "before", "tail": "thing 4.2"}
NO_RULES = {"rules.enabled": False}


@pytest.fixture(scope="module")
def run_of(graph, tmp_path_factory):
    runs = {}

    def call(scorer, **more):
        options = {"model.scorer": scorer, "model.dim": 8, "train.epochs": 3, "router.components": 2}
        options |= {"router.neighbours": 5, "router.neighbour_weight": 0.5} | more
        if (key := str(options)) not in runs:
            runs[key] = kg_dist.train(graph.folder, out=tmp_path_factory.mktemp(scorer), options=options)
        return runs[key]

    return call


def rows_of(run, labels):
    """[labels, parts, K, size], as the router was given them."""
    loaded = LoadedModel(run.folder)
    return loaded.rows.gather(loaded.entities.known_ids(labels)).numpy().reshape(len(labels), -1, 2, 4)


@pytest.mark.parametrize("scorer", ["distmult", "quate"])
def test_the_weights_rebuild_the_vector_from_true_links(run_of, graph, scorer, caplog):
    model, train = kg_dist.load(run := run_of(scorer)), labelled(graph, "train")
    with caplog.at_level("INFO", "kg_dist"):
        weights = model.explain("thing 3.1")
    assert weights.columns[:5] == ["neighbour", "relation", "direction", "component", "weight"]
    for neighbour, relation, direction in weights.select("neighbour", "relation", "direction").rows():
        assert ("thing 3.1", relation, neighbour)[:: {"outgoing": 1, "incoming": -1}[direction]] in train
    linked = {end for head, _, tail in labelled(graph) if "thing 3.1" in (head, tail) for end in (head, tail)}
    assert f"sampled 5 of this entity's {len(linked) - 1} neighbours" in caplog.text

    rows = rows_of(run, ["thing 3.1", *weights["neighbour"].unique(maintain_order=True)])
    units = rows / np.linalg.norm(rows, axis=-1, keepdims=True)
    mixed = units[0] + 0.5 * (weights["weight"].to_numpy().reshape(5, -1, 2, 1) * units[1:]).sum(axis=0)
    rebuilt = mixed / np.linalg.norm(mixed, axis=-1, keepdims=True)
    assert rebuilt.ravel() == pytest.approx(model.vectors("thing 3.1")[0], abs=1e-5)


def test_only_nearly_uniform_weights_are_called_so(run_of, caplog):
    kg_dist.load(run_of("distmult", **{"router.sharpness": 20})).explain("thing 3.1")
    assert "nearly uniform" not in caplog.text
    kg_dist.load(run_of("distmult")).explain("thing 3.1")
    assert "nearly uniform" in caplog.text


def test_a_neighbour_is_printed_under_its_strongest_component(cli, run_of):
    weights = kg_dist.load(run := run_of("distmult")).explain("thing 3.1")
    sections = {text[0]: text for text in cli("explain", run.folder, "thing 3.1").out.split("Component ")[1:]}
    for neighbour, component, weight in weights.select("neighbour", "component", "weight").rows():
        assert (neighbour in sections.get(str(component), "")) == (weight > 0.5)


@pytest.mark.parametrize("scorer", choices("model.scorer"))
def test_the_components_add_up_to_the_score(cli, run_of, scorer):
    model = kg_dist.load(run := run_of(scorer))
    explanation, score = model.explain(**TRIPLE), model.score([tuple(TRIPLE.values())])["score"].item()
    components = explanation.filter(kind="component")
    assert explanation.filter(kind="score")["value"].item() == pytest.approx(score, abs=1e-5)
    embedding = model.score([tuple(TRIPLE.values())])["embedding_score"].item()
    assert (components["value"].sum(), components["share"].abs().sum()) == pytest.approx((embedding, 1), abs=1e-5)
    assert (
        f"The score is {score:.4f}"[:-1] in cli("explain", run.folder, *(f"--{k}={v}" for k, v in TRIPLE.items())).out
    )


def test_a_neighbours_effect_is_the_change_without_it(run_of, tmp_path):
    model = kg_dist.load(run := run_of("distmult"))
    effects = model.explain(**TRIPLE).filter(kind="neighbour")
    assert len(effects) == 10 and effects["value"].abs().is_sorted(descending=True)
    relation = pl.read_parquet(model.export(tmp_path / "out") / "relations.parquet").filter(label="before")
    factors = 5 * (relation["vector"].to_numpy() + relation["reverse_vector"].to_numpy())[0] / 2
    for entity, neighbour, change in effects.select("entity", "neighbour", "value").rows():
        own, *others = rows_of(run, [entity, *(set(model.explain(entity)["neighbour"]) - {neighbour})])[:, 0]
        gap = routed_by_loops(own, others, 3, 0.5, 1).ravel() - model.vectors(entity)[0]
        (other_end,) = model.vectors({TRIPLE["head"], TRIPLE["tail"]} - {entity})
        assert change == pytest.approx((gap * factors * other_end).sum(), abs=1e-5)


def test_plain_transparse_explains_its_matrices_but_no_entity(run_of, graph):
    model = kg_dist.load(run_of("transparse", **{"model.encoder": "plain"}))
    stored = pl.DataFrame(graph.relations).filter(label="before").row(0, named=True)
    assert model.explain(**TRIPLE).filter(kind="matrix").select("side", "value", "pattern", "non_zeros").rows() == [
        (side, stored[f"theta_{side}"], "unstructured", int((1 - stored[f"theta_{side}"]) * 64))
        for side in ("head", "tail")
    ]
    with pytest.raises(kg_dist.UserError, match="uses no neighbours"):
        model.explain("thing 3.1")


@pytest.mark.parametrize(
    ("scorer", "more"), [*((scorer, {}) for scorer in choices("model.scorer")), ("complex", {"model.query_bias": True})]
)
def test_an_export_reproduces_the_embedding_s_scores(run_of, graph, tmp_path, scorer, more):
    model, triples = kg_dist.load(run_of(scorer, **more)), labelled(graph, "test")
    about = json.loads((model.export(tmp_path / "out") / "export.json").read_text())
    entities = dict(pl.read_parquet(tmp_path / "out/entities/*.parquet").select("label", "vector").rows())
    relations = {row["label"]: row for row in pl.read_parquet(tmp_path / "out/relations.parquet").to_dicts()}

    def score(head, relation, tail):
        h, t, row = np.array(entities[head]), np.array(entities[tail]), relations[relation]
        forth, back = (
            {
                f"{end}_matrix": np.reshape(row[f"{side}_matrix"], (8, 8))
                for end, side in zip(("head", "tail"), sides, strict=True)
                if f"{side}_matrix" in row
            }
            for sides in (("head", "tail"), ("tail", "head"))
        )
        forwards = FORMULAS[about["scorer"]](h, np.array(row["vector"]), t, **forth) + t @ row.get("bias", 0 * t)
        backwards = FORMULAS[about["scorer"]](t, np.array(row["reverse_vector"]), h, **back) + h @ row.get(
            "reverse_bias", 0 * h
        )
        return about["scale"] * (forwards + backwards) / 2

    expected = model.score(triples)["embedding_score"].to_list()
    assert [score(*triple) for triple in triples] == pytest.approx(expected, abs=1e-4)


def test_numpy_and_the_projector_get_the_same_vectors_and_nothing_is_replaced(cli, run_of, graph, tmp_path):
    run, labels = run_of("simple"), entity_labels(graph)
    for form in ("numpy", "projector"):
        assert cli("export", run.folder, "--out", tmp_path / form, "--format", form).status == 0
    vectors = kg_dist.load(run).vectors(labels)
    assert (np.load(tmp_path / "numpy/entities.npy") == vectors).all()
    assert json.loads((tmp_path / "numpy/entities.json").read_text()) == labels
    assert np.load(tmp_path / "numpy/relations.npz")["label"].tolist() == graph.relations["label"].to_pylist()
    assert (np.loadtxt(tmp_path / "projector/vectors.tsv", dtype=np.float32) == vectors).all()
    metadata = pl.read_csv(tmp_path / "projector/metadata.tsv", separator="\t")
    assert metadata.select("label", "type").rows() == [(label, label.split()[0]) for label in labels]
    assert "not empty" in cli("export", run.folder, "--out", tmp_path / "numpy").err
