import collections
import random

import polars as pl
import pytest
from helpers import clustered_triples, contents, entity_labels, labelled, prepare_splits, tables, write_tsv
from hypothesis import given
from hypothesis import strategies as st

import kg_dist
from kg_dist.ingest.sources.builtin import ROLES, builtin_links
from kg_dist.store.graph import PreparedGraph


def neighbour_links(graph):
    entities, relations = entity_labels(graph), graph.relations["label"].to_pylist()
    rows = pl.read_parquet(graph.folder / "neighbours").rows()
    return {
        entities[entity]: [(entities[n], relations[r], outgoing) for n, r, outgoing in zip(*lists, strict=True)]
        for entity, *lists in rows
    }


def test_the_stored_tables_have_their_documented_columns(graph):
    columns = {
        "entities": ["id", "label", "name", "type"],
        "relations.parquet": [
            "id",
            "label",
            "pairs",
            "heads",
            "tails",
            "category",
            "theta",
            "theta_head",
            "theta_tail",
        ],
        "triples/train": ["head", "relation", "tail"],
        "neighbours": ["entity", "neighbours", "relations", "outgoing"],
    }
    assert {name: pl.read_parquet(graph.folder / name).columns for name in columns} == columns
    assert len(list((graph.folder / "triples" / "train").iterdir())) == 3


def test_the_split_has_the_sizes_asked_and_loses_nothing(graph):
    triples = clustered_triples()
    assert labelled(graph) == sorted(triples)
    assert graph.triple_count("valid") == graph.triple_count("test") == round(len(triples) / 10)


NAMES = st.sampled_from("abcdefghij")


@given(rows=st.lists(st.tuples(NAMES, st.sampled_from("xyz"), NAMES), min_size=1, max_size=40))
def test_train_keeps_every_entity_and_relation(prepare, rows):
    graph = prepare(rows, {"split.valid": 0.4, "split.test": 0.4})
    assert labelled(graph) == sorted(set(rows))
    assert {label for row in labelled(graph, "train") for label in row} == {label for row in rows for label in row}


def test_a_star_holds_nothing_out_and_says_so(prepare, caplog):
    graph = prepare([("hub", "powers", f"lamp {index}") for index in range(40)])
    assert graph.triple_count("train") == 40
    assert "Only 0 of the 4" in caplog.text


def test_row_order_and_division_into_files_change_nothing(graph, tmp_path):
    rows = clustered_triples()
    random.Random(1).shuffle(rows)
    files = [write_tsv(tmp_path / "a.tsv", rows[:100]), write_tsv(tmp_path / "b.tsv", rows[50:])]
    other = PreparedGraph(kg_dist.prepare(files, out=tmp_path / "graph", options=graph.options))
    assert tables(other) == tables(graph)
    assert other.fingerprint == graph.fingerprint
    assert other.manifest["rows"]["merged"] == 50


def test_the_seed_changes_the_split_and_the_partitions_do_not(prepare):
    first, reseeded, cut = (
        prepare(clustered_triples(), o) for o in ({}, {"prepare.seed": 1}, {"prepare.partitions": 200})
    )
    assert labelled(first, "test") == labelled(cut, "test") != labelled(reseeded, "test")
    assert neighbour_links(first) == neighbour_links(cut)


def test_kept_duplicates_stay_in_one_split_and_count_once_in_theta(prepare):
    rows = clustered_triples()
    merged, kept = prepare(rows * 2), prepare(rows * 2, {"input.duplicates": "keep"})
    assert labelled(kept, "test") == sorted(labelled(merged, "test") * 2)
    assert kept.relations == merged.relations


def test_false_triples_are_stored_apart(prepare):
    true = clustered_triples()
    false = [(t, r, h) for h, r, t in true]
    graph = prepare([(*row, 1) for row in true] + [(*row, -1) for row in false])
    assert (labelled(graph), labelled(graph, true=False)) == (sorted(true), sorted(false))
    assert graph.triple_count("test", true=False) == pytest.approx(graph.triple_count("test"), rel=0.5)


def test_a_given_split_is_kept_and_its_faults_are_counted(tmp_path):
    train = [("a", "r", "b"), ("b", "r", "c")]
    test = [("a", "r", "b"), ("a", "r", "c"), ("a", "r", "stranger"), ("b", "new", "a"), ("c", "r", "b")]
    graph = prepare_splits(tmp_path, train=train, test=test)
    assert (labelled(graph, "train"), labelled(graph, "valid"), labelled(graph, "test")) == (train, [], test)
    leaks = {"also_in_train": 1, "reverse_in_train": 1, "reverse_link_in_train": 2, "unseen": 2}
    assert graph.manifest["held_out"]["test"] == leaks


def test_counts_categories_and_theta_match_a_worked_example(tmp_path):
    pairs = {"has": "ab ac ad ae", "in": "bz cz dz", "knows": "ab ac ba bc ca cb", "weds": "ab cd"}
    train = [(pair[0], relation, pair[1]) for relation, text in pairs.items() for pair in text.split()]
    graph = prepare_splits(tmp_path, {"transparse.theta_min": 0.4}, train=train * 2, test=[("a", "zones", "b")])
    # 1 - 0.6 * pairs / 6, and 1 - 0.6 * entities / 4
    assert pl.DataFrame(graph.relations).drop("id").rows() == [
        pytest.approx(("has", 4, 1, 4, "1-N", 0.6, 0.85, 0.4)),
        pytest.approx(("in", 3, 3, 1, "N-1", 0.7, 0.55, 0.85)),
        pytest.approx(("knows", 6, 3, 3, "N-N", 0.4, 0.55, 0.55)),
        pytest.approx(("weds", 2, 2, 2, "1-1", 0.8, 0.7, 0.7)),
        pytest.approx(("zones", 0, 0, 0, None, 1, 1, 1)),
    ]


def test_neighbours_are_distinct_capped_and_from_train_only(tmp_path):
    train = [("hub", "to", f"spoke {index}") for index in range(30)]
    train += [("a", "r", "b"), ("a", "q", "b"), ("b", "r", "a"), ("a", "r", "a"), ("c", "q", "a")]
    options = {"prepare.fanout": 20, "prepare.partitions": 4}
    links = neighbour_links(prepare_splits(tmp_path, options, train=train, test=[("a", "r", "stranger")]))
    assert sorted(neighbour for neighbour, _, _ in links["a"]) == ["b", "c"]
    assert len(set(links["hub"])) == 20
    assert (links["stranger"], links["spoke 7"]) == ([], [("hub", "to", False)])
    for entity, entity_links in links.items():
        for other, relation, outgoing in entity_links:
            assert ((entity, relation, other) if outgoing else (other, relation, entity)) in train


def test_the_summary_says_what_was_done_to_the_rows(cli, tmp_path):
    rows = [("hub", "to", f"spoke {index}") for index in range(6)] + [("spoke 0", "near", "spoke 1")] * 3 + [("x", "y")]
    file = write_tsv(tmp_path / "a.tsv", rows)
    err = cli("prepare", file, "input.bad_rows=skip", "split.valid=0", "split.test=0", "--out", tmp_path / "out").err
    expected = ["7 entities, 2 relations, 7 / 0 / 0", "merged: 2.", "skipped: 1.", "median 1, mean 2.0, most 6 (hub)"]
    expected += ["6  θ 0.700  1-N  to", "1  θ 0.950  1-1  near", "GB of memory"]
    assert [words for words in expected if words not in err] == []


def test_prepare_never_overwrites(dump, tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 1}')
    with pytest.raises(kg_dist.UserError, match="another --out"):
        kg_dist.prepare(dump, out=tmp_path)
    out = kg_dist.prepare(dump, out=tmp_path / "graph")
    before = contents(tmp_path)
    assert kg_dist.prepare(dump, out=out) == out
    with pytest.raises(kg_dist.UserError, match=r"split.test=0.05 \(not 0.2\)"):
        kg_dist.prepare(dump, out=out, options={"split.test": 0.2})
    with pytest.raises(kg_dist.UserError, match="other data"):
        kg_dist.prepare("builtin", out=out)
    assert contents(tmp_path) == before


def test_people_in_the_built_in_graph_play_one_to_three_roles():
    links = builtin_links()
    assert links == builtin_links(0) != builtin_links(1)
    assert len({link[:3] for link in links}) == len(links)
    memberships = {role.membership for role in ROLES}
    roles = collections.Counter(link.head for link in links if link.relation in memberships)
    assert len(roles) == 400
    assert set(roles.values()) == {1, 2, 3}
