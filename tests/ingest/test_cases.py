"""The invented cases in `inputs/`, and real files as their owners wrote them."""

import json
import re
from pathlib import Path

import pytest
from helpers import labelled
from pyoxigraph import parse

import kg_dist
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.sources.inputs import resolve_input
from kg_dist.store.graph import SPLITS, PreparedGraph

CASES = sorted((Path(__file__).parents[1] / "inputs").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_case_gives_its_expected_result(cli, case, tmp_path):
    expected = json.loads((case / "expected.json").read_bytes())
    names = [expected["input"]] if isinstance(expected["input"], str) else expected["input"]
    command = ["prepare", *(case / name for name in names), *expected["options"]]
    status, _, err = cli(*command, "--out", tmp_path / "out")

    def lacking(words, text):
        return [word for word in words if word.lower() not in text.lower()]

    def found(folder):
        return set(labelled(PreparedGraph(tmp_path / folder)))

    if "error" in expected:
        assert (status, lacking(expected["error"], err), list(tmp_path.iterdir())) == (2, [], [])
        return
    triples = set(map(tuple, expected["triples"]))
    if status or found("out") != triples:
        assert "or_warned" in expected or status == 2, err
        complaints = "".join(line for line in err.splitlines() if line.startswith(("Warning", "Error")))
        assert not lacking(expected.get("or_refused") or expected["or_warned"], complaints), err
    if "fix" in expected:
        status, _, err = cli(*command, *expected["fix"], "--out", tmp_path / "fixed")
        assert (status, found("fixed")) == (0, triples), err


@pytest.mark.parametrize("name", ["edge-id-first", "pandas-index", "printed-tuples", "relation-third", "truth-column"])
def test_the_first_advice_gives_the_right_triples(cli, name, tmp_path):
    expected = json.loads((CASES[0].parent / name / "expected.json").read_bytes())
    command = ["prepare", CASES[0].parent / name / expected["input"]]
    said = cli(*command, "--out", tmp_path / "first").err
    advice = re.search(r"(input\.\w+=[\w\[\],]+ ?)+", said)[0].split()
    assert cli(*command, *advice, "--out", tmp_path / "second").status == 0
    assert set(labelled(PreparedGraph(tmp_path / "second"))) == set(map(tuple, expected["triples"]))


@pytest.mark.parametrize(
    ("name", "counts"),
    {
        "hetionet-edges.sif.gz": (26_574, 24, 99_676),
        "kgx-edges.tsv": (511, 8, 531),
        "kgx-edges.jsonl": (6, 1, 5),
        "mody.ttl": (806, 20, 1_993),
        "kgtk-wikidata.tsv": (1_341, 53, 1_808),
        "dbpedia.nt": (130, 14, 274),
        "lubm.nt.gz": (2_780, 30, 22_841),
    }.items(),
)
def test_real_dumps_need_no_option(benchmark_data, tmp_path, name, counts):
    graph = PreparedGraph(kg_dist.prepare(benchmark_data / "dumps" / name, out=tmp_path))
    assert (graph.entity_count, graph.relation_count, sum(map(graph.triple_count, SPLITS))) == counts


def test_every_statement_of_the_w3c_files_is_read_or_counted(benchmark_data):
    files = sorted((benchmark_data / "w3c").glob("*.n[tq]"))
    assert files
    for file in files:
        found = 0
        try:
            dump = resolve_input(file, InputOptions(literals="keep")).read()
            found = len(dump.rows) + dump.left_out["literals"]
        except kg_dist.UserError as refusal:
            assert "no triples" in str(refusal)
            found = int("literal object" in str(refusal))
        assert found == len(list(parse(path=file))), file
