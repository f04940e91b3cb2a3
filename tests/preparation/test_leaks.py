"""No held-out triple is given away by its twin, or by an earlier run; and a graph without validation gets some."""

import json
import random
import shutil

import pytest
from helpers import CHECKOUT, labelled, prepare_splits, tables, write_tsv

import kg_dist
from kg_dist.preparation import blocks, holding_out
from kg_dist.preparation.summary import describe_data
from kg_dist.store.graph import SPLITS, PreparedGraph
from kg_dist.store.lineage import Lineage
from kg_dist.store.model import StoredModel

QUICK = {
    "model.encoder": "plain",
    "model.dim": 4,
    "train.epochs": 1,
    "rules.enabled": False,
    "cluster.kernels": "eager",
}
WHOLE = {"split.valid": 0, "split.test": 0}


def links(relation, count, seed=0, entities=80):
    """No two are between the same ends."""
    draw = random.Random(f"{relation} {seed}")
    ends = draw.sample([(a, b) for a in range(entities) for b in range(a)], count)
    return [(f"e{a}", relation, f"e{b}")[:: draw.choice((1, -1))] for a, b in ends]


def restated(rows, relation, step=-1):
    return [(head, relation, tail)[::step] for head, _, tail in rows]


def splits(graph):
    return [set(labelled(graph, split)) for split in SPLITS]


def twins(graph):
    labels = graph.relations["label"].to_pylist()
    return {
        (labels[t["relation"]], labels[t["other"]], t["is_reversed"]): t["overlap"] for t in graph.manifest["twins"]
    }


WEDS, OWNS, LIKES, PLAIN = links("weds", 200), links("owns", 200), links("likes", 200), links("plain", 400)
TWINS = (
    WEDS
    + restated(WEDS[:180], "weds")
    + OWNS
    + restated(OWNS[:160], "owned by")
    + LIKES
    + restated(LIKES, "fancies", 1)
)
GIVEN_AWAY_BY = {
    "weds": ("weds", -1),
    "owns": ("owned by", -1),
    "owned by": ("owns", -1),
    "likes": ("fancies", 1),
    "fancies": ("likes", 1),
}
FIRST = links("r", 700) + links("s", 300)
GROWN = FIRST + [(f"new {n}", "q", f"e{(7 * n + k) % 80}") for n in range(20) for k in range(10)]


def test_twins_are_found_and_reported(prepare):
    graph = prepare(TWINS + PLAIN)
    assert twins(graph) == {
        ("weds", "weds", True): pytest.approx(360 / 380),
        ("owns", "owned by", True): 0.8,
        ("owned by", "owns", True): 1,
        ("likes", "fancies", False): 1,
        ("fancies", "likes", False): 1,
    }
    assert "'fancies' repeats 'likes'; 'owned by' is the inverse of 'owns'; 'weds' is symmetric." in " ".join(
        describe_data(graph)
    )


@pytest.mark.parametrize(
    "rows",
    [
        OWNS + restated(OWNS[:139], "owned by"),
        WEDS + restated(WEDS[:100], "weds"),
        OWNS[:3] + restated(OWNS[:3], "owned by"),
        [(f"e{n}", relation, f"e{n}") for n in range(20) for relation in "rs"],
    ],
    ids=["a part of the other", "partly mutual", "too few", "self-loops"],
)
def test_less_overlap_makes_no_twins(prepare, rows):
    assert twins(prepare(rows)) == {}


@pytest.mark.parametrize(
    "options",
    [{}, {"split.relations": ["owns", "weds"]}, {"split.relations": ["owns", "weds"], "split.by": "head"}, WHOLE],
)
def test_no_held_out_triple_has_its_twin_in_train(prepare, monkeypatch, options):
    graph = prepare(TWINS + PLAIN, options)
    train, valid, test = splits(graph)
    given_away = [
        row for row in valid | test if row[1] != "plain" and restated([row], *GIVEN_AWAY_BY[row[1]])[0] in train
    ]
    assert given_away == [] and {"weds", "owns", "owned by"} <= {row[1] for row in valid | test}
    assert labelled(graph) == sorted(TWINS + PLAIN)
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 300)
    bucketed = prepare(TWINS + PLAIN, options)
    assert (tables(bucketed), bucketed.manifest) == (tables(graph), graph.manifest)


@pytest.mark.parametrize("options", [{}, {"split.by": "tail", "split.relations": ["weds", "owns"]}])
def test_twins_leave_every_entity_in_train(prepare, options):
    sparse = links("weds", 60) + links("owns", 40)
    rows = sparse + restated(sparse[:60], "weds") + restated(sparse[60:], "owned by") + links("plain", 30)
    train, valid, test = splits(prepare(rows, options | {"split.valid": 0.4, "split.test": 0.4}))
    assert valid | test and {label for row in train for label in row} == {label for row in rows for label in row}


def test_a_given_split_and_a_split_by_time_have_no_twins(prepare, tmp_path):
    given = {"train": TWINS[50:], "valid": TWINS[:20], "test": TWINS[20:50]}
    graph = prepare_splits(tmp_path, **given)
    assert (splits(graph), twins(graph)) == (list(map(set, given.values())), {})
    graph = prepare([(*row, day) for day, row in enumerate(TWINS)], {"input.time": 3, "split.by": "time"})
    assert (splits(graph)[2], twins(graph)) == (set(TWINS[-57:]), {})


def test_only_prepare_seed_changes_the_split(prepare):
    first, reseeded, other = (splits(prepare(FIRST, options)) for options in ({}, {"seed": 1}, {"prepare.seed": 1}))
    assert first == reseeded and len(first[2] & other[2]) < 15


def test_a_split_hardly_moves_when_the_graph_grows(prepare):
    (train, _, _), (_, _, test) = splits(prepare(FIRST)), splits(prepare(GROWN))
    assert len(test & train) < len(test) / 5


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return kg_dist.run(write_tsv(folder / "first.tsv", FIRST), out=folder / "run", options=QUICK).folder


@pytest.mark.parametrize("options", [{}, {"prepare.seed": 5}, {"split.test": 0.1}, {"split.test": 0.01}])
def test_a_warm_start_on_a_grown_file_keeps_every_triple_in_its_split(first, prepare, monkeypatch, options):
    options = options | {"train.init_from": first}
    before, after = splits(StoredModel(first).graph), splits(graph := prepare(GROWN, options))
    assert all(earlier <= later for earlier, later in zip(before, after, strict=True))
    assert (len(after[1]), len(after[2])) == (60, max(50, 1200 * options.get("split.test", 0.05)))
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 300)
    assert tables(prepare(GROWN, options)) == tables(graph)


def test_neither_the_twin_nor_another_spelling_of_an_earlier_triple_is_held_out(first, prepare):
    trained = splits(StoredModel(first).graph)[0]
    rows = [(head.replace("e", "e\u200b"), relation, tail) for head, relation, tail in FIRST]
    rows = [(head, relation, tail.replace("e", "e\u200b")) for head, relation, tail in rows]
    graph = prepare(rows + restated(rows[:700], "inverse of r"), {"train.init_from": first, "prepare.seed": 5})
    held_out = [tuple(label.replace("\u200b", "") for label in row) for row in labelled(graph, "valid", "test")]
    inverses = restated([row for row in held_out if row[1] == "inverse of r"], "r")
    assert inverses and trained.isdisjoint(held_out + inverses)


@pytest.mark.parametrize(
    "options", [{"split.by": "head", "split.relations": ["q", "s"]}, {"split.by": "time", "input.time": 3}]
)
def test_no_other_kind_of_split_holds_out_an_earlier_triple(first, prepare, options):
    rows = [(*row, day * 37 % 100) for day, row in enumerate(GROWN + [(f"new {n}", "r", "e0") for n in range(20)])]
    _, valid, test = splits(prepare(rows, options | {"train.init_from": first}))
    assert test and splits(StoredModel(first).graph)[0].isdisjoint(valid | test)


def test_a_graph_that_was_split_without_the_earlier_run_is_not_reused(first, tmp_path):
    file, folder = write_tsv(tmp_path / "grown.tsv", GROWN), tmp_path / "run" / "prepared"
    options = QUICK | {"prepare.seed": 5, "train.init_from": first}
    with pytest.raises(kg_dist.UserError, match="which the graph lacks"):
        kg_dist.run(file, out=folder.parent, options=QUICK | {"prepare.seed": 5, "eval.relations": "absent"})
    with pytest.raises(kg_dist.UserError, match=r"not prepared for this train\.init_from"):
        kg_dist.prepare(file, out=folder, options=options)
    kg_dist.run(file, out=folder.parent, options=options)
    assert splits(StoredModel(first).graph)[0] < splits(PreparedGraph(folder))[0]


def test_a_model_and_its_export_answer_for_an_ancestor_that_is_gone(first, prepare, tmp_path):
    """The run in between lacks a relation that the first was trained on."""
    shutil.copytree(first, tmp_path / "first")
    file = write_tsv(tmp_path / "second.tsv", [row for row in GROWN if row[1] != "s"])
    second = kg_dist.run(file, out=tmp_path / "second", options=QUICK | {"train.init_from": tmp_path / "first"})
    shutil.rmtree(tmp_path / "first")
    trained = splits(StoredModel(first).graph)[0] | splits(StoredModel(second.folder).graph)[0]
    for origin in (second.folder, kg_dist.load(second).export(tmp_path / "export")):
        _, valid, test = splits(prepare(GROWN, {"train.init_from": origin, "prepare.seed": 5}))
        assert len(test) > 50 and trained.isdisjoint(valid | test)


def test_after_a_final_model_half_of_the_new_triples_are_still_trained_on(first, prepare, tmp_path, caplog):
    options = QUICK | WHOLE | {"train.init_from": first}
    final = kg_dist.run(write_tsv(tmp_path / "all.tsv", FIRST), out=tmp_path / "final", options=options).folder
    assert [len(rows) for rows in splits(StoredModel(final).graph)] == [1000, 0, 0]
    added = sorted(set(links("r", 200, seed=1)) - set(FIRST))[:80]
    train, valid, test = splits(prepare(FIRST + added, {"train.init_from": final}))
    assert set(FIRST) < train and (len(valid), len(test)) == (20, 20)
    assert "Only 40 of the 108" in caplog.text


def test_a_model_without_a_lineage_is_followed_back_to_its_ancestor(first, tmp_path):
    """Release 1 wrote no checksums, so its manifest can be made to name one."""
    model = shutil.copytree(CHECKOUT / "tests/stored/format-1/model", tmp_path / "model")
    manifest, own = json.loads((model / "manifest.json").read_text()), StoredModel(model).graph.triple_count("train")
    for ancestor, more in ((first, 900), (tmp_path / "gone", 0), (model, 0)):
        manifest["options"]["train.init_from"] = str(ancestor)
        (model / "manifest.json").write_text(json.dumps(manifest))
        assert len(Lineage.of_origin(str(model))) == own + more


def test_a_folder_without_validation_triples_gets_some_from_train(tmp_path):
    repeated, reverse = FIRST[:100], restated(FIRST[100:400], "r")
    graph = prepare_splits(tmp_path, train=FIRST, test=repeated + reverse)
    train, valid, test = splits(graph)
    assert (train | valid, len(valid), test) == (set(FIRST), 50, set(repeated + reverse))
    assert valid.isdisjoint(test) and graph.manifest["valid_is_from_train"]
    assert graph.manifest["held_out"]["test"]["reverse_in_train"] == 300
    assert "50 were set aside from train" in " ".join(describe_data(graph))
    assert PreparedGraph(kg_dist.prepare(tmp_path / "splits", out=graph.folder)).manifest == graph.manifest


@pytest.mark.parametrize(
    ("rows", "options", "sizes"),
    [
        (FIRST, {}, [900, 50, 50]),
        (FIRST, WHOLE, [950, 50, 0]),
        (FIRST, {"split.valid": 0, "split.test": 0.2}, [760, 40, 200]),
        (FIRST, WHOLE | {"split.fitting": 0}, [1000, 0, 0]),
        (FIRST[:300], WHOLE, [300, 0, 0]),
        (FIRST[:300], WHOLE | {"split.fitting": 0.02}, [294, 6, 0]),
        (FIRST + links("t", 1000), WHOLE, [1940, 60, 0]),
        (
            [("hub", "to", f"spoke {n}") for n in range(990)] + [("spoke 0", "to", f"spoke {n}") for n in range(10)],
            WHOLE,
            [1000, 0, 0],
        ),
    ],
)
def test_the_share_for_fitting(prepare, monkeypatch, rows, options, sizes):
    monkeypatch.setattr(holding_out, "_MOST_FOR_FITTING", 60)
    graph = prepare(rows, options)
    assert list(map(graph.triple_count, SPLITS)) == sizes
    assert graph.manifest["valid_is_from_train"] == bool(options and sizes[1])


def test_a_split_by_time_fits_on_the_latest_of_train(prepare):
    rows = [(*row, day) for day, row in enumerate(FIRST)]
    graph = prepare(rows, {"input.time": 3, "split.by": "time", "split.valid": 0, "split.test": 0.2})
    assert splits(graph) == [set(FIRST[:760]), set(FIRST[760:800]), set(FIRST[800:])]
    assert graph.manifest["valid_is_from_train"]


def test_a_warm_start_that_adds_rules_fits_them_on_the_earlier_validation_triples(first, prepare):
    graph = prepare(FIRST, WHOLE | {"train.init_from": first, "rules.enabled": True})
    assert splits(graph)[1] == splits(StoredModel(first).graph)[1] and graph.manifest["valid_is_from_train"]
