"""Which columns are taken, what is said about that, and what sources tell about their entities."""

import json
import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import clustered_triples, labelled, tables, triples, write_tsv

import kg_dist
from kg_dist import UserError
from kg_dist.store.graph import PreparedGraph

ROWS = clustered_triples(4, 4)
LABEL, PREFERRED = "<http://www.w3.org/2000/01/rdf-schema#label>", "<http://www.w3.org/2004/02/skos/core#prefLabel>"


def entities(folder):
    return {label: (name, kind) for _, label, name, kind in pl.read_parquet(folder / "entities").iter_rows()}


def test_the_summary_says_what_each_column_became(tmp_path, caplog):
    frame = pd.DataFrame({"when": [2014], "to": ["b"], "from": ["a"], "type": ["r"], "score": [0.5]})
    with caplog.at_level(logging.INFO, "kg_dist"):
        kg_dist.prepare(frame, out=tmp_path, options={"input.weight": "score"})
    assert "head = from, relation = type, tail = to, weight = score. Ignored: when (" in caplog.text
    assert "First triple: ('a', 'r', 'b')" in caplog.text


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("# Directed graph\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n", {}),
        ("1 2\n2 3\n", {}),
        ("weight,target,source\n0.5,2,1\n1,3,2\n", {"weight": "weight"}),
        ("Source,Target,Type\n1,2,Directed\n2,3,Directed\n", {}),
        ("user;item;stars\n1;2;5\n2;3;4\n", {"columns": ["user", "item"]}),
        ("x\t2\t1\ny\t3\t2\n", {"columns": [2, 1]}),
    ],
)
def test_an_edge_list_takes_its_relation_from_the_option(read, caplog, content, options):
    assert triples(read(content, "a.txt", relation="near", **options)) == [("1", "near", "2"), ("2", "near", "3")]
    assert not caplog.text


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([(head, tail, 0.5 + n % 7) for n, (head, _, tail) in enumerate(ROWS)], "input.relation=NAME input.weight=2"),
        ([(relation, head, tail) for head, relation, tail in ROWS], "input.columns=[1,0,2]"),
        ([("source", "target", "Type"), ("a", "b", "Directed")], "input.relation"),
        ([*ROWS, ("Thing 0.0", "in", "x")], "'Thing 0.0' and 'thing 0.0'"),
        ([*ROWS, ("caf\u00e9", "in", "cafe\u0301")], r"'cafe\u0301' and 'caf\xe9'"),
        ([*ROWS, ("a", "well\u00a0before", "b")], "different relations"),
        ([(f"<{head}>", relation, f"<{tail}>") for head, relation, tail in ROWS], "input.unwrap=true"),
        ([("My", "own", "graph"), *ROWS], "input.skip_rows=1"),
    ],
)
def test_a_guess_that_may_be_wrong_gets_a_warning(prepare, caplog, rows, words):
    prepare(rows)
    assert words in caplog.text


def test_rows_that_each_have_their_own_head_and_a_number_are_no_row_ids(read):
    rows = [(f"user {n * 7 % 30}", "likes", f"item {n % 3}") for n in range(30)]
    assert triples(read("".join("\t".join([*row, "0.5\n"]) for row in rows))) == rows


def test_a_header_one_name_short_does_not_shift_rows_that_end_in_a_number(read):
    assert triples(read("head\trelation\ttail\na\tr\tb\t0.5\nb\tr\tc\t1\n")) == [("a", "r", "b"), ("b", "r", "c")]


def test_a_title_of_two_lines_is_skipped_by_the_first_advice(read):
    content = "My graph\nSaved in May\n" + "".join("\t".join(row) + "\n" for row in ROWS)
    with pytest.raises(UserError, match=r"input\.skip_rows=2"):
        read(content)
    assert triples(read(content, skip_rows=2)) == ROWS


def test_unwrapping_leaves_a_labels_own_brackets(read):
    content = "('Paris (city)', 'in', \"Côte d'Or (x)\"),\n"
    assert triples(read(content, "a.txt", unwrap=True, quoting=False)) == [("Paris (city)", "in", "Côte d'Or (x)")]


def test_named_fields_are_found_below_many_nodes(read):
    nodes = [{"type": "node", "id": n, "labels": ["N"], "properties": {"name": "x", "age": 1}} for n in range(500)]
    edge = {"type": "relationship", "label": "r", "start": {"id": 1}, "end": {"id": 2}}
    content = "\n".join(map(json.dumps, [*nodes, edge]))
    with pytest.raises(UserError, match=r"input\.columns"):
        read(content, "a.json")
    assert triples(read(content, "a.json", columns=["start.id", "label", "end.id"], bad_rows="skip")) == [
        ("1", "r", "2")
    ]


def test_a_document_may_have_a_longer_line_than_other_files_but_has_a_limit(read, monkeypatch):
    monkeypatch.setattr("kg_dist.ingest.lines.LONGEST_LINE", 100)
    assert triples(read(json.dumps(ROWS), "a.json")) == ROWS
    monkeypatch.setattr("kg_dist.ingest.lines.LONGEST_DOCUMENT", 200)
    with pytest.raises(UserError, match=r"limit.*jq"):
        read(json.dumps(ROWS), "a.json")


def test_typed_ids_reach_the_table_of_entities(tmp_path, caplog):
    edges = pl.DataFrame({"x_id": [1, 1], "x_type": ["drug", "gene"], "rel": "r", "y_id": 2, "y_type": "gene"})
    nodes = pd.DataFrame({"id": [1, 1], "name": ["aspirin", "TP53"], "type": ["drug", "gene"]})
    options = {"input.columns": ["x_id", "rel", "y_id"]}
    assert entities(kg_dist.prepare(edges, out=tmp_path / "a", options=options)) == {
        "1": (None, "drug"),
        "2": (None, "gene"),
    }
    assert "input.typed_ids=true" in caplog.text
    options |= {"input.typed_ids": True, "input.entities": nodes}
    expected = {"drug::1": ("aspirin", "drug"), "gene::1": ("TP53", "gene"), "gene::2": (None, "gene")}
    assert entities(kg_dist.prepare(edges, out=tmp_path / "b", options=options)) == expected
    with pytest.raises(UserError, match="other data"):
        kg_dist.prepare(edges, out=tmp_path / "b", options=options | {"input.entities": nodes.assign(name="x")})
    with pytest.raises(UserError, match="gives no types"):
        kg_dist.prepare(ROWS, out=tmp_path / "c", options={"input.typed_ids": True})


@pytest.mark.parametrize("suffix", ["nt", "ttl", "tsv"])
def test_rdf_labels_become_display_names(tmp_path, suffix):
    def save(name, statements):
        rows = [("?s", "?p", "?o"), *statements] if suffix == "tsv" else [(*row, ".") for row in statements]
        return write_tsv(tmp_path / f"{name}.{suffix}", rows)

    names = [("<x:a>", LABEL, '"Apfel"@de'), ("<x:a>", LABEL, r'"an \"apple\""@en-GB'), ("<x:z>", LABEL, '"unused"')]
    names += [("<x:b>", LABEL, '"a berry"'), ("<x:b>", PREFERRED, '"berry"'), ("<x:c>", LABEL, '"from RDF"')]
    files = [save("links", [("<x:a>", "<x:r>", "<x:b>"), ("<x:b>", "<x:r>", "<x:c>")]), save("names", names)]
    folder = kg_dist.prepare(files, out=tmp_path / "graph", options={"input.entities": [("x:c", "from the table")]})
    assert entities(folder) == {"x:a": ('an "apple"', None), "x:b": ("berry", None), "x:c": ("from the table", None)}


def test_arrays_and_tuples_give_the_graph_that_a_file_gives(prepare, tmp_path):
    for place, given in enumerate([ROWS, np.array(ROWS), np.array(ROWS, "S"), [ROWS[:9], np.array(ROWS[9:], object)]]):
        assert tables(PreparedGraph(kg_dist.prepare(given, out=tmp_path / str(place)))) == tables(prepare(ROWS))
    splits = {"train": np.array([[1, 0, 2], [2, 0, 3]]), "test": [(1, 0, 3)]}
    assert labelled(PreparedGraph(kg_dist.prepare(splits, out=tmp_path / "ids")), "test") == [("1", "0", "3")]


def test_a_model_takes_arrays_too(trained):
    model = kg_dist.load(trained)
    assert model.score(np.array(ROWS)).equals(model.score(pl.DataFrame(ROWS, schema=["h", "r", "t"], orient="row")))
