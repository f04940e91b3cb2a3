"""Facts that are added, removed or marked false after training, and stored with the model."""

import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyoxigraph
import pytest
from helpers import TOWN_OPTIONS, contents, labelled, town_splits, town_triples, write_tsv

import kg_dist
from kg_dist.inference.outputs.ntriples import as_ntriples
from kg_dist.store import files
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.sweep import SweepFolder

TRIPLE = ["head", "relation", "tail"]
TRAIN = town_splits()["train"]
HOME = ("Person::3", "lives in", "Town::3")
NEW = [("Person::new", "lives in", "Town::3"), ("Person::new", "knows", "Person::3")]


@pytest.fixture
def run(towns, tmp_path):
    return shutil.copytree(towns, tmp_path / "run")


def counts(frame):
    return {name: count for name, count in frame.row(0, named=True).items() if count}


def rows(frame):
    return set(frame[TRIPLE].rows())


def cited(model, head, relation):
    answers = model.predict(head=head, relation=relation, k=20, include_known=True)
    found = (model.paths(head=head, relation=relation, tail=tail, k=50) for tail in answers["tail"])
    return {tuple(fact.values()) for paths in found for path in paths["facts"].to_list() for fact in path}


def test_added_facts_are_stored_and_answer_as_links_do(run, towns, tmp_path):
    assert counts(kg_dist.update(run, add=[*NEW, HOME])) == {"added": 2, "unchanged": 1, "since_training": 2}
    moved = kg_dist.load(shutil.move(run / "model", tmp_path / "elsewhere"))
    query = {"head": "Person::new", "relation": "citizen of", "why": True}
    expected = kg_dist.load(towns).with_links(NEW).predict(**query)
    assert expected["tail"][0] == "Country::3" and moved.predict(**query).equals(expected)
    assert pickle.loads(pickle.dumps(moved)).predict(**query).equals(expected)
    assert moved.changes().rows() == [(*triple, "added") for triple in NEW]


@pytest.mark.parametrize("is_false", [False, True])
def test_a_retracted_fact_is_on_no_path_and_in_no_list(run, is_false):
    before = kg_dist.load(run)
    kg_dist.update(run, **{"add": [(*HOME, -1)]} if is_false else {"remove": [HOME]})
    after = kg_dist.load(run)
    for model, is_there in ((before, True), (after, False), (before.with_links([(*HOME, -1)]), False)):
        assert (HOME in cited(model, "Person::3", "citizen of")) == is_there
        assert ("Town::3" in model.explain("Person::3")["neighbour"]) == is_there
        assert ("Person::3" in model.explain("Town::3")["neighbour"]) == is_there
        assert model.score([HOME])["known"].item() == is_there
    probability = after.score([HOME])["calibrated_score"].item()
    assert probability == 0 if is_false else 0 < probability < 1
    assert (HOME in rows(after.predict(head=HOME[0], relation=HOME[1], k=500))) != is_false
    is_same = (before.vectors([HOME[0], "Person::4"]) == after.vectors([HOME[0], "Person::4"])).all(axis=1)
    assert is_same.tolist() == [False, True]


def test_a_neighbour_stays_while_another_fact_links_it(run):
    fact = next(row for row in TRAIN if row[1] == "knows" and row[::-1] in TRAIN)
    kg_dist.update(run, remove=[fact])
    links = kg_dist.load(run).explain(fact[0]).filter(neighbour=fact[2])
    assert set(links["direction"]) == {"incoming"}


def test_random_updates_give_the_facts_and_paths_of_the_graph_that_they_lead_to(run):
    draw, splits = random.Random(0), town_splits()
    facts, people = {*splits["train"], *splits["valid"]}, [f"Person::{n}" for n in (3, 43, 83, 123, "a", "b")]
    pool = [(a, "knows", b) for a in people for b in people if a != b] + [(a, "lives in", "Town::3") for a in people]
    pool = [triple for triple in pool if triple not in splits["test"]]
    for _ in range(6):
        chosen = draw.sample(pool, 12)
        found = kg_dist.update(run, add=chosen[:5] + NEW[:1], remove=chosen[5:])
        assert (found["removed"].item(), found["added"].item()) == (
            len(facts & set(chosen[5:])),
            len({*chosen[:5], NEW[0]} - facts),
        )
        facts = facts - set(chosen[5:]) | {*chosen[:5], NEW[0]}
    model = kg_dist.load(run)
    afresh = model.on_graph(sorted(facts))
    assert rows(model.score(pool).filter("known")) == facts & set(pool)
    for head, relation, tail in [triple for triple in pool if triple in facts]:
        found, expected = (each.paths(head=head, relation=relation, tail=tail, k=10**4) for each in (model, afresh))
        assert sorted(map(str, found.rows())) == sorted(map(str, expected.rows()))


def test_repeating_an_update_changes_nothing_and_undoing_it_leaves_nothing(run, towns):
    absent = [("nobody", "knows", "Person::1"), ("Person::1", "lives in", "Town::2")]
    first = kg_dist.update(run, add=NEW, remove=[HOME, *absent])
    assert counts(first) == {"added": 2, "removed": 1, "not_found": 2, "since_training": 3}
    before = contents(run)
    assert counts(kg_dist.update(run, add=NEW, remove=[HOME])) == {"unchanged": 2, "not_found": 1, "since_training": 3}
    assert contents(run) == before
    assert counts(kg_dist.update(run, add=[HOME], remove=NEW)) == {"added": 1, "removed": 2}
    assert kg_dist.load(run).score(TRAIN[:20]).equals(kg_dist.load(towns).score(TRAIN[:20]))


def test_a_bad_file_changes_nothing(run, tmp_path, cli):
    kg_dist.update(run, add=NEW[:1])
    before, good = contents(run), write_tsv(tmp_path / "good.tsv", NEW)
    ragged, turned = (
        write_tsv(tmp_path / "a.tsv", [HOME, HOME[:2]]),
        write_tsv(tmp_path / "b.tsv", [HOME[::2] + HOME[1:2]]),
    )
    cases = {
        "line 2": (good, ragged),
        "input.columns": (turned, good),
        "both": (good, good),
        "not a file": (good, "x.tsv"),
    }
    for message, (add, remove) in cases.items():
        outcome = cli("update", run, "--add", add, "--remove", remove)
        assert outcome.status == 2 and message in outcome.err
    assert contents(run) == before


@pytest.mark.parametrize("dies_at", ["replace", "unlink"])
def test_a_killed_update_is_whole_or_absent(run, monkeypatch, dies_at):
    def die(*arguments, **named):
        raise SystemExit

    kg_dist.update(run, add=NEW[:1])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "unlink", die)  # A killed process tidies nothing.
        patch.setattr(Path, dies_at, die)
        kg_dist.update(run, add=NEW[1:], remove=[HOME])
    assert len(kg_dist.load(run).changes()) == (1 if dies_at == "replace" else 3)
    kg_dist.update(run, add=[*NEW, ("Person::new", "knows", "Person::4")], remove=[HOME])
    assert len(kg_dist.load(run).changes()) == 4 and len(files.entry_names(run / "model" / "updates")) == 1


def updates_at_once(folder, count):
    added = [(f"Person::new {n}", "lives in", "Town::1") for n in range(count)]
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda triple: kg_dist.update(folder, add=[triple]), added))
    return set(added)


def test_updates_at_once_lose_nothing(run):
    assert updates_at_once(run, 8) == rows(kg_dist.load(run).changes())


def test_updates_in_an_object_store_outlast_another_model(bucket):
    kg_dist.run(TRAIN, out=bucket, options={"model.dim": 8, "train.epochs": 1, "rules.enabled": False})
    added = updates_at_once(bucket, 2)
    kg_dist.run(TRAIN, out=bucket, options={"train.epochs": 2})
    assert rows(kg_dist.load(bucket).changes()) == rows(kg_dist.load(bucket / "model").changes()) == added


def test_updates_outlast_more_epochs_and_stay_out_of_the_runs_figures(run, towns):
    kg_dist.update(run, add=[*NEW, *town_splits()["test"]])
    assert kg_dist.evaluate(run) == kg_dist.evaluate(towns)
    assert kg_dist.evaluate(kg_dist.load(run).with_links(NEW)) == kg_dist.evaluate(towns, links=NEW)
    kg_dist.train(towns.folder.parent / "graph", out=run, options={"train.epochs": 4})
    assert (kg_dist.load(run).score([*NEW, *town_splits()["test"]])["calibrated_score"] == 1).all()


def test_a_sweeps_next_winner_takes_the_updates_over(towns, tmp_path):
    sweep = SweepFolder(tmp_path)
    for number in (0, 1):
        shutil.copytree(towns, sweep.finalist(number).folder)
    sweep.switch_to(0)
    kg_dist.update(tmp_path, add=NEW)
    sweep.switch_to(1)
    assert rows(kg_dist.load(tmp_path).changes()) == set(NEW)


def test_a_damaged_update_is_refused_by_name(run):
    kg_dist.update(run, add=NEW)
    (file,) = (run / "model" / "updates").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(kg_dist.UserError, match=f"{file.name} is missing or damaged"):
        kg_dist.load(run)


def test_what_the_model_cannot_use_yet_is_kept_for_training(run, caplog):
    island, unknown = ("Person::x", "knows", "Person::y"), ("Person::1", "admires", "Person::2")
    kg_dist.update(run, add=[island, unknown, *NEW, ("Person::far", "knows", "Person::new")])
    assert "'admires'" in caplog.text and "train.init_from=RUN" in caplog.text
    model = kg_dist.load(run)
    assert {island, unknown} <= rows(model.changes()) and model.score([island])["known"].item()
    assert np.isnan(model.vectors(["Person::x", "Person::far"])).all(axis=1).tolist() == [True, False]
    assert "Person::x" not in model.predict(head="Person::1", relation="knows", k=500)["tail"]
    assert "Person::x" not in model.discover(k=50)["head"]


def test_it_says_when_training_is_due(run, caplog):
    kg_dist.update(run, remove=TRAIN[:5])
    assert "init_from" not in caplog.text
    kg_dist.update(run, remove=TRAIN[:100])
    assert "% of the graph" in caplog.text


def test_verdicts_on_suggestions_move_the_probability_and_a_feed_does_not(run, tmp_path):
    suggested = kg_dist.load(run).discover("knows", k=60)[TRIPLE].rows()
    judged, others = suggested[:40:2], suggested[1::2]

    def odds(model):
        values = model.score(others)["calibrated_score"].to_numpy()
        return np.median(values / (1 - values))

    def gain(add):
        folder = shutil.copytree(run, tmp_path / str(len(list(tmp_path.iterdir()))))
        kg_dist.update(folder, add=add)
        return odds(kg_dist.load(folder)) / odds(kg_dist.load(run).with_links(add))

    assert gain([(*triple, -1) for triple in judged[:10]]) < 0.7
    assert gain([(*triple, 1 if at > 1 else -1) for at, triple in enumerate(judged)]) > 1.3
    assert gain([(*triple, -1) for triple in judged[:9]]) == gain(judged) == 1


def test_a_run_as_input_trains_on_its_updated_graph(tmp_path):
    dump = pl.DataFrame(town_triples(), TRIPLE, orient="row").with_columns(w=2.0, day=pl.lit("2020-01-02"))
    dump.write_csv(tmp_path / "dump.csv")
    options = {
        "input.weight": "w",
        "input.time": "day",
        "input.entities": [("Person::3", "Ada"), ("Person::new", "Noor")],
    }
    first = kg_dist.run(tmp_path / "dump.csv", out=tmp_path / "first", options=TOWN_OPTIONS | options)
    (tmp_path / "more.csv").write_text("head,relation,tail,w,day\nPerson::1,admires,Person::2,3,2022-03-04\n")
    (tmp_path / "year.csv").write_text("head,relation,tail,w,day\nPerson::1,knows,Person::5,1,2021\n")
    with pytest.raises(kg_dist.UserError, match="the graph's are dates"):
        kg_dist.update(first, add=tmp_path / "year.csv")
    with (tmp_path / "more.csv").open("a") as file:
        file.write("Person::1,admires,Person::2,4,2021-03-04\n")
    kg_dist.update(first, add=tmp_path / "more.csv")
    kg_dist.update(
        first, add=[*((*triple, 1) for triple in NEW), ("Person::1", "knows", "Person::2", -1)], remove=[HOME]
    )
    command = {"out": tmp_path / "second", "options": {"train.init_from": first, "train.epochs": 1}}
    second = kg_dist.run(first, **command)
    before, after = (PreparedGraph(each.folder / "prepared") for each in (first, second))
    assert set(labelled(after)) == {*town_triples(), *NEW, ("Person::1", "admires", "Person::2")} - {HOME}
    assert labelled(after, true=False) == [("Person::1", "knows", "Person::2")]
    assert set(labelled(before, "train")).isdisjoint(labelled(after, "valid", "test"))
    stored = pl.read_parquet(after.folder / "triples" / "*" / "*.parquet")
    found = stored.group_by("weight", pl.col("time").dt.year()).len().sort("weight").rows()
    assert found == [(2, 2020, len(stored) - 1), (7, 2021, 1)]
    model = kg_dist.load(second)
    assert model.changes().is_empty() and model.score([("Person::new", "knows", "Person::3")]).row(0)[-2:] == (
        "Noor",
        "Ada",
    )
    assert kg_dist.run(first, **command).metrics == second.metrics


def test_a_run_as_input_keeps_a_split_of_the_users_own(run, tmp_path):
    kg_dist.update(run, add=NEW)
    second = kg_dist.run(run, out=tmp_path / "second", options={"train.init_from": run, "train.epochs": 1})
    graph, splits = PreparedGraph(second.folder / "prepared"), town_splits()
    assert (labelled(graph, "train"), labelled(graph, "test")) == (sorted(TRAIN + NEW), sorted(splits["test"]))


def test_a_symmetric_fact_is_removed_in_either_direction_from_a_model_without_rules(tmp_path):
    options = {
        "model.dim": 8,
        "train.epochs": 1,
        "rules.enabled": False,
        "split.symmetric": "knows",
        "model.encoder": "plain",
    }
    run, fact = (
        kg_dist.run(TRAIN, out=tmp_path / "first", options=options),
        next(row for row in TRAIN if row[1] == "knows"),
    )
    assert counts(kg_dist.update(run, remove=[fact[::-1], fact], add=NEW))["removed"] == 1
    model = kg_dist.load(run)
    assert model.score([fact, fact[::-1], NEW[1][::-1]])["known"].to_list() == [False, False, True]
    assert len(model.discover(k=5)) == 5
    kg_dist.update(run, remove=[row for row in TRAIN + NEW if row[1] == "knows"])
    later = kg_dist.run(run, out=tmp_path / "next", options={"train.init_from": run, "train.epochs": 1})
    assert "knows" not in PreparedGraph(later.folder / "prepared").relations["label"].to_pylist()


@pytest.mark.parametrize("words", [("true", "false"), ("no", "no"), ("added", "removed")])
def test_a_column_of_verdicts_is_never_passed_over(run, tmp_path, words):
    file = write_tsv(
        tmp_path / "a.tsv", [(*TRIPLE, "verdict"), *((*row, word) for row, word in zip(NEW, words, strict=True))]
    )
    with pytest.raises(kg_dist.UserError, match=r"input\.truth=verdict"):
        kg_dist.update(run, add=file)
    assert kg_dist.update(run, add=file, options={"input.marks": False})["added"].item() == 2


@pytest.mark.parametrize("content", ["", "head,relation,tail\n"])
def test_a_day_may_have_nothing_to_remove_or_nothing_to_add(run, tmp_path, content):
    (empty := tmp_path / "none.csv").write_text(content)
    assert counts(kg_dist.update(run, add=NEW, remove=empty)) == {"added": 2, "since_training": 2}
    assert counts(kg_dist.update(run, add=empty, remove=[])) == {"since_training": 2}


def test_blank_nodes_of_different_updates_stay_apart(run, tmp_path):
    for person in (1, 2, 2):
        (file := tmp_path / "day.nt").write_text(f"_:b0 <knows> <Person::{person}> .")
        kg_dist.update(run, add=file)
    assert kg_dist.load(run).changes()["head"].n_unique() == 2


def test_a_false_triple_with_a_mistyped_label_is_not_counted_as_marked(run, caplog):
    found = kg_dist.update(run, add=[("Person::1", "knows", "Persn::2", -1), ("Person::1", "knows", "Person::2", -1)])
    assert (found["marked_false"].item(), found["not_found"].item()) == (1, 1) and "Persn::2" in caplog.text


def test_vectors_that_were_made_from_added_facts_are_not_tested_on_them(run, tmp_path):
    kg_dist.update(run, add=NEW)
    export = kg_dist.load(run).export(tmp_path / "export")
    options = {"train.init_from": export, "model.dim": 16, "train.epochs": 1, "rules.enabled": False}
    later = kg_dist.run(
        {"train": TRAIN, "test": [*NEW, *town_splits()["test"]]}, out=tmp_path / "next", options=options
    )
    assert later.metrics["test"]["in_earlier_train"] == 2


def test_labels_become_iris_that_a_parser_reads_back():
    given = [("http://a.org/x", "lives in", 'Gene::7 "<é>"'), ("_:b@file 1", "urn:p:1", "http://a.org/has space")] * 2
    content = as_ntriples(pl.DataFrame(given, TRIPLE, orient="row"), "https://kg.test/id")
    first, second = pyoxigraph.parse(content, pyoxigraph.RdfFormat.N_TRIPLES)
    assert [term.value for term in first.triple] == [
        "http://a.org/x", "https://kg.test/id/lives%20in", "https://kg.test/id/Gene%3A%3A7%20%22%3C%C3%A9%3E%22"
    ]  # fmt: skip
    assert isinstance(second.subject, pyoxigraph.BlankNode) and second.predicate.value == "urn:p:1"
    assert second.object.value.startswith("https://kg.test/id/http%3A")


def test_answers_and_added_facts_are_written_as_ntriples(run, cli):
    kg_dist.update(run, add=NEW, remove=[HOME])
    commands = {
        2: ["changes"],
        3: ["discover", "-k", 3],
        4: ["predict", "--head", HOME[0], "--relation", "knows", "-k", 4],
    }
    for count, (name, *words) in commands.items():
        out = cli(name, run, *words, "--format", "ntriples", "--base", "urn:kg:").out
        assert len(list(pyoxigraph.parse(out, pyoxigraph.RdfFormat.N_TRIPLES))) == out.count("<urn:kg:") / 3 == count
    assert "absolute IRI" in cli("changes", run, "--format", "ntriples", "--base", "no iri").err
