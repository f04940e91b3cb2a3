"""Which columns are taken, what is said about that, and what sources tell about their entities."""

import json
import logging
import re
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import clustered_triples, labelled, tables, triples, write_tsv

import kg_dist
from kg_dist import UserError
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.sources.inputs import resolve_input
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
        ("user;item;stars\n1;2;5\n2;3;4\n", {"columns": ["user", "item"], "typed_ids": False}),
        ("x\t2\t1\ny\t3\t2\n", {"columns": [2, 1]}),
    ],
)
def test_an_edge_list_takes_its_relation_from_the_option(read, caplog, content, options):
    assert triples(read(content, "a.txt", relation="near", **options)) == [("1", "near", "2"), ("2", "near", "3")]
    assert not caplog.text


@pytest.mark.parametrize(
    ("row", "words"),
    [(("Thing 0.0", "in", "x"), "'Thing 0.0' and 'thing 0.0'"), (("a", "wellbefore", "b"), "different relations")],
)
def test_labels_that_look_alike_get_a_warning(prepare, caplog, row, words):
    prepare([*ROWS, row])
    assert words in caplog.text


@pytest.mark.parametrize(("head", "fourth"), [("user {}", "0.5"), ("user {}", "PMID:{}"), ("{}", "0.9"), ("{}", "1")])
def test_heads_that_each_have_one_row_are_no_row_ids(read, head, fourth):
    rows = [(head.format(n), "likes", f"item {n % 3}") for n in range(30)]
    assert triples(read("".join("\t".join([*row, fourth.format(n)]) + "\n" for n, row in enumerate(rows)))) == rows


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("person,relation,company,start,end\nann,works at,acme,2001,2005\n", "[person,relation,company]"),
        ("person,role,company,from,to\nann,cook,acme,2001-05-01,\n", "[person,role,company]"),
        (",user,item\n7,a,x\n3,b,y\n", "input.relation=NAME, which reads the first triple as ('a', 'NAME', 'x')"),
        ("source,target,Type\na,b,Directed\n", "input.relation=NAME, which"),
        ("source,target,type,label\na,b,c,d\n", "more than one may hold the relation"),
        ("0,1,2\n5,0,1\n1,1,5\n", "input.header=true"),
    ],
)
def test_a_guess_that_is_nearly_always_wrong_is_refused(read, content, words):
    with pytest.raises(UserError, match=re.escape(words)):
        read(content, "a.csv")


Backwards = namedtuple("Backwards", "tail relation head")
FRAME = pd.DataFrame(ROWS, columns=["head", "relation", "tail"])


@pytest.mark.parametrize(
    "given",
    [
        [("tail", "relation", "head"), *(row[::-1] for row in ROWS)],
        [Backwards(*row[::-1]) for row in ROWS],
        FRAME.to_dict("records"),
        FRAME.assign(src="x").set_index("head"),
        FRAME.assign(at=pd.Timestamp("2024-01-01T10:00+05:30"), size=pd.Interval(0, 1), huge=2**70, odd=1j),
        FRAME.assign(odd=1j),
        json.dumps([["tail", "relation", "head"], *(row[::-1] for row in ROWS)]),
        FRAME[["tail", "relation", "head"]].to_json(orient="split"),
    ],
    ids=range(8),
)
def test_the_names_that_rows_carry_are_used(read, given):
    dump = read(given, "a.json") if isinstance(given, str) else resolve_input(given, InputOptions()).read()
    assert triples(dump) == ROWS


def test_one_json_line_with_a_list_inside_is_one_row(read):
    record = {"head": "a", "relation": "r", "tail": "b", "evidence": [{"source": "x", "type": "y", "target": "z"}]}
    assert triples(read(json.dumps(record), "a.jsonl")) == [("a", "r", "b")]


def test_a_header_one_name_short_does_not_shift_rows_that_end_in_a_number(read):
    assert triples(read("head\trelation\ttail\na\tr\tb\t0.5\nb\tr\tc\t1\n")) == [("a", "r", "b"), ("b", "r", "c")]
    numbered = triples(read("head\trelation\ttail\n1\tin\tOslo\t0.5\n2\tin\tRome\t0.9\n"))
    assert numbered == [("1", "in", "Oslo"), ("2", "in", "Rome")]


def test_konects_first_lines_are_no_edges(read):
    assert triples(read("% asym positive\n% 1 2 2\n1 2 1\n", "out.txt", relation="r", weight=2)) == [("1", "r", "2")]


def test_a_title_of_two_lines_is_skipped_by_the_first_advice(read):
    content = "My graph\nSaved in May\n" + "".join("\t".join(row) + "\n" for row in ROWS)
    with pytest.raises(UserError, match=r"input\.skip_rows=2"):
        read(content)
    assert triples(read(content, skip_rows=2)) == ROWS


def test_unwrapping_leaves_a_labels_own_brackets(read):
    content = "('Paris (city)', 'in', \"Côte d'Or (x)\", 1),\n('a', 'in', 'b', -1)\n"
    assert triples(read(content, "a.txt", unwrap=True)) == [("Paris (city)", "in", "Côte d'Or (x)")]


def test_links_are_found_below_many_nodes(read):
    nodes = [{"type": "node", "id": n, "labels": ["N"], "properties": {"name": "x", "age": 1}} for n in range(500)]
    edge = {"type": "relationship", "label": "r", "start": {"id": 1}, "end": {"id": 2}}
    content = "\n".join(map(json.dumps, [*nodes, edge]))
    assert triples(read(content, "a.json")) == [("1", "r", "2")]


def test_a_document_may_have_a_longer_line_than_other_files_but_has_a_limit(read, monkeypatch):
    monkeypatch.setattr("kg_dist.ingest.formats.lines.LONGEST_LINE", 100)
    assert triples(read(json.dumps(ROWS), "a.json")) == ROWS
    monkeypatch.setattr("kg_dist.ingest.formats.lines.LONGEST_DOCUMENT", 200)
    with pytest.raises(UserError, match=r"limit.*jq"):
        read(json.dumps(ROWS), "a.json")


def test_typed_ids_reach_the_table_of_entities(tmp_path):
    edges = pl.DataFrame({"x_id": [1, 1], "x_type": ["drug", "gene"], "rel": "r", "y_id": 2, "y_type": "gene"})
    nodes = pd.DataFrame({"id": [1, 1], "name": ["aspirin", "TP53"], "type": ["drug", "gene"]})
    options = {"input.columns": ["x_id", "rel", "y_id"]}
    with pytest.raises(UserError, match=r"input\.typed_ids=true"):
        kg_dist.prepare(edges, out=tmp_path / "a", options=options)
    assert entities(kg_dist.prepare(edges, out=tmp_path / "a", options=options | {"input.typed_ids": False})) == {
        "1": (None, "drug"),
        "2": (None, "gene"),
    }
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
    floats = PreparedGraph(kg_dist.prepare(np.array([[1, 0, 2, 0.5]]), out=tmp_path / "w", options={"input.weight": 3}))
    assert (labelled(floats), floats.mean_weight) == ([("1", "0", "2")], 0.5)
    assert labelled(PreparedGraph(kg_dist.prepare(splits, out=tmp_path / "ids")), "test") == [("1", "0", "3")]


def test_a_model_takes_arrays_too(trained):
    model = kg_dist.load(trained)
    assert model.score(np.array(ROWS)).equals(model.score(pl.DataFrame(ROWS, schema=["h", "r", "t"], orient="row")))
