"""Display names and types."""

import polars as pl
import pytest
from helpers import CHECKOUT, write_tsv

import kg_dist
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import StoredModel

ROWS = [("Drug::007", "treats", "NA"), ("Drug::8", "treats", "::1")]


def described(folder):
    return {label: (name, kind) for _, label, name, kind in pl.read_parquet(folder / "entities").rows()}


def test_a_prefix_is_a_type_unless_that_is_turned_off(prepare):
    types = {label: kind for label, (_, kind) in described(prepare(ROWS).folder).items()}
    assert types == {"Drug::007": "Drug", "Drug::8": "Drug", "NA": None, "::1": None}
    assert set(described(prepare(ROWS, {"input.type_separator": ""}).folder).values()) == {(None, None)}


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.tsv", "Drug::007\tAspirin, plain\nNA\tnull\tIllness\nother\tx\ty\n", {}),
        ("a.csv", 'Nodes\nkind,id,name\n,Drug::007,"Aspirin, plain"\nIllness,NA,null\n', {}),
        (
            "a.jsonl",
            '{"id": "Drug::007", "name": "Aspirin, plain"}\n{"id": "NA", "name": "null", "type": "Illness"}',
            {},
        ),
        ("a.tsv", "Aspirin, plain\t\tDrug::007\nnull\tIllness\tNA\n", {"input.entity_columns": [2, 0, 1]}),
        ("a.tsv", "Aspirin, plain\tDrug::007\nnull\tNA\tIllness\n", {}),
    ],
)
def test_a_table_gives_names_and_types(prepare, tmp_path, name, content, options):
    (tmp_path / name).write_text(content)
    assert described(prepare(ROWS, {"input.entities": tmp_path / name} | options).folder) == {
        "Drug::007": ("Aspirin, plain", "Drug"),
        "Drug::8": (None, "Drug"),
        "NA": ("null", "Illness"),
        "::1": (None, None),
    }


def test_a_table_beside_the_triples_is_not_read_as_triples_and_stays_with_the_model(tmp_path):
    write_tsv(tmp_path / "data" / "edges.tsv", ROWS)
    table = write_tsv(
        tmp_path / "data" / "nodes.tsv", [("id", "name", "category"), ("NA", "Flu", "Illness"), ("x", "Cold", "")]
    )
    with pytest.raises(kg_dist.UserError, match=r"nodes\.tsv looks like a table of entities"):
        kg_dist.prepare(table.parent, out=tmp_path / "graph")
    run = kg_dist.run(table.parent, out=tmp_path / "run", options={"input.entities": table, "train.epochs": 1})
    entities = described(run.folder / "model" / "graph")
    assert (len(entities), entities["NA"]) == (4, ("Flu", "Illness"))
    assert StoredModel(run.folder).graph.unlinked_entities.select(["label", "name", "type"]).to_pylist() == [
        {"label": "x", "name": "Cold", "type": None}
    ]


@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet", "frame", "lazy frame"])
def test_one_column_may_be_both_label_and_name(tmp_path, form):
    table = frame = pl.DataFrame({"year": ["1918"], "title": ["NA"], "type": ["Illness"]})
    if "frame" not in form:
        getattr(frame, f"write_{form}")(table := tmp_path / f"nodes.{form}")
    options = {
        "input.entities": frame.lazy() if "lazy" in form else table,
        "input.entity_columns": "[title,title,type]",
    }
    assert described(kg_dist.prepare(ROWS, out=tmp_path / "graph", options=options))["NA"] == ("NA", "Illness")


def test_listed_entities_without_triples_keep_their_names_and_types(prepare, tmp_path):
    listed = [("NA", "Flu", ""), ("Drug::9", "Statin", ""), ("x", "", "Illness"), ("bare", "", "")]
    graph = prepare(ROWS, {"input.entities": write_tsv(tmp_path / "a.tsv", listed), "prepare.partitions": 3})
    assert sorted(pl.DataFrame(graph.unlinked_entities.select(["label", "name", "type"])).rows()) == [
        ("Drug::9", "Statin", "Drug"),
        ("x", None, "Illness"),
    ]
    assert graph.entity_count == 4
    old = PreparedGraph(CHECKOUT / "tests/stored/format-1/prepared").unlinked_entities
    assert (old.column_names, len(old)) == (["label", "name", "type", "description", "numbers"], 0)


def test_a_table_that_matches_nothing_or_says_two_things_is_reported(prepare, tmp_path):
    with pytest.raises(kg_dist.UserError, match="lists none of the graph's labels"):
        prepare(ROWS, {"input.entities": write_tsv(tmp_path / "a.tsv", [("Flu", "x")])})
    graph = prepare(ROWS, {"input.entities": write_tsv(tmp_path / "a.tsv", [("NA", "Grippe"), ("NA", "Flu")])})
    assert (described(graph.folder)["NA"], graph.manifest["entities"]["ambiguous"]) == (("Flu", None), 1)
