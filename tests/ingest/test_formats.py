"""JSON lines, Parquet, RDF and OpenKE; and random labels through every format."""

import csv
import gzip
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pyoxigraph as ox
import pytest
from helpers import clustered_triples, labelled, tables, triples, write_tsv
from hypothesis import given
from hypothesis import strategies as st

import kg_dist
from kg_dist import UserError
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.formats import columnar
from kg_dist.ingest.sources.inputs import resolve_input
from kg_dist.store.graph import COLUMNS, PreparedGraph


def as_csv(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([COLUMNS, *rows])
    return text.getvalue().encode()


def as_parquet(columns, **options):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, **options)
    return stream.getvalue()


def records(rows):
    return [dict(zip(COLUMNS, row, strict=True)) for row in rows]


TABLE_WRITERS = {
    "a.tsv": lambda rows: "".join("\t".join(row) + "\n" for row in [COLUMNS, *rows]).encode(),
    "comma.csv": lambda rows: as_csv(rows, ","),
    "semicolon.csv.gz": lambda rows: gzip.compress(as_csv(rows, ";")),
    "pipe.txt": lambda rows: as_csv(rows, "|"),
    "a.jsonl": lambda rows: "\n".join(map(json.dumps, records(rows))).encode(),
    "arrays.jsonl": lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode(),
    "a.parquet": lambda rows: as_parquet(pa.Table.from_pylist(records(rows))),
}
RDF_FILES = ("a.nt", "a.nq", "a.ttl", "a.trig", "a.rdf")


def as_rdf(statements, name):
    return ox.serialize(statements, format=ox.RdfFormat.from_extension(name.rpartition(".")[2]))


def labels(without):
    awkward = st.sampled_from([*"\"',;| \t\n#\\<>&", "NA", "null", "007", "1e5", "1.0"])
    parts = st.lists(awkward | st.characters(codec="utf-8"), min_size=1, max_size=6).map("".join)
    return parts.filter(lambda label: label.strip() and not set(label) & set(without))


@pytest.mark.parametrize("name", TABLE_WRITERS)
@given(data=st.data())
def test_any_labels_come_back_from_a_table(read, name, data):
    label = labels(without="\r\0\ufeff" + "\t\n" * name.endswith(".tsv"))
    # An unfinished row that starts like a comment is taken for one.
    head = label.filter(lambda label: not re.match(r" *#\s", label))
    rows = data.draw(st.lists(st.tuples(head, label, label), min_size=1, max_size=6))
    plain = {"columns": [0, 1, 2], "unwrap": False, "quoting": not name.endswith(".tsv")} | {
        "header": "arrays" not in name
    }
    assert triples(read(TABLE_WRITERS[name](rows), name, trim=False, **plain)) == rows


IRIS = st.from_regex(r"http://example\.org/([a-zA-Z0-9é東_.~&'(),;=-]|%20){0,6}#[a-z]{1,3}", fullmatch=True)


@pytest.mark.parametrize("name", RDF_FILES)
@given(data=st.data())
def test_any_labels_come_back_from_rdf(read, name, data):
    not_in_xml = "".join(map(chr, range(32))).replace("\t\n", "") + "\ufffe\uffff"
    literals = labels(without=not_in_xml if name.endswith(".rdf") else "").map(ox.Literal)
    nodes = IRIS.map(ox.NamedNode)
    rows = data.draw(st.lists(st.tuples(nodes, nodes, nodes | literals), min_size=1, max_size=6))
    dump = read(as_rdf([ox.Triple(*row) for row in rows], name), name, trim=False, literals="keep")
    assert triples(dump) == [tuple(term.value for term in row) for row in rows]


def test_every_format_gives_the_same_prepared_graph(tmp_path):
    rows = [tuple("http://example.org/" + label.replace(" ", "_") for label in row) for row in clustered_triples()]
    files = {name: write(rows) for name, write in TABLE_WRITERS.items()}
    files |= {name: as_rdf([ox.Triple(*map(ox.NamedNode, row)) for row in rows], name) for name in RDF_FILES}
    graphs = []
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        graphs.append(PreparedGraph(kg_dist.prepare(tmp_path / name, out=tmp_path / f"{name}.graph")))
    assert labelled(graphs[0]) == sorted(rows)
    assert all(tables(graph) == tables(graphs[0]) for graph in graphs)
    assert len({graph.fingerprint for graph in graphs}) == 1


def test_json_numbers_stay_as_typed(read):
    content = '{"s": 7, "p": "r", "o": 1.0}\n\n{"o": 1.00, "p": true, "s": 123456789012345678901234, "x": [1]}\n'
    assert triples(read(content, "a.jsonl")) == [("7", "r", "1.0"), ("123456789012345678901234", "true", "1.00")]


def test_parquet_integers_become_text_and_rows_are_counted_over_pieces(read, monkeypatch):
    monkeypatch.setattr(columnar, "PIECE_ROWS", 2)
    columns = {"dst": [1, 2, 3, 4, None], "src": [5, 6, 7, 8, 9], "rel": pa.array("rrrrr").dictionary_encode()}
    content = as_parquet(columns, row_group_size=2)
    assert triples(read(content, "a.parquet", bad_rows="skip")) == [(f"{n + 4}", "r", f"{n}") for n in range(1, 5)]
    with pytest.raises(UserError, match="row 5: the tail is missing"):
        read(content, "a.parquet")


def test_a_column_that_parquet_is_partitioned_by_is_read_from_the_folders(tmp_path):
    rows = [("a", "is/was", "b"), ("b", "lives in", "c")]
    pq.write_to_dataset(pa.Table.from_pylist(records(rows)), tmp_path, partition_cols=["relation"])
    assert triples(resolve_input(tmp_path, InputOptions()).read()) == rows


def test_literals_are_dropped_and_counted_or_kept(read):
    content = '<a> <r> <b c> .\n<a> <name> "Ann"@en <graph> .\n<a> <age> "007"^^<int> .\n'
    dump = read(content, "a.nq")
    assert (triples(dump), dump.left_out["literals"]) == ([("a", "r", "b c")], 2)
    assert [tail for _, _, tail in triples(read(content, "a.nq", literals="keep"))] == ["b c", "Ann", "007"]


def test_blank_nodes_are_local_to_their_file_and_the_same_on_every_reading(tmp_path):
    (tmp_path / "a.nt").write_text("_:x <r> <b> .\n_:x <q> <b> .\n")
    (tmp_path / "b.ttl").write_text("_:x <r> <b> . [] <r> [ <r> <b> ] .\n")
    first, second = (triples(resolve_input(tmp_path, InputOptions()).read()) for _ in range(2))
    assert first == second
    assert (len(first), len({head for head, _, _ in first})) == (5, 4)


GOOD = "<http://a> <http://r> <http://b> .\n"
XML = as_rdf([ox.Triple(*map(ox.NamedNode, ("http://a", "http://x/r", "http://b")))], "a.rdf")


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ('{"h": "a", "r": "r", "t": "b"}\n\n{"h": "a", "r": "r"\n', "a.jsonl", ["line 3", "JSON", "input.bad_rows"]),
        ('{"h": "a", "r": "r", "t": "b"}\n{"h": "a", "r": "r", "t": ["b"]}\n', "a.jsonl", ["line 2", "tail"]),
        ('{"h": "a", "r": "r", "t": "b"}\n{"h": null, "r": "r", "t": "b"}\n', "a.jsonl", ["line 2", "head"]),
        ('[\n {"h": "a", "r": "r", "t": "b"},\n {"h": \n', "a.json", ["line 4", "whole"]),
        ('[{"h": "a", "r": "r", "t": "b"}, {"h": "a", "r": "r"}]', "a.json", ["row 2", "tail", "input.bad_rows"]),
        ('{"train": [["a", "r", "b"]], "test": [["b", "r", "a"]]}', "a.json", ["'train', 'test'", "jq"]),
        ('{\n"h": {"0": "a"},\n"r": {"0": "r"}}', "a.json", ["no list of rows"]),
        ('{"@context": {}, "@id": "x:a", "x:r": {"@id": "x:b"}}', "a.json", ["input.format=jsonld"]),
        ('{"@context": "http://127.0.0.1:1/context", "@id": "x:a"}', "a.jsonld", ["never fetched"]),
        (as_parquet({"h": ["a"], "r": ["r"], "t": ["b"]})[:-9], "a.parquet", ["whole"]),
        (as_parquet({"h": [1.0], "r": ["r"], "t": ["b"]}), "a.parquet", ["'h'", "Float64", "input.columns"]),
        ("# note\n" + GOOD + '<a> <r> "open .\n' + GOOD + '<a> <r> "x" .\n', "a.nt", ["line 3", "input.bad_rows"]),
        ("@prefix x: <http://x/> .\n", "a.nt", ["line 1", "input.format=turtle"]),
        ('<a> <r> "text" .\n', "a.nt", ["no triples", "input.literals=keep"]),
        (GOOD + "\nx:a x:r x:b .\n", "a.ttl", ["line 3", "prefix"]),
        (XML[:-12], "a.rdf", ["line", "whole"]),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, name, words):
    with pytest.raises(UserError) as refusal:
        read(content, name)
    assert [word for word in [name, *words] if word not in str(refusal.value)] == []


def test_skipping_a_bad_statement_loses_none_of_its_neighbours(read):
    dump = read(GOOD + '<a> <r> "open .\n' + GOOD + '<a> <r> shut" .\n<a> <r>\n' + GOOD, "a.nt", bad_rows="skip")
    assert (len(dump.rows), dump.left_out["skipped"]) == (3, 3)


def test_an_openke_folder_gives_named_triples_and_its_split(tmp_path):
    write_tsv(tmp_path / "entity2id.txt", [[3], ("New York", 2), ("007", 0), ("Ann", 1)])
    write_tsv(tmp_path / "relation2id.txt", [[2], ("in", 1), ("knows", 0)])
    (tmp_path / "train2id.txt").write_text("2\n1 2 1\n0 1 0\n")
    (tmp_path / "test2id.txt").write_text("1\n0 2 1\n")
    (tmp_path / "type_constrain.txt").write_text("2\n0 1 0\n")
    graph = PreparedGraph(kg_dist.prepare(tmp_path, out=tmp_path / "graph"))
    assert labelled(graph, "train") == [("007", "knows", "Ann"), ("Ann", "in", "New York")]
    assert labelled(graph, "test") == [("007", "in", "New York")]
