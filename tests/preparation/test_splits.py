"""Splits that ask the user's question."""

import pytest
from helpers import clustered_triples, labelled, prepare_splits

import kg_dist

DRUGS = [(f"drug {d}", "treats", f"illness {i}") for d in range(20) for i in range(20) if (d + i) % 3 == 0]
CONTEXT = [(f"{kind} {n}", "is a", kind) for kind in ("drug", "illness") for n in range(20)]
FRIENDS = [(f"p{a}", "knows", f"p{b}") for a in range(14) for b in range(14) if a != b]


def test_only_the_chosen_relations_are_held_out_and_the_shares_are_of_them(prepare):
    graph = prepare(DRUGS + CONTEXT, {"split.relations": "treats", "split.test": 0.25})
    assert set(labelled(graph, "valid", "test")) < set(DRUGS)
    assert graph.triple_count("test") == round(len(DRUGS) / 4)
    assert labelled(graph) == sorted(DRUGS + CONTEXT)


@pytest.mark.parametrize(("by", "place"), [("head", 0), ("tail", 2)])
def test_a_share_of_the_heads_or_tails_lose_all_their_triples(prepare, by, place):
    graph = prepare(
        DRUGS + CONTEXT, {"split.relations": "treats", "split.by": by, "split.valid": 0.1, "split.test": 0.2}
    )
    ends = [
        {row[place] for row in labelled(graph, split) if row[1] == "treats"} for split in ("train", "valid", "test")
    ]
    assert list(map(len, ends)) == [14, 2, 4]
    assert len(set().union(*ends)) == 20


def test_a_head_that_train_would_lose_is_not_held_out(prepare, caplog):
    assert prepare(DRUGS, {"split.by": "head", "split.test": 0.2}).triple_count("train") == len(DRUGS)
    assert "split.relations" in caplog.text


def test_both_directions_of_a_symmetric_relation_share_a_split(prepare):
    graph = prepare(FRIENDS, {"split.symmetric": "knows", "split.test": 0.2})
    test = labelled(graph, "test")
    assert sorted(row[::-1] for row in test) == test
    assert (len(test), graph.manifest["held_out"]["test"]["reverse_in_train"]) == (2 * round(91 * 0.2), 0)


def test_a_relation_that_is_mostly_stored_one_way_is_symmetric_only_if_declared(prepare):
    rows = [row for number, row in enumerate(FRIENDS) if row[0] < row[2] or number % 3 == 0]
    plain, declared = (prepare(rows, {"split.symmetric": names, "split.test": 0.2}) for names in (None, "knows"))
    assert plain.manifest["held_out"]["test"]["reverse_in_train"] > 0
    assert declared.manifest["held_out"]["test"]["reverse_in_train"] == 0


def test_the_reverse_of_a_symmetric_triple_is_filtered_and_known(tmp_path):
    # Every rival of the test triple makes a known triple, but some of them only in reverse.
    train = [("a", "knows", "a"), ("b", "knows", "b"), ("c", "knows", "a"), ("b", "knows", "c")]
    graph = prepare_splits(tmp_path, {"split.symmetric": "knows"}, train=train, test=[("a", "knows", "b")])
    run = kg_dist.train(graph.folder, out=tmp_path / "run", options={"train.epochs": 1})
    assert run.metrics["test"]["filtered"]["mr"] == 1
    assert kg_dist.load(run).predict(head="a", relation="knows").is_empty()


def test_zero_shares_train_on_all_of_a_given_split(tmp_path):
    graph = prepare_splits(tmp_path, {"split.valid": 0, "split.test": 0}, train=DRUGS, test=CONTEXT)
    assert labelled(graph, "train") == sorted(DRUGS + CONTEXT)


def test_a_split_that_cannot_be_made_is_refused(prepare, tmp_path):
    with pytest.raises(kg_dist.UserError, match="The nearest are 'before'"):
        prepare(clustered_triples(), {"split.relations": "befor"})
    with pytest.raises(kg_dist.UserError, match="symmetric"):
        prepare(FRIENDS, {"split.symmetric": "knows", "split.by": "head"})
    with pytest.raises(kg_dist.UserError, match="has its own split"):
        prepare_splits(tmp_path, {"split.relations": "treats"}, train=DRUGS, test=CONTEXT)
