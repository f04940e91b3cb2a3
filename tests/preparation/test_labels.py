"""The spellings of one label become one entity or relation, and other look-alikes are counted."""

import unicodedata

import polars as pl
import pyarrow as pa
import pytest
from helpers import entity_labels, labelled, tables, write_tsv
from hypothesis import given
from hypothesis import strategies as st

import kg_dist
from kg_dist.core.labels import normalised, normalised_labels
from kg_dist.preparation import blocks
from kg_dist.store.graph import PreparedGraph

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
FILLER = [(f"thing {n}", "is in", f"box {n % 7}") for n in range(200)]


@given(st.lists(st.text("ae \t\u00a0\u0301\u00e9\u200b\u200d\u00b2", max_size=6), max_size=8))
def test_the_normalised_form_against_python(labels):
    expected = [unicodedata.normalize("NFC", label.replace("\u200b", "")) for label in labels]
    expected = [label.replace("\t", " ").replace("\u00a0", " ").strip() for label in expected]
    assert pl.select(normalised(pl.lit(pl.Series(labels, dtype=pl.String)))).to_series().to_list() == expected
    assert normalised_labels(pa.array(labels, pa.string())).to_pylist() == expected


def test_spellings_are_merged_however_far_apart_they_stand(prepare, monkeypatch, caplog):
    first = [(COMPOSED, "is in", "New York"), ("two spaces", "is in", "no\u00a0break")]
    last = [(DECOMPOSED, "is\u00a0in", "New\u2009York\u200b"), ("two\u00a0spaces", "is\u2009in", DECOMPOSED)]
    whole = prepare(first + FILLER + last)
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 30)
    graph = prepare(first + FILLER + last)
    # The normalised spelling is kept if the input has it, and no label gets one that the input lacks.
    kept = [*first, ("two spaces", "is in", COMPOSED)]
    assert labelled(graph) == sorted(kept + FILLER)
    assert graph.manifest["labels"] == {"merged": 5, "look_alike": 0} and "look alike" not in caplog.text
    assert (tables(graph), graph.manifest) == (tables(whole), whole.manifest)


def test_other_look_alikes_stay_apart_and_are_counted(prepare, monkeypatch, caplog):
    monkeypatch.setattr(blocks, "BUCKET_ROWS", 30)
    rows = [("Paris", "Is In", "x2"), *FILLER, ("paris", "is in", "x\u00b2"), ("PARIS", "is in", "box1")]
    graph = prepare(rows, {"input.header": False})
    assert (labelled(graph), graph.manifest["labels"]) == (sorted(rows), {"merged": 0, "look_alike": 9})
    assert "such as 'Is In' and 'is in', are different relations" in caplog.text
    prepare([("Paris", "is in", "box 0"), *FILLER, ("paris", "is in", "box 1")])
    assert "such as 'Paris' and 'paris', are different entities. If they are one, spell them alike." in caplog.text


def test_without_trimming_every_spelling_is_a_label(prepare, caplog):
    graph = prepare([(COMPOSED, "r", "a"), (DECOMPOSED, "r", "a")], {"input.trim": False})
    assert sorted(entity_labels(graph)) == ["a", DECOMPOSED, COMPOSED]
    assert "drop input.trim=false" in caplog.text


def test_rdf_is_compared_too(tmp_path, caplog):
    rows = [(COMPOSED, "r", "a"), (DECOMPOSED, "r", "A")]
    (tmp_path / "a.nt").write_text("".join("".join(f"<e:{label}> " for label in row) + ".\n" for row in rows), "utf-8")
    graph = PreparedGraph(kg_dist.prepare(tmp_path / "a.nt", out=tmp_path / "graph"))
    assert sorted(entity_labels(graph)) == ["e:A", "e:a", f"e:{COMPOSED}"]
    assert "'e:A' and 'e:a'" in caplog.text


@pytest.mark.parametrize(("in_triples", "in_table"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_a_name_finds_its_entity_in_another_spelling(prepare, tmp_path, in_triples, in_table):
    graph = prepare(
        [(in_triples, "r", in_triples)], {"input.entities": write_tsv(tmp_path / "n.tsv", [(in_table, "Bar")])}
    )
    assert pl.read_parquet(graph.folder / "entities").select("label", "name").rows() == [(in_triples, "Bar")]
    assert not len(graph.unlinked_entities)
