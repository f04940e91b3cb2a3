"""The whole model: evaluation, `predict` and `score` tell one story, which the test split has no part in."""

import numpy as np
import polars as pl
import pytest
from helpers import TOWN_OPTIONS, as_evaluated, prepare_splits, town_splits
from polars.testing import assert_frame_equal

import kg_dist

SPLITS = town_splits()
EVERYONE = 1000
QUERIES = [
    {"head": "Person::7", "relation": "citizen of"},
    {"relation": "citizen of", "tail": "Country::3"},
    {"head": "Person::11", "relation": "knows"},
    {"head": "Town::2", "relation": "knows"},
]


def train(folder, options=None, **changed):
    graph = prepare_splits(folder, **SPLITS | changed)
    return kg_dist.train(graph.folder, out=folder / "run", options=TOWN_OPTIONS | (options or {}))


def test_rules_beat_a_weak_embedding_on_triples_that_nothing_was_fitted_on(towns):
    for split in ("valid", "test"):
        figures = towns.metrics[split]
        assert figures["filtered"]["mrr"] > figures["by_stage"]["embedding"]["mrr"] + 0.2
        assert figures["by_stage"]["rules"]["mrr"] > 0.5
    assert towns.metrics["rules"]["exact"] and towns.metrics["rules"]["reranker"]["method"] != "embedding"
    assert kg_dist.evaluate(towns)["filtered"] == pytest.approx(towns.metrics["test"]["filtered"])


def test_the_embedding_s_stage_is_the_run_without_rules_and_rules_can_be_added_to_that(towns, tmp_path):
    without = train(tmp_path, {"rules.enabled": False})
    assert without.metrics["test"]["filtered"] == pytest.approx(towns.metrics["test"]["by_stage"]["embedding"])
    assert without.metrics["rules"] is without.metrics["test"]["by_stage"]["rules"] is None
    with pytest.raises(kg_dist.UserError, match=r"rules\.enabled=true"):
        kg_dist.load(without).rules()
    added = kg_dist.train(tmp_path / "graph", out=without.folder, options=TOWN_OPTIONS | {"rules.enabled": True})
    assert added.metrics["test"] == towns.metrics["test"]


@pytest.mark.parametrize("kind", [None, "Person"])
def test_an_evaluated_rank_is_the_answer_s_place_in_the_list_of_all_predictions(towns, tmp_path, kind):
    # Triples without a pattern fall outside the shortlist, and a loop and a training triple have tiers of their own.
    odd = [(f"Person::{n}", "knows", f"Person::{n + 50}") for n in range(8)] + [("Person::3", "knows", "Person::3")]
    asked = [*SPLITS["test"][:12], *odd, next(row for row in SPLITS["train"] if row[1] == "knows")]
    frame = pl.DataFrame(asked, schema=["head", "relation", "tail"], orient="row")
    kg_dist.evaluate(towns, frame, ranks=tmp_path / "ranks.parquet", options={"eval.candidate_type": kind})
    models, true = (
        (kg_dist.load(towns), as_evaluated(towns)),
        {*asked, *(row for rows in SPLITS.values() for row in rows)},
    )
    for row in pl.read_parquet(tmp_path / "ranks.parquet").to_dicts():
        triple = row["head"], row["relation"], row["tail"]
        model = models[triple in SPLITS["test"]]
        for side in ("head", "tail"):
            if row[f"{side}_rank"] is not None:
                given = {part: row[part] for part in ("head", "relation", "tail") if part != side}
                answers = model.predict(**given, k=EVERYONE, include_known=True, candidate_type=kind)
                listed = answers.select("head", "relation", "tail").rows()
                before = listed[: listed.index(triple)]
                assert row[f"{side}_raw_rank"] == 1 + len(before)
                assert row[f"{side}_rank"] == 1 + len(set(before) - true)


@pytest.mark.parametrize("query", QUERIES)
def test_a_score_depends_on_nothing_but_the_query(towns, query):
    model, columns = kg_dist.load(towns), ["head", "relation", "tail", "score"]
    everything = model.predict(**query, k=EVERYONE, include_known=True)
    assert len(everything) == 208 and everything["score"].is_sorted(descending=True)
    for k in (1, 10, 40):
        assert_frame_equal(model.predict(**query, k=k, include_known=True), everything[:k])
        assert_frame_equal(model.predict(**query, k=k)[columns], everything.filter(~pl.col("known"))[:k][columns])
    chosen = everything[[60, 3, 150]]
    limited = model.predict(**query, include_known=True, candidates=chosen["tail" if "head" in query else "head"])
    assert_frame_equal(limited[columns], everything[[3, 60, 150]][columns])


def test_batches_and_score_agree_with_single_queries(towns):
    model = kg_dist.load(towns)
    many = model.predict_many([tuple(query.get(part) for part in ("head", "relation", "tail")) for query in QUERIES])
    assert_frame_equal(many.drop("query"), pl.concat([model.predict(**query) for query in QUERIES]), rel_tol=1e-4)
    triples = [SPLITS["test"][0], SPLITS["train"][0], ("Town::1", "knows", "Country::2")]
    for (head, relation, tail), score in zip(triples, model.score(triples)["score"], strict=True):
        sides = [
            model.predict(head=head, relation=relation, include_known=True, candidates=[tail]),
            model.predict(relation=relation, tail=tail, include_known=True, candidates=[head]),
        ]
        assert score == pytest.approx(pl.concat(sides)["score"].mean(), abs=1e-4)
        relations = model.predict(head=head, tail=tail, include_known=True)
        assert score == pytest.approx(relations.filter(relation=relation)["score"].item(), abs=1e-4)


def test_an_entity_is_its_own_last_answer_unless_the_relation_has_loops(towns, tmp_path):
    query = {"head": "Person::11", "relation": "knows", "k": EVERYONE}
    assert kg_dist.load(towns).predict(**query)["tail"][-1] == "Person::11"
    loops = [(f"Person::{n}", "knows", f"Person::{n}") for n in range(12, 160)]
    run = train(tmp_path, train=SPLITS["train"] + loops[20:], valid=SPLITS["valid"] + loops[:20])
    assert "Person::11" in kg_dist.load(run).predict(**query)["tail"][:3]


def test_a_reversed_triple_does_not_pass(towns):
    true = [row for rows in SPLITS.values() for row in rows if row[1] == "citizen of"]
    model = kg_dist.load(towns)
    assert model.score(true)["above_threshold"].mean() > 0.8
    reverse = model.score([row[::-1] for row in true])
    assert not reverse["above_threshold"].any() and reverse["calibrated_score"].max() < 0.5


@pytest.mark.parametrize("has_rules", [True, False])
def test_another_test_file_changes_no_answer(tmp_path, has_rules):
    other = [(f"Person::{n}", relation, f"Town::{n % 7}") for n in range(60) for relation in ("citizen of", "knows")]
    options = {"rules.enabled": has_rules}
    runs = train(tmp_path / "one", options), train(tmp_path / "other", options, test=other)
    models = list(map(kg_dist.load, runs))
    assert_frame_equal(*(model.score(SPLITS["test"] + other).drop("known") for model in models), check_exact=True)
    for query in QUERIES:
        answers = (model.predict(**query, k=50, include_known=True).drop("known") for model in models)
        assert_frame_equal(*answers, check_exact=True)


def test_without_enough_validation_triples_rules_give_reasons_and_keep_the_embedding_s_order(tmp_path):
    run = train(tmp_path, valid=SPLITS["valid"][:5])
    assert run.metrics["rules"]["reranker"]["method"] == "embedding"
    answers = kg_dist.load(run).predict(head="Person::7", relation="knows", k=100, why=True)
    assert (np.diff(answers["embedding_score"]) <= 1e-6).all() and answers["reason"].count()


def test_the_re_ranker_follows_the_question(tmp_path):
    scope = {"eval.relations": ["citizen of"], "eval.side": "tail", "eval.candidate_type": "Country"}
    run = train(tmp_path, scope)
    asked = sum(relation == "citizen of" for _, relation, _ in SPLITS["valid"])
    assert run.metrics["rules"]["reranker"]["queries"] == asked
    assert run.metrics["test"]["filtered"]["mrr"] > 0.7


def test_a_run_that_dies_after_mining_resumes_without_mining_again(towns, tmp_path, monkeypatch):
    def die(*arguments, **more):
        raise RuntimeError("killed")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="killed"):
        patch.setattr("kg_dist.training.stages.rules.fit_reranker", die)
        train(tmp_path)
    monkeypatch.setattr("kg_dist.training.stages.rules.mine_rules", die)
    resumed = kg_dist.train(tmp_path / "graph", out=tmp_path / "run", options=TOWN_OPTIONS)
    assert resumed.metrics["test"] == towns.metrics["test"]


def test_a_final_model_keeps_the_re_ranker_the_probability_and_the_settled_defaults(towns, tmp_path):
    everything = [row for rows in SPLITS.values() for row in rows if row != (left_out := SPLITS["test"][0])]
    frame = pl.DataFrame(everything, schema=["head", "relation", "tail"], orient="row")
    options = {"train.init_from": towns, "split.valid": 0, "split.test": 0, "train.epochs": 1}
    final = kg_dist.run(frame, out=tmp_path / "final", options=options)
    assert final.metrics["rules"]["reranker"]["method"] == "inherited"
    models = [kg_dist.load(run) for run in (towns, final)]
    earlier, later = (model._loaded for model in models)
    assert later.config.rules == earlier.config.rules and later.config.router == earlier.config.router
    np.testing.assert_array_equal(later.probability.model, earlier.probability.model)
    scored = models[1].score([left_out, ("Person::0", left_out[1], "Town::5")])
    assert scored["calibrated_score"][0] > 0.2 and scored["calibrated_score"][1] < 0.01
    assert models[1].rules()["support"].sum() > models[0].rules()["support"].sum()
