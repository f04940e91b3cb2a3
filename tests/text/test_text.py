"""Names, descriptions and numbers, from the dump to the answers."""

import json
import random
import shutil
import sys

import numpy as np
import polars as pl
import pytest
import torch
from helpers import labelled, write_tsv
from tiny_encoder import write_encoder

import kg_dist
from kg_dist import UserError
from kg_dist.config.schema import InputOptions
from kg_dist.core.labels import words_in
from kg_dist.graph.queries import Queries
from kg_dist.ingest.entity_tables import read_entities
from kg_dist.store.graph import PreparedGraph
from kg_dist.text import encoder
from kg_dist.text.numbers import NumberModel
from kg_dist.text.spelling import Mentions, cosine_of
from kg_dist.text.texts import stored_texts
from kg_dist.text.tfidf import tfidf_vectors

OPTIONS = {
    "train.epochs": 3,
    "model.dim": 16,
    "split.valid": 0.15,
    "split.test": 0.1,
    "text.steps": 40,
    "rules.shortlist": 30,
}


def invented(seed=0):
    """Each wine's region is drawn at random, and only its description gives it away."""
    draw = random.Random(seed)
    regions = ["".join(draw.choices("bdfgklmnprstv", k=3)) + "alia" + "abcdefghijklmnopqrst"[n] for n in range(20)]
    wines = [(f"W{n}", draw.randrange(20), draw.randrange(8)) for n in range(500)]
    rows = [
        row for wine, region, shop in wines for row in ((wine, "from", f"R{region}"), (wine, "sold by", f"S{shop}"))
    ]
    table = [(f"R{n}", name.title(), "a region") for n, name in enumerate(regions)]
    table += [(wine, None, f"A dry wine from {regions[region].title()}.") for wine, region, _ in wines]
    return rows, pl.DataFrame(table, ["id", "name", "description"], orient="row"), regions


ROWS, TABLE, REGIONS = invented()
NEW = pl.DataFrame({"id": ["new"], "description": [f"A sweet wine from {REGIONS[7].title()}."]})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return kg_dist.run(ROWS, out=tmp_path_factory.mktemp("text"), options=OPTIONS | {"input.entities": TABLE})


def test_descriptions_give_what_the_links_cannot(run):
    figures = run.metrics["text"]
    assert figures["is_used"] and figures["with"] > figures["without"] + 0.1 and figures["unlinked_mrr"] > 0.4
    asked = {"eval.relations": ["from"], "eval.side": "tail"}
    found = kg_dist.evaluate(run, options=asked)
    assert found["filtered"]["mrr"] > 0.95 and found["by_stage"]["embedding"]["mrr"] < 0.4


def test_a_loaded_model_gives_the_runs_figures(run):
    assert kg_dist.evaluate(run)["filtered"] == pytest.approx(run.metrics["test"]["filtered"], abs=1e-3)


def test_texts_that_say_nothing_are_not_used(tmp_path):
    draw, labels = random.Random(0), sorted({label for row in ROWS for label in row[::2]})
    table = pl.DataFrame({"id": labels, "name": ["".join(draw.choices("abcdefgh", k=9)) for _ in labels]})
    run = kg_dist.run(ROWS, out=tmp_path, options=OPTIONS | {"input.entities": table})
    assert not run.metrics["text"]["is_used"]
    assert not any("text" in name for name in kg_dist.load(run)._loaded.predictor().second.input_names)


def test_an_entity_without_links_gets_answers_and_a_reason(run):
    model = kg_dist.load(run).with_entities(NEW)
    best = model.predict(head="new", relation="from", k=1, why=True).row(0, named=True)
    assert best["tail"] == "R7" and best["probability"] is None
    ranks = [
        model.predict(relation="from", tail=tail, k=600).filter(head="new")["rank"].item() for tail in ("R7", "R8")
    ]
    assert ranks[0] < ranks[1] / 2
    with_a_link = model.with_links([("new", "sold by", "S1")])
    assert with_a_link.predict(head="new", relation="from", k=1).filter(pl.col("probability") > 0.3)["tail"][0] == "R7"
    assert best["reason"] == f'new: its description says: "{NEW["description"].item()}"'
    assert model.score([("new", "from", "R7"), ("new", "from", "R8")])["score"].diff()[1] < 0
    assert "feature" in model.explain(head="new", relation="from", tail="R7")["kind"]
    assert model.explain("new").is_empty()


def test_an_update_stores_new_entities_and_a_later_run_keeps_all_texts(run, tmp_path, cli):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    NEW.write_csv(file := tmp_path / "new.csv")
    assert "R7" in cli("predict", copy, "--entities", file, "--head", "new", "--relation", "from", "-k", 1).out
    assert [kg_dist.update(copy, entities=file)["entities"].item() for _ in range(2)] == [1, 0]
    kg_dist.update(copy, add=[("new", "sold by", "S1")])
    assert kg_dist.load(copy).predict(head="new", relation="from", k=1)["tail"].item() == "R7"
    later = kg_dist.run(copy, out=tmp_path / "later", options=OPTIONS | {"rules.enabled": False})
    assert stored_texts(PreparedGraph(later.folder / "prepared"))["description"].count() == len(TABLE) + 1


def test_empty_long_and_other_scripts_texts_work(run):
    texts = [None, "", "wine " * 50_000, "東京の赤ワイン", "вино 🍷", "\u200b"]
    model = kg_dist.load(run).with_entities(pl.DataFrame({"id": [f"N{n}" for n in range(6)], "description": texts}))
    assert [len(model.predict(head=f"N{n}", relation="from", k=2)) for n in (2, 3, 4)] == [2, 2, 2]
    with pytest.raises(UserError, match="knows nothing"):
        model.predict(head="N1", relation="from")


def test_a_model_without_texts_refuses_new_entities(trained):
    with pytest.raises(UserError, match=r"input\.entities"):
        kg_dist.load(trained).with_entities(NEW)


def test_an_audit_judges_a_triple_whose_entity_has_no_other_link(tmp_path):
    wrong = [(f"L{n}", "from", f"R{n + 1}") for n in range(4)]
    right = [(f"L{n}", "from", f"R{n}") for n in range(4, 16)]
    lonely = pl.DataFrame(
        {"id": [f"L{n}" for n in range(16)], "description": [f"A dry wine from {each}." for each in REGIONS[:16]]}
    )
    options = {key: OPTIONS[key] for key in OPTIONS if not key.startswith("split.")}
    options["input.entities"] = pl.concat([TABLE, lonely], how="diagonal")
    judged = kg_dist.audit(ROWS + wrong + right, out=tmp_path, options=options, folds=2).filter(
        pl.col("head").str.starts_with("L")
    )
    places = judged["head"].is_in(["L0", "L1", "L2", "L3"]).arg_true()
    assert judged["unjudged"].count() == 0 and places.mean() < 3.5  # 1.5 at best, and 7.5 by chance.


@pytest.fixture
def tiny_encoder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return write_encoder(tmp_path / "encoder", REGIONS)


def test_an_encoder_sees_each_text_once(tiny_encoder, tmp_path, monkeypatch):
    seen, model = [], encoder.SentenceEncoder(str(tiny_encoder))._model
    monkeypatch.setattr(
        model, "encode", lambda texts, encode=model.encode, **more: seen.extend(texts) or encode(texts, **more)
    )
    options = OPTIONS | {"input.entities": TABLE, "text.model": tiny_encoder}
    first, second = (kg_dist.run(ROWS, out=tmp_path / name, options=options) for name in "ab")
    assert len(seen) == len(set(seen)) == 40 and first.metrics["test"] == second.metrics["test"]
    assert kg_dist.load(first).with_entities(NEW).predict(head="new", relation="from", k=1)["tail"].item() == "R7"


def test_an_unusable_encoder_is_refused_before_training(tiny_encoder, tmp_path, monkeypatch):
    (tiny_encoder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tiny_encoder / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Model"}]))
    for folder, words in ((tiny_encoder, "code of its own"), (tmp_path / "absent", "Check its name")):
        with pytest.raises(UserError, match=words):
            kg_dist.run(ROWS, out=tmp_path / "run", options=OPTIONS | {"text.model": folder})
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(UserError, match=r"kg-dist\[text\]"):
        kg_dist.run(ROWS, out=tmp_path / "run", options=OPTIONS | {"text.model": "any"})
    assert not (tmp_path / "ran").exists() and not (tmp_path / "run" / "checkpoints").exists()


def test_the_users_own_vectors(tmp_path):
    regions = {head: tail for head, relation, tail in ROWS if relation == "from"} | {
        f"R{n}": f"R{n}" for n in range(20)
    }
    vectors = np.eye(20)[[int(region[1:]) for region in regions.values()]]
    pl.DataFrame({"label": list(regions), "vector": vectors.tolist()}).write_parquet(file := tmp_path / "own.parquet")
    run = kg_dist.run(ROWS, out=tmp_path / "run", options=OPTIONS | {"text.vectors": file})
    assert kg_dist.evaluate(run, options={"eval.relations": ["from"], "eval.side": "tail"})["filtered"]["mrr"] > 0.95


def test_numbers_give_what_the_links_cannot(tmp_path):
    """Each wine won its prize in the year after its own. By chance, the MRR among 31 prizes is 0.13."""
    draw = random.Random(0)
    years = {f"W{n}": draw.randrange(30) for n in range(500)}
    rows = [row for row in ROWS if row[1] == "sold by"] + [
        (wine, "won", f"P{year + 1}") for wine, year in years.items()
    ]
    table = pl.DataFrame(
        {"id": [*years, *(f"P{n}" for n in range(31))], "year": [*years.values(), *range(31)], "type": "thing"}
    )
    run = kg_dist.run(rows, out=tmp_path, options=OPTIONS | {"input.entities": table})
    assert kg_dist.evaluate(run, options={"eval.relations": ["won"], "eval.side": "tail"})["filtered"]["mrr"] > 0.6


def test_a_differences_log_ratio_against_a_count_by_hand():
    values = np.column_stack([np.arange(200.0) % 100, np.zeros(200)])
    anchors = np.random.default_rng(0).permutation(100)
    model = NumberModel.fitted(values, Queries(anchors, np.zeros(100, np.int64), anchors + 100), 1)
    found = model.log_ratios(values, Queries(*np.array([[5], [0], [0]])), np.array([[105, 150]]))[0, :, 1, 0]
    by_chance, edges = np.roll(anchors, 50) - anchors, model.edges[0, 6]
    in_bin = [(edges.searchsorted(by_chance) == edges.searchsorted(each)).sum() for each in (0, 45)]
    assert found == pytest.approx(np.log([101 / (in_bin[0] + 1), 1 / (in_bin[1] + 1)]))


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("http://x.org/a#New_York", "New York"),
        ("City::NewYork", "New York"),
        ("dbr:Apollo_11", "Apollo 11"),
        ("東京", "東京"),
        ("Москва", "Москва"),
        *((label, None) for label in ("Q42", "02226429-n", "/m/0abcd", "Gene::DB00945", "GO:0005515", "_:node", "7")),
    ],
)
def test_a_label_of_words_is_its_own_name(label, words):
    assert pl.select(words_in(pl.lit(label))).item() == words


TEXTS = pl.DataFrame(
    {
        "name": ["oak", "tree", "red wine", "oaken"],
        "description": ["one of the trees", None, "wine aged in oak", "Red wines"],
    }
)


def test_who_names_whom():
    mentions = Mentions(TEXTS)
    pairs = {divmod(key, 2**32) for key in mentions.of(np.arange(4)).tolist()} - {(n, n) for n in range(4)}
    assert pairs == {(0, 1), (1, 0), (2, 0), (0, 2), (3, 2), (2, 3)}
    # " oa" and "oak" are in two names of four; "ak " and the three others of "oaken" in one.
    shared, own = np.log(1 + 4 / 2) ** 2, np.log(1 + 4 / 1) ** 2
    assert cosine_of(mentions.spelling.trigrams, 0, 3) == pytest.approx(
        2 * shared / np.sqrt((2 * shared + own) * (2 * shared + 3 * own))
    )


def test_a_new_texts_vector_is_the_one_that_it_would_have_had():
    assert torch.allclose(tfidf_vectors(TEXTS[2:3], TEXTS), tfidf_vectors(TEXTS, TEXTS)[2:3], atol=1e-6)


def details(graph):
    rows = pl.concat(map(pl.DataFrame, graph.described_parts())).rows()
    return {
        label: (text, {each["attribute"]: each["value"] for each in numbers or ()})
        for label, _, _, text, numbers in rows
    }


def test_tables_documents_and_rdf_give_descriptions_and_numbers(tmp_path):
    expected = {"x:a": ("An apple", {"x:mass": 1.5, "x:born": 2000.5}), "x:b": (None, {})}
    schema, comment = "http://www.w3.org/2001/XMLSchema#", "<http://www.w3.org/2000/01/rdf-schema#comment>"
    rdf = f'<x:a> <x:r> <x:b>; {comment} "Apfel"@de, "An apple"@en;'
    rdf += f'<x:mass> 1.5; <x:code> "7"; <x:born> "2000-07-01"^^<{schema}date> .'
    (tmp_path / "a.ttl").write_text(rdf + ' <x:r> <http://www.w3.org/2000/01/rdf-schema#label> "rests on" .')
    node = {"id": "x:a", "definition": "An apple", "x:mass": 1.5, "x:born": "2000-07-01", "shop_id": 7}
    (tmp_path / "a.json").write_text(json.dumps({"nodes": [node], "links": [{"s": "x:a", "p": "x:r", "o": "x:b"}]}))
    write_tsv(tmp_path / "tables" / "a.tsv", [("id", "description"), ("x:a", "An apple")])
    write_tsv(
        tmp_path / "tables" / "b.tsv", [("id", "attribute", "value"), ("x:a", "x:mass", 1.5), ("x:a", "x:born", 2000.5)]
    )
    wide = write_tsv(
        tmp_path / "wide.tsv", [("id", "description", "x:mass", "x:born"), ("x:a", "An apple", 1.5, "2000-07-01")]
    )
    inputs = [
        (tmp_path / "a.ttl", {}),
        ([("x:a", "x:r", "x:b")], {"input.entities": wide}),
        (tmp_path / "a.json", {}),
        ([("x:a", "x:r", "x:b")], {"input.entities": tmp_path / "tables"}),
    ]
    graphs = [
        PreparedGraph(kg_dist.prepare(given, out=tmp_path / str(n), options=options))
        for n, (given, options) in enumerate(inputs)
    ]
    assert list(map(details, graphs)) == [expected] * 4 and labelled(graphs[0]) == [("x:a", "x:r", "x:b")]
    assert graphs[0].relation_names.to_pylist() == [{"label": "x:r", "name": "rests on"}]


def test_numbers_and_dates_as_spreadsheets_write_them(tmp_path):
    rows = [
        "id;name;height;people;born",
        "a;Ann;1,725;1,250,000;25.03.1970",
        "b;Bob;1,8;950;March 4, 1981",
        "c;Cy;n/a;;1999/1/2",
    ]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    found = read_entities(tmp_path / "a.csv", InputOptions())["numbers"].to_list()
    assert [[each["value"] for each in row] for row in found] == [
        [1.725, 1_250_000, 1970.5],
        [1.8, 950, 1981.5],
        [1999.5],
    ]


def test_a_relations_name_serves_in_queries_and_reasons(tmp_path):
    rows = [(f"a{n}", "P1", f"b{n % 9}") for n in range(60)] + [(f"a{n}", "P2", f"b{n % 9}") for n in range(30)]
    names = write_tsv(tmp_path / "names.tsv", [("P1", "lives in"), ("P2", "works in")])
    options = {"input.relations": names, "train.epochs": 1, "eval.relations": ["P2"]}
    model = kg_dist.load(kg_dist.run(rows, out=tmp_path / "run", options=options))
    best = model.predict(head="a40", relation="works in", candidates=["b4"], why=True).row(0, named=True)
    assert (best["relation"], best["reason"].partition(", and")[0]) == ("P2", "a40 -[lives in]-> b4")
    assert model.paths(head="a40", relation="P2", tail="b4")["facts"][0][0]["relation"] == "P1"
