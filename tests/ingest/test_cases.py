"""The invented cases in `inputs/`, and real files as their owners wrote them."""

import json
from pathlib import Path

import pytest
from helpers import labelled
from pyoxigraph import parse

import kg_dist
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.inputs import resolve_input
from kg_dist.store.graph import SPLITS, PreparedGraph

CASES = sorted((Path(__file__).parents[1] / "inputs").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_case_gives_its_expected_result(cli, case, tmp_path):
    expected = json.loads((case / "expected.json").read_bytes())
    names = [expected["input"]] if isinstance(expected["input"], str) else expected["input"]
    status, _, err = cli("prepare", *(case / name for name in names), *expected["options"], "--out", tmp_path / "out")
    if "error" in expected:
        assert (status, [word for word in expected["error"] if word.lower() not in err.lower()]) == (2, [])
        assert list(tmp_path.iterdir()) == []
    else:
        assert status == 0, err
        assert set(labelled(PreparedGraph(tmp_path / "out"))) == set(map(tuple, expected["triples"]))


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
