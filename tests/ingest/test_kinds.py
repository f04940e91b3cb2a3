"""A second input for each kind of file in `inputs/`. Each is read rightly, at the latest by its refusal's advice."""

import csv
import gzip
import io
import json
import random
import zipfile
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import polars as pl
import pytest
from helpers import advice_in, labelled, triples

import kg_dist
from kg_dist import UserError
from kg_dist.config.parsing import parse_assignments
from kg_dist.ingest.formats import lines, workbook
from kg_dist.store.graph import PreparedGraph

PORTS = ["Oslo", "Bergen", "Riga", "Turku", "Kiel", "Malmö", "Gdynia", "Visby", "Aarhus"]
PAIRS = random.Random(0).sample([(a, b) for a in PORTS for b in PORTS if a != b], 30)
ROWS = [(a, ("ships_to", "rivals", "twinned")[n % 3], b) for n, (a, b) in enumerate(PAIRS)]
EDGES = [(a, "NAME", b) for a, b in PAIRS]
NUMBER = {port: str(n + 1) for n, port in enumerate(PORTS)}
NUMBERED = [(NUMBER[a], "NAME", NUMBER[b]) for a, b in PAIRS]
IRIS = [tuple(f"x:{label}" for label in row) for row in ROWS]
RECORDS = [{"from": h, "predicate": r, "to": t} for h, r, t in ROWS]
SENTENCES = [f"{a} sent its {n}th ship to {b} in spring" for n, (a, b) in enumerate(PAIRS)]


def table(rows, header=None, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(
        [header.split()] * bool(header) + list(rows) if header else rows
    )
    return text.getvalue()


def spelt(pattern, rows=ROWS, above=""):
    return above + "".join(pattern.format(*row, n=n) + "\n" for n, row in enumerate(rows))


def with_column(values, name, delimiter=","):
    return table([(*row, value) for row, value in zip(ROWS, values, strict=False)], f"s p o {name}", delimiter)


def xlsx(**sheets):
    """sheets: rows, or their XML."""
    main, related = (
        "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
        "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
    )

    def cell(value):
        return (
            f"<c><v>{value}</v></c>"
            if isinstance(value, int | float)
            else f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        )

    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        listed = "".join(f'<sheet name="{name}" sheetId="{n + 1}" r:id="{name}"/>' for n, name in enumerate(sheets))
        links = "".join(
            f'<Relationship Id="{name}" Type="{related}/worksheet" Target="worksheets/{name}.xml"/>' for name in sheets
        )
        book.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="a" Type="{related}/officeDocument" Target="xl/workbook.xml"/>'
            "</Relationships>",
        )
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns="{main}" xmlns:r="{related}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            data = rows if isinstance(rows, str) else "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f'<worksheet xmlns="{main}"><sheetData>{data}</sheetData></worksheet>'
            )
    return stream.getvalue()


def graphml(edge, node='<node id="{0}"/>', above=""):
    keys = "".join(
        f'<key id="{name}" attr.name="{name}"/>'
        for name in ("relation", "description", "weight", "entity_type", "source_id")
    )
    body = spelt(node, [[port] for port in PORTS]) + spelt(
        edge, [(*row, text) for row, text in zip(ROWS, SENTENCES, strict=True)]
    )
    graph = f'<graph edgedefault="undirected">{body}</graph>'
    return f'{above}<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{keys}{graph}</graphml>'


def grid(corner, delimiter):
    return corner + table([PORTS, *([a, *(0.5 * ((a, b) in PAIRS) for b in PORTS)] for a in PORTS)], None, delimiter)


NEO4J_LINES = [
    {"type": "node", "id": NUMBER[port], "labels": ["Port"], "properties": {"name": port}} for port in PORTS
] + [
    {"type": "relationship", "id": n, "label": r, "start": {"id": NUMBER[h]}, "end": {"id": NUMBER[t]}}
    for n, (h, r, t) in enumerate(ROWS)
]
BY_NUMBER = [(NUMBER[h], r, NUMBER[t]) for h, r, t in ROWS]
BIOLINK, OBAN = "https://w3id.org/biolink/vocab/", "http://purl.org/oban/association_has_"
STATEMENTS = "<x:s{n}> <V_subject> <{0}> .\n<x:s{n}> <V_predicate> <{1}> .\n<x:s{n}> <V_object> <{2}> ."
STATEMENTS += "\n<x:paper> <x:makes> <x:s{n}> ."

READ = {
    "names above numbers": (
        "a.csv",
        table([(h, r, n) for n, (h, r, _) in enumerate(ROWS)], "wer was wieviel"),
        [(h, r, str(n)) for n, (h, r, _) in enumerate(ROWS)],
    ),
    "dates as tails": (
        "a.csv",
        table(dated := [(h, r, f"19{n + 10}-03-01") for n, (h, r, _) in enumerate(ROWS)]),
        dated,
    ),
    "numbered triples": (
        "a.txt",
        table(ids := [(NUMBER[h], str(n % 6), NUMBER[t]) for n, (h, _, t) in enumerate(ROWS)], None, " "),
        ids,
    ),
    "free-form relations": (
        "a.csv",
        table(free := [(h, f"verb{'s' * n}", t) for n, (h, _, t) in enumerate(ROWS)]),
        free,
    ),
    "pandas' index": ("a.csv", spelt("{n}3,{0},{1},{2}", above=",wer,was,wen\n"), ROWS),
    "R's row names": ("a.csv", spelt('"r{n}","{0}","{1}","{2}"', above='"head","relation","tail"\n'), ROWS),
    "a sorted header": (
        "a.csv",
        table(sorted([*ROWS, ("head", "relation", "tail")], key=lambda row: row[0].lower())),
        ROWS,
    ),
    "an id that is named like a relation": ("a.csv", spelt("e{n},{0},{2},{1}", above="edge_id,src,dst,label\n"), ROWS),
    "Gephi": ("a.csv", spelt("{n};{0};{2};Undirected;{1}", above="Id;Source;Target;Type;Kind\n"), ROWS),
    "a sign": ("a.tsv", with_column([1] * 30, "effect", "\t"), ROWS),
    "Markdown": ("a.txt", spelt("| {0} | {1} | {2} |", above="| source | type | target |\n|---|---|---|\n"), ROWS),
    "psql": ("a.txt", spelt(" {0} | {1} | {2}", above=" s | p | o\n---+---+---\n") + "(30 rows)\n", ROWS),
    "a Markdown fence": ("a.csv", f"```csv\n{table(ROWS)}```\n", ROWS),
    "a header in a comment": ("a.tsv", table(ROWS, "#Haven Verb Doel", "\t"), ROWS),
    "a source that is no end": (
        "a.csv",
        spelt("{0},{2},{1},c1", above="source_entity,target_entity,rel,source_id\n"),
        ROWS,
    ),
    "labels that are types": (
        "a.csv",
        spelt("P,{0},{1},P,{2}", above="src_label,src_name,type,dst_label,dst_name\n"),
        ROWS,
    ),
    "arrows": ("a.txt", spelt("{0} -> {1} -> {2}"), ROWS),
    "parents and children": ("a.csv", table(BY_NUMBER, "parent_id kind child_id"), BY_NUMBER),
    "nodes that list their links": (
        "a.json",
        json.dumps([{"id": p, "out": [{"type": r, "target": t} for h, r, t in ROWS if h == p]} for p in PORTS]),
        ROWS,
    ),
    "padded quotes": ("a.csv", spelt('"{0}" , "{1}" , "{2}" '), ROWS),
    "an empty first column": ("a.csv", spelt(",{0},{1},{2}"), ROWS),
    "KGTK's qualifiers, first": (
        "a.tsv",
        spelt("s-{n}\tsince\t1990\t", above="node1\tlabel\tnode2\tid\n") + spelt("{0}\t{1}\t{2}\ts-{n}"),
        ROWS,
    ),
    "links far down": ("a.json", json.dumps({"result": [{"data": {"spans": [[0, 4]], "rels": RECORDS}}]}), ROWS),
    "links by document": ("a.json", json.dumps({"doc1": ROWS[:9], "doc2": ROWS[9:]}), ROWS),
    "lists in lines": (
        "a.jsonl",
        "\n".join(
            json.dumps({"text": "x", "mentions": [{"start": 0, "end": 4, "type": "LOC", "text": "x"}], "triples": part})
            for part in (ROWS[:9], ROWS[9:])
        ),
        ROWS,
    ),
    "Cytoscape": (
        "a.json",
        json.dumps(
            {
                "elements": [{"data": {"id": p, "name": p}} for p in PORTS]
                + [{"data": {"id": n, **row}} for n, row in enumerate(RECORDS)]
            }
        ),
        ROWS,
    ),
    "Neo4j's lines": ("a.json", "\n".join(map(json.dumps, NEO4J_LINES)), BY_NUMBER),
    "undirected GraphML": (
        "a.graphml",
        graphml('<edge source="{0}" target="{2}"><data key="relation">{1}</data></edge>'),
        ROWS,
    ),
    "GraphML as XML": ("a.xml", graphml('<edge source="{0}" target="{2}" label="{1}"/>'), ROWS),
    "a workbook with a title": (
        "a.xlsx",
        xlsx(s=[["Ports, 2024"], [], ["To", "From", "Type"], *((int(t), int(h), r) for h, r, t in BY_NUMBER)]),
        BY_NUMBER,
    ),
    "Biolink's associations": (
        "a.nt",
        "\n".join(sorted(spelt(STATEMENTS.replace("V_", BIOLINK), IRIS).splitlines(), key=lambda line: line[::-1])),
        IRIS,
    ),
    "OBAN's": ("a.ttl", spelt(STATEMENTS.replace("V_", OBAN), IRIS), IRIS),
    "quoted triples": (
        "a.ttl",
        spelt("<{0}> <{1}> <{2}> . << <{2}> <x:no> <{0}> >> <x:said> <x:rumour> .", IRIS),
        IRIS,
    ),
}
REFUSED = {
    "an unknown header": ("a.tsv", table(ROWS, "haven verb doel", "\t"), ROWS),
    "a title": ("a.csv", "Ports\nof 2024\n" + table(ROWS), ROWS),
    "unknown names": ("a.csv", spelt("{n}.5,{1},{0},note,{2}", above="km,wie,ab,was,an\n"), ROWS),
    "paired names": ("a.txt", spelt("{0} {2} 1{n}", above="protein1 protein2 combined_score\n"), EDGES),
    "row numbers": ("a.csv", spelt("{n},{0},{2},{1}"), ROWS),
    "row ids, and two ends": ("a.tsv", spelt("k{n}x\t{0}\t{2}"), EDGES),
    "row ids, two ends and a measure": ("a.csv", spelt("{n},{0},{2},0.{n}", above="id,a,b,km\n"), EDGES),
    "ids of their cells": ("a.tsv", spelt("{0}-{1}-{2}\t{0}\t{1}\t{2}", ROWS[:4]), ROWS[:4]),
    "the relation first": ("a.csv", spelt("{1},{0},{2}"), ROWS),
    "the relation last": ("a.csv", spelt("{0},{2},{1}"), ROWS),
    "two ends": ("a.txt", spelt("{0};{2}"), EDGES),
    "two ends and a date": ("a.csv", spelt("{0},{2},2020-01-01"), EDGES),
    "numbered ends and a time": ("a.txt", spelt("{0} {2} 16000000{n:02}", NUMBERED), NUMBERED),
    "a date in between": ("a.tsv", spelt("{0}\t13/05/20{n:02}\t{2}"), EDGES),
    "sentences in between": (
        "a.csv",
        table([(a, text, b) for (a, b), text in zip(PAIRS, SENTENCES, strict=True)], "source relation target"),
        EDGES,
    ),
    "ids of different things": (
        "a.csv",
        spelt("{0},{2},4,9", NUMBERED, "captain_id,ship_id,trips,crew\n"),
        [(f"captain::{a}", r, f"ship::{b}") for a, r, b in NUMBERED],
    ),
    "ids of two types": (
        "a.csv",
        spelt("{0},city,{1},{2},port", above="head,head_type,relation,tail,tail_type\n"),
        [(f"city::{a}", r, f"port::{b}") for a, r, b in ROWS],
    ),
    "truth without a relation": ("a.csv", spelt("{0},{2},1", above="source,target,label\nx,y,0\n"), EDGES),
    "a truth column": ("a.csv", with_column(["yes"] * 20 + ["no"] * 10, "verified"), ROWS[:20]),
    "a named sign": ("a.csv", with_column([1, -1] * 15, "effect"), ROWS),
    "a matrix": ("a.tsv", grid("port\t", "\t"), EDGES),
    "R's matrix": ("a.txt", grid("", " "), EDGES),
    "a bare matrix": (
        "a.txt",
        table([[int((a, b) in PAIRS) for b in PORTS] for a in PORTS], None, " "),
        [(str(PORTS.index(a)), r, str(PORTS.index(b))) for a, r, b in EDGES],
    ),
    "two headed tables": (
        "a.csv",
        spelt("{n},x,y", ROWS * 10, "id,name,type\n") + "\n" + table(ROWS, "source relation target"),
        ROWS,
    ),
    "Pajek": (
        "a.net",
        spelt('{n} "x" 0.1 0.2', ROWS * 10, "*Vertices 300\n") + spelt("{0} {2} 1.0", NUMBERED, "*Edges\n"),
        NUMBERED,
    ),
    "rows in quotes": ("a.csv", spelt('"{0};""{1}"";{2}"'), ROWS),
    "printed lists": ("a.txt", spelt("['{0}', '{1}', '{2}, Europe'],"), [(h, r, f"{t}, Europe") for h, r, t in ROWS]),
    "Neo4j's printed nodes": (
        "a.csv",
        spelt('"(:Port {{size: 2,name: {0}}})",[:{1} {{since: 1}}],(:Port {{name: {2}}})', above="a,r,b\n"),
        ROWS,
    ),
    "R's quotes between tabs": ("a.tsv", spelt('"{0}"\t"{1}"\t"{2}"'), ROWS),
    "a tab in quotes": ("a.tsv", table(tabbed := [*ROWS, ("Oslo\tVest", "rivals", "Kiel")], None, "\t"), tabbed),
    "a line break between tabs": (
        "a.tsv",
        table(broken := [("Kiel", "rivals", "Oslo\nVest"), *ROWS], None, "\t"),
        broken,
    ),
    "a source that may be no end": ("a.csv", spelt("{0},{1},{2},book", above="port,relation,target,source\n"), ROWS),
    "a numbered list": ("a.txt", spelt("{n}. ({0}, {1}, {2})"), ROWS),
    "networkx's attributes": ("a.txt", spelt("{0} {2} {{'weight': 1}}"), EDGES),
    "names with a space": ("a.txt", spelt("Old {0},{2} Bay"), [(f"Old {a}", r, f"{b} Bay") for a, r, b in EDGES]),
    "N-Triples as text": ("a.txt", spelt("<{0}> <{1}> <{2}> .", IRIS), IRIS),
    "Turtle as N-Triples": ("a.nt", spelt("{0} {1} {2} .", IRIS, "@prefix x: <x:> .\n"), IRIS),
    "LightRAG": (
        "a.graphml",
        graphml(
            '<edge source="{0}" target="{2}"><data key="weight">2</data><data key="description">{3}</data>'
            '<data key="source_id">c{n}</data></edge>'
        ),
        EDGES,
    ),
}


def prepared(tmp_path, name, content, *options):
    (file := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return PreparedGraph(kg_dist.prepare(file, out=tmp_path / "graph", options=parse_assignments(options)))


def described(graph):
    return {label: (name, kind) for _, label, name, kind in pl.read_parquet(graph.folder / "entities").rows()}


@pytest.mark.parametrize("kind", READ)
def test_it_is_read_with_no_option(read, kind):
    name, content, expected = READ[kind]
    assert sorted(triples(read(content, name))) == sorted(expected)


@pytest.mark.parametrize("kind", REFUSED)
def test_one_refusal_leads_to_the_right_triples(tmp_path, kind):
    name, content, expected = REFUSED[kind]
    with pytest.raises(UserError, match=name) as refusal:
        prepared(tmp_path, name, content)
    assert "bad_rows" not in " ".join(advice := advice_in(refusal.value))
    assert labelled(prepared(tmp_path, name, content, *advice)) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        (*READ["Neo4j's lines"][:2], "1"),
        (
            "a.json",
            json.dumps(
                {
                    "g": {
                        "vertices": [{"label": p, "group": "Port"} for p in PORTS],
                        "links": [{"source": PORTS.index(h), "target": PORTS.index(t), "type": r} for h, r, t in ROWS],
                    }
                }
            ),
            "0",
        ),
        ("a.json", json.dumps({"nodes": [{"name": p, "type": "Port"} for p in PORTS], "links": RECORDS}), "Oslo"),
        (
            "a.xlsx",
            xlsx(
                nodes=[("id", "name", "type"), *((NUMBER[p], p, "Port") for p in PORTS)],
                links=[("s", "p", "o"), *BY_NUMBER],
            ),
            "1",
        ),
    ],
    ids=range(4),
)
def test_a_documents_nodes_give_names_and_types(tmp_path, name, content, label):
    found = described(prepared(tmp_path, name, content))
    assert (len(found), found[label]) == (9, ("Oslo", "Port"))


def test_graphrags_folder_needs_one_refusal(tmp_path):
    (folder := tmp_path / "output").mkdir()
    links = pl.DataFrame(PAIRS, ["source", "target"], orient="row").with_columns(
        description=pl.Series(SENTENCES), weight=2.0, text_unit_ids=["u"]
    )
    nodes = pl.DataFrame({"title": PORTS, "type": "GEO", "description": SENTENCES[:9]})
    others = {
        "communities": pl.DataFrame({"title": ["Community 0"], "level": [0]}),
        "text_units": pl.DataFrame({"text": SENTENCES}),
    }
    for name, frame in {"relationships": links, "entities": nodes, **others}.items():
        frame.with_row_index("human_readable_id").select(
            pl.format("uuid-{}", pl.first()).alias("id"), pl.all()
        ).write_parquet(folder / f"{name}.parquet")
    with pytest.raises(UserError) as refusal:
        kg_dist.prepare(folder, out=tmp_path / "graph")
    file, *options = advice_in(refusal.value)
    graph = PreparedGraph(kg_dist.prepare(file, out=tmp_path / "graph", options=parse_assignments(options)))
    assert (labelled(graph), graph.mean_weight, described(graph)["Oslo"][1]) == (sorted(EDGES), 2, "GEO")


def test_a_negated_association_is_a_false_triple(read):
    content = spelt(STATEMENTS.replace("V_", BIOLINK), IRIS[:2]) + f'<x:s1> <{BIOLINK}negated> "true" .\n'
    rows = read(content, "a.nt").rows
    assert sorted(rows.select("head", "relation", "tail", "true").rows()) == sorted(
        [(*IRIS[0], True), (*IRIS[1], False)]
    )


@pytest.mark.parametrize("block", [20, 2**20])
@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["1,250", "3", "0,5"], {}, [1.25, 3, 0.5]),
        (["1,250", "3", "0.5"], {}, [1250, 3, 0.5]),
        (["1.250", "3", "2.000,5"], {}, [1250, 3, 2000.5]),
        (["1 250", "50%", "$1,000,000"], {}, [1250, 0.5, 1e6]),
        (["1,250", "3", "7"], {"decimal": "comma"}, [1.25, 3, 7]),
        (["2", "", "3", "4", ""], {}, [2, 1, 3, 4, 1]),
        (["2", "-0.5", "3"], {"truth": "w"}, [2, 0.5, 3]),
    ],
)
def test_the_whole_column_says_what_a_weight_is(read, monkeypatch, block, texts, options, expected):
    monkeypatch.setattr(lines, "BLOCK", block)
    rows = read(with_column(texts, "w"), "a.csv", weight="w", **options).rows
    assert (rows["weight"].to_list(), rows["true"].to_list()) == (expected, [text[:1] != "-" for text in texts])


@pytest.mark.parametrize("block", [20, 2**20])
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["03/04/2020", "13/04/2020"], ["2020-04-03", "2020-04-13"]),
        (["3/4/2020", "4/13/2020 1:30 PM"], ["2020-03-04", "2020-04-13T13:30"]),
        (["03.04.2020", "2020/4/5", "6 Apr 2020", "April 7, 2020"], [f"2020-04-0{day}" for day in (3, 5, 6, 7)]),
        (
            ["1999", "19##-##-##", "+2001-00-00T00:00:00Z", "2001-05"],
            ["1999-01-01", "1900-01-01", "2001-01-01", "2001-05-01"],
        ),
    ],
)
def test_the_whole_column_says_what_a_time_is(read, monkeypatch, block, texts, expected):
    monkeypatch.setattr(lines, "BLOCK", block)
    found = read(with_column(texts, "at"), "a.csv", time="at").rows["time"].to_list()
    assert found == [datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() * 1e6 for day in expected]


@pytest.mark.parametrize(
    ("texts", "key", "delimiter", "words"),
    [
        (["1,250", "3"], "weight", ",", "input.decimal=point, which"),
        (["1.250", "3"], "weight", ";", "input.decimal=comma, which"),
        (["0,5", "0.5"], "weight", ";", "mixes '0.5' in"),
        (["1", "-2"], "weight", ",", "negative. Give input.truth=x, which"),
        (["1", "2", "3", ""], "weight", ",", "line 5: the weight is missing"),
        (["03/04/2020", "05/06/2020"], "time", ",", "input.time_format=%d/%m/%Y, which"),
        (["1999.2", "1999.11"], "time", ",", "input.time_format=%Y.%m, which"),
        (["7", "2020-01-01"], "time", ",", "mixes '2020-01-01' in"),
    ],
)
def test_a_column_that_has_two_meanings_is_refused(read, texts, key, delimiter, words):
    with pytest.raises(UserError, match=words):
        read(with_column(texts, "x", delimiter), "a.csv", **{key: "x"})


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", "MERGE (a:Port {name: 'Oslo'})\nMERGE (a)-[:R]->(a)\n", "Cypher script.*CSV"),
        ("a.cql.gz", gzip.compress(b"CREATE (a)"), "Cypher script.*CSV"),
        ("a.csv", "id,name,type\n1,Oslo,port\n", "table of entities"),
        ("a.json", json.dumps({"edges": RECORDS, "inferred": RECORDS}), "'edges', 'inferred'"),
        ("a.json", json.dumps([{"nodes": [{"name": p}], "links": [{"from": 0, "to": 0}]} for p in PORTS]), "anew"),
        ("a.xlsx", b"PK", "no workbook"),
        ("a.xlsx", xlsx(one=ROWS, two=ROWS), "'one', 'two'"),
        (
            "a.xlsx",
            xlsx(s='<row r="1"><c r="A1"><v>1</v></c></row><row r="999999"><c r="XFD999999"><v>1</v></c></row>'),
            "limit",
        ),
        ("a.graphml", graphml("")[:-20], "line.*whole"),
        ("a.graphml", graphml("", above='<!DOCTYPE graphml [<!ENTITY port "Oslo">]>'), "entity 'port'"),
        ("a.rdf", '<!DOCTYPE a [<!ENTITY other SYSTEM "other.xml">]><a/>', "entity 'other'"),
        ("a.rdf", f'<!DOCTYPE a [<!ENTITY a "{"x" * 99}"><!ENTITY b "{"&a;" * 9}">]><a/>', "entity 'b'"),
        ("a.csv", 's,p,o\na,r,"b\nb,r,c\nc,r,d"\n', "line 2: a quote is not closed"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_is_refused(read, name, content, words):
    with pytest.raises(UserError, match=words):
        read(content, name)


def test_a_workbook_past_the_limit_is_not_unpacked(read, monkeypatch):
    monkeypatch.setattr(workbook, "LARGEST_WORKBOOK", 5000)
    monkeypatch.setattr(workbook, "subprocess", None)
    with pytest.raises(UserError, match="limit"):
        read(xlsx(s=ROWS * 3), "a.xlsx")


def test_owls_abbreviations_are_read(read):
    rdf = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
    content = f'<!DOCTYPE r [<!ENTITY x "http://x/">]><rdf:RDF xmlns:rdf="{rdf}" xmlns:x="http://x/">'
    content += '<rdf:Description rdf:about="&x;a"><x:r rdf:resource="&x;b"/></rdf:Description></rdf:RDF>'
    assert triples(read(content, "a.owl")) == [("http://x/a", "http://x/r", "http://x/b")]


def test_skipping_is_not_advised_for_a_fault_that_runs_through_the_file(read):
    with pytest.raises(UserError, match="line 2: 4 fields") as refusal:
        read(spelt("{0},{1},{2}, Europe", above="s,p,o\n"), "a.csv")
    assert "bad_rows" not in str(refusal.value)
