"""The invented cases in `inputs/`, and real files as their owners wrote them."""

import json
import re
import subprocess
import sys
from datetime import datetime
from itertools import product
from pathlib import Path

import polars as pl
import pytest
from helpers import advice_in, labelled
from pyoxigraph import parse

import kg_dist
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.sources.inputs import resolve_input
from kg_dist.store.graph import SPLITS, PreparedGraph

CASES = sorted((Path(__file__).parents[1] / "inputs").iterdir())


def lacking(words, said, case):
    """A path must not supply a word, unless the word is a file's name."""
    bare = re.sub(rf"{re.escape(str(case))}\S*", "", said)
    return [word for word in words if word.lower() not in (said if list(case.rglob(word)) else bare).lower()]


def assert_holds(expected, folder, keys):
    graph = PreparedGraph(folder)
    assert set(labelled(graph)) == set(map(tuple, expected["triples"]))
    if "false_triples" in keys:
        assert set(labelled(graph, true=False)) == set(map(tuple, expected.get("false_triples", ())))
    entities = {row["label"]: row for row in pl.read_parquet(folder / "entities").to_dicts()}
    for label, described in expected.get("entities", {}).items() if "entities" in keys else ():
        assert {key: entities[label][key] for key in described} == described
    labels = {row["id"]: label for label, row in entities.items()}
    relations = pl.read_parquet(folder / "relations.parquet")["label"]
    stored = {
        (labels[row["head"]], relations[row["relation"]], labels[row["tail"]]): row
        for split, part in product(SPLITS, range(graph.partitions))
        if graph.triple_count(split)
        for row in graph.triple_table(split, part).to_pylist()
    }
    rows = [stored[tuple(triple)] for triple in expected["triples"]]
    if "weights" in keys & expected.keys():
        assert [row["weight"] for row in rows] == pytest.approx(expected["weights"])
    if "times" in keys & expected.keys():
        assert [row["time"] for row in rows] == list(map(datetime.fromisoformat, expected["times"]))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_case_is_read_rightly_or_refused_with_advice_that_works(cli, case, tmp_path):
    expected = json.loads((case / "expected.json").read_bytes())
    names = [expected["input"]] if isinstance(expected["input"], str) else expected["input"]
    command = ["prepare", *(case / name for name in names), *expected["options"]]
    status, _, err = cli(*command, "--out", tmp_path / "out")
    if status or "error" in expected:
        words = expected.get("error") or expected.get("or_refused", ["no refusal"])
        assert (status, lacking(words, err, case), list(tmp_path.iterdir())) == (2, [], []), err
        if "then" not in expected:
            return
        assert cli(*command, *expected["then"], "--out", tmp_path / "out").status == 0
        # Only the user knows the names of a relation and of types.
        chosen = [option for option in expected["then"] if option.startswith(("input.relation=", "input.types="))]
        advice = {option.partition("=")[0]: option for option in [*advice_in(err), *chosen]}
        assert cli(*command, *advice.values(), "--out", tmp_path / "advised").status == 0
        assert_holds(expected, tmp_path / "advised", {"false_triples"})
    assert_holds(expected, tmp_path / "out", {"false_triples", "entities", "weights", "times"})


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


def test_prepare_does_not_import_torch(tmp_path):
    code = f"import sys, kg_dist; kg_dist.prepare('builtin', out={str(tmp_path)!r}); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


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
