"""Rules and paths as a user sees them, also through facts that came after training."""

import json
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
import torch
from helpers import TOWN_OPTIONS, prepare_splits, town_splits, town_triples, write_tsv

import kg_dist
from kg_dist.graph.queries import Queries

SPLITS = town_splits()
TRAIN = set(SPLITS["train"])
BY_TOWN = "citizen of(a, b) if lives in(a, m), lies in(m, b)"


def flags(triple):
    return [word for pair in zip(("--head", "--relation", "--tail"), triple, strict=True) for word in pair]


def parts(triple):
    return dict(zip(("head", "relation", "tail"), triple, strict=True))


def frame(rows):
    return pl.DataFrame(rows, schema=["head", "relation", "tail"], orient="row")


@pytest.fixture(scope="module")
def model(towns):
    return kg_dist.load(towns)


@pytest.fixture(scope="module")
def citizen():
    """A held-out triple, and the town that explains it."""
    cases = ((triple, f"Town::{int(triple[0].partition('::')[2]) % 40}") for triple in SPLITS["test"])
    return next((triple, town) for triple, town in cases if (town, "lies in", triple[2]) in TRAIN)


def test_every_rule_s_figures_match_a_count_over_the_labels(model):
    ends = defaultdict(set)
    for head, relation, tail in TRAIN:
        ends[head, relation, False].add(tail)
        ends[tail, relation, True].add(head)
    rules = model.rules()
    assert (
        rules.columns == ["relation", "rule", "confidence", "support", "support_is_estimate", "body", "pairs"]
        and len(rules) > 20
    )
    for rule in rules.to_dicts():
        paths = {(head,) for head, relation, _ in TRAIN if relation == rule["relation"]}
        for step in rule["body"]:
            paths = {(*path, end) for path in paths for end in ends[path[-1], *step.values()] if end not in path}
        pairs = {(path[0], rule["relation"], path[-1]) for path in paths}
        assert rule["support"] == len(pairs & TRAIN) and not rule["support_is_estimate"]
        assert rule["confidence"] == pytest.approx(len(pairs & TRAIN) / (len(pairs) + 5))
        assert rule["pairs"] == len(pairs)
    assert BY_TOWN in model.rules("citizen of")["rule"][:3]


def test_every_path_is_a_chain_of_given_facts_without_the_triple(model):
    rules, count = set(model.rules().drop("relation", "body", "pairs").rows()), 0
    for triple in SPLITS["train"][:40] + SPLITS["test"]:
        for *figures, facts in model.paths(**parts(triple)).drop("pairs").rows():
            at, count = triple[0], count + 1
            for fact in (tuple(fact.values()) for fact in facts):
                assert (fact in TRAIN or fact in SPLITS["valid"]) and fact != triple
                (at,) = {fact[0], fact[2]} - {at}
            assert at == triple[2] and tuple(figures) in rules
    assert count > 200


def test_the_commands_give_the_same_reason(cli, towns, citizen):
    (person, relation, country), town = citizen
    words = f"{person} -[lives in]-> {town} -[lies in]-> {country}"
    asked = cli("predict", towns.folder, *flags(citizen[0])[:4], "--include-known", "--why", "--format", "json")
    best, printed = json.loads(asked.out)[0], cli("paths", towns.folder, *flags(citizen[0])).out
    assert best["tail"] == country and best["reason"].split(", and ")[0] in printed and words in printed
    paths = json.loads(cli("paths", towns.folder, *flags(citizen[0]), "--format", "json").out)
    by_town = next(path["facts"] for path in paths if path["rule"] == BY_TOWN)
    assert by_town == [parts((person, "lives in", town)), parts((town, "lies in", country))]
    explained = cli("explain", towns.folder, *flags(citizen[0])).out
    assert explained.index(words) < explained.index("component")
    for form in ("table", "tsv", "json"):
        assert BY_TOWN in cli("rules", towns.folder, "--relation", relation, "--format", form).out
        assert town in cli("paths", towns.folder, *flags(citizen[0]), "--format", form).out


def test_it_says_so_when_no_path_supports_a_triple(cli, towns, model):
    odd = ("Country::1", "lives in", "Country::2")
    assert "No path" in cli("paths", towns.folder, *flags(odd)).err
    assert "No path" in cli("explain", towns.folder, *flags(odd)).out
    assert model.paths(**parts(odd)).columns == [
        "rule",
        "confidence",
        "support",
        "support_is_estimate",
        "facts",
        "pairs",
    ]
    assert model.predict(head=odd[0], relation=odd[1], candidates=[odd[2]], why=True)["reason"].item() is None


def test_the_features_contributions_add_up_to_the_lead_over_an_average_candidate(model, citizen):
    explanation, loaded = model.explain(**parts(citizen[0])), model._loaded
    features, stage = explanation.filter(kind="feature"), loaded.predictor().second
    assert features["value"].abs().is_sorted(descending=True) and features["share"].abs().sum() == pytest.approx(1)
    head, relation, tail = citizen[0]
    ids = np.array([[loaded.entities.id_of(head), loaded.relations.id_of(relation), loaded.entities.id_of(tail)]])
    queries, leads = Queries.both_sides(ids, loaded.relations.count), []
    (lists,) = stage.shortlists(queries)
    for side in range(2):
        (column,) = np.flatnonzero(lists.is_listed[side] & (lists.candidates[side] == queries.answers[side]))
        inputs = torch.stack([lists.inputs[side, column], lists.inputs[side, lists.is_listed[side]].mean(dim=0)])
        own, average = stage.reranker.logits(inputs[None], queries.relation_ids[side : side + 1]).mean(dim=0)[0]
        leads.append((own - average).item())
    assert features["value"].sum() == pytest.approx(np.mean(leads), rel=0.01) and np.mean(leads) > 1
    assert explanation["value"][0] == pytest.approx(model.score([citizen[0]])["score"].item(), abs=1e-5)


def test_without_direct_links_no_rule_or_reason_has_one_step(tmp_path, model):
    assert model.rules()["body"].list.len().min() == 1
    options = TOWN_OPTIONS | {"rules.direct_links": False}
    other = kg_dist.load(kg_dist.train(prepare_splits(tmp_path, **SPLITS).folder, out=tmp_path / "r", options=options))
    paths = pl.concat(other.paths(**parts(triple)) for triple in SPLITS["test"])
    assert other.rules()["body"].list.len().min() == paths["facts"].list.len().min() == 2


def test_a_link_between_known_entities_counts_at_once(model):
    triple, link = ("Person::0", "knows", "Person::21"), ("Person::21", "knows", "Person::0")
    told = model.with_links([link])
    assert [parts(link)] in told.paths(**parts(triple))["facts"].to_list()
    assert [parts(link)] not in model.paths(**parts(triple))["facts"].to_list()
    assert told.score([triple])["score"].item() > model.score([triple])["score"].item()


def test_the_cold_start_is_measured_with_files_in_any_layout(cli, towns, tmp_path):
    links = [(f"Person::new {n}", "lives in", f"Town::{n}") for n in range(16)]
    asked = [(f"Person::new {n}", "citizen of", f"Country::{n % 8}") for n in range(16)]
    files = [
        write_tsv(tmp_path / f"{name}.tsv", [("to", "how", "from"), *(row[::-1] for row in rows)])
        for name, rows in (("links", links), ("asked", asked))
    ]
    facts = ["--links", files[0], "input.columns=[from,how,to]"]
    figures = kg_dist.evaluate(towns, frame(asked), links=frame(links), options={"eval.side": "tail"})
    assert (figures["triples"], figures["unknown"]) == (16, 0) and figures["filtered"]["mrr"] > 0.8
    assert cli("evaluate", towns.folder, files[1], *facts).status == 0
    for command in (
        ["paths", *flags(asked[3])],
        ["explain", *flags(asked[3])],
        ["predict", *flags(asked[3])[:4], "--why"],
    ):
        assert "Person::new 3 -[lives in]-> Town::3" in cli(command[0], towns.folder, *command[1:], *facts).out
    assert cli("similar", towns.folder, "Person::new 3", *facts).status == 0


def test_rules_answer_on_a_graph_of_other_entities(cli, towns, model, tmp_path):
    rows = town_triples(80, "other ", seed=1)
    asked = [row for row in rows if row[1] == "citizen of"][::4]
    facts = write_tsv(tmp_path / "facts.tsv", [row for row in rows if row not in asked])
    figures = kg_dist.evaluate(towns, frame(asked), graph=facts, options={"eval.side": "tail"})
    assert figures["filtered"]["mrr"] > 0.75 and figures["by_stage"]["embedding"] is None
    moved = model.on_graph(facts)
    answers = moved.predict(head=asked[1][0], relation="citizen of", k=1000, why=True)
    assert len(answers) == 108 and answers["tail"].str.contains("other").all()
    assert "-[lives in]-> Town::other 4 -[lies in]-> Country::other 4, and" in answers["reason"][0]
    assert len(moved.predict(head=asked[1][0], relation="citizen of", candidate_type="Country")) == 8
    assert moved.score(asked)["calibrated_score"].null_count() == len(asked)
    with pytest.raises(kg_dist.UserError, match="no vectors"):
        moved.similar(asked[1][0])
    for command in (["paths", *flags(asked[1])], ["predict", *flags(asked[1])[:4], "--why"]):
        assert "Town::other 4" in cli(command[0], towns.folder, *command[1:], "--graph", facts).out
    assert "Give a file" in cli("evaluate", towns.folder, "--graph", facts).err
