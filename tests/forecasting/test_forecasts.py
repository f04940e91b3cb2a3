"""Forecasts, from a run's figures to a model that follows a stream."""

import datetime
import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
from stream_of_events import BY_TIME, stream

import kg_dist

ROWS, TEST_FROM = stream(), datetime.date(2020, 2, 20)
ASKED = [(f"p{number}", relation, "?") for number in range(8) for relation in ("calls", "visits")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return kg_dist.run(ROWS, out=tmp_path_factory.mktemp("forecasts"), options=BY_TIME)


@pytest.fixture
def own(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def events(*rows):
    return pl.DataFrame(rows, ["head", "relation", "tail", "day"], orient="row")


def test_every_event_of_the_test_period_counts_and_new_ones_stand_apart(run):
    figures, test = run.metrics["test"], ROWS.with_columns(first=pl.col("day").min().over("head", "relation", "tail"))
    test = test.filter(pl.col("day") >= TEST_FROM)
    assert (figures["triples"], figures["repeats"]) == (len(test), (test["day"] > test["first"]).sum())
    assert figures["filtered"]["mrr"] > figures["repeating_the_past"]["mrr"] + 0.05 > 0.4
    assert figures["by_relation"]["visits"]["mrr"] > 0.85 and figures["repeated"]["mrr"] > figures["novel"]["mrr"]
    assert kg_dist.evaluate(run) == figures


def test_what_is_evaluated_is_what_is_served(run, tmp_path):
    kg_dist.evaluate(run, ranks=tmp_path / "ranks.parquet")
    ranks, model = pl.read_parquet(tmp_path / "ranks.parquet").sample(25, seed=0), kg_dist.load(run)
    for row in ranks.rows(named=True):
        answers = model.predict(head=row["head"], relation=row["relation"], k=40, at=row["time"])
        others = ROWS.filter(head=row["head"], relation=row["relation"], day=row["time"].date())["tail"]
        kept = [tail for tail in answers["tail"] if tail == row["tail"] or tail not in others]
        assert 1 + kept.index(row["tail"]) == row["tail_rank"]


def test_adding_later_events_changes_no_earlier_forecast(own):
    def forecasts(at):
        model = kg_dist.load(own)
        return model.predict_many(ASKED, k=40, why=True, at=at), model.paths(
            head="p0", relation="calls", tail="p1", at=at
        )

    before = [forecasts(at) for at in ("2020-02-15", "2020-03-01")]
    later = [(f"p{n}", "calls", other, "2020-03-01") for n in range(8) for other in ("p1", "p9", "newcomer")]
    assert kg_dist.update(own, add=events(*later))["added"].item() == len(later)
    for at, earlier in zip(("2020-02-15", "2020-03-01"), before, strict=True):
        assert all(first.equals(second) for first, second in zip(forecasts(at), earlier, strict=True))
    assert "newcomer" in forecasts("2020-03-02")[0]["tail"]


def test_the_test_period_shapes_nothing(run, tmp_path):
    kept = ROWS.filter((pl.col("day") < TEST_FROM) | (pl.col("relation") == "calls"))
    other = kg_dist.run(kept, out=tmp_path, options=BY_TIME)
    assert other.metrics["valid"] == run.metrics["valid"]
    first, second = (kg_dist.load(each).predict_many(ASKED, at=TEST_FROM, why=True) for each in (run, other))
    assert first.equals(second)


def test_a_model_follows_a_stream_of_repeats_and_can_be_trained_on_it(own, tmp_path):
    head, _, tail, _ = ROWS.filter(relation="calls").sort("day").row(0)
    for day in ("2020-03-01", "2020-03-02"):
        added = [kg_dist.update(own, add=events((head, "calls", tail, day)))["added"].item() for _ in range(2)]
        assert added == [1, 0]
    best = kg_dist.load(own).predict(head=tail, relation="visits", k=1, why=True).row(0, named=True)
    assert best["tail"] == head and f"{tail} <-[calls, 2020-03-02]- {head}, and" in best["reason"]
    options = {"split.valid_from": "2020-02-20", "split.test_from": "2020-03-01"}
    again = kg_dist.run(own, out=tmp_path / "again", options=options | {"train.epochs": 1, "model.dim": 8})
    counts = kg_dist.load(again)._loaded.graph.events["counts"]
    assert (sum(counts.values()), counts["test"]) == (len(ROWS) + 2, 2)


def test_a_removal_or_a_false_row_takes_one_event_and_leaves_the_past(own, tmp_path):
    def past():
        return kg_dist.load(own).predict_many(ASKED, k=40, why=True, at=TEST_FROM)

    early = ROWS.filter(pl.col("day") < TEST_FROM)
    late = ROWS.filter(pl.col("day") >= TEST_FROM).join(early, ["head", "relation", "tail"], "semi")
    before, never = past(), late.head(1).with_columns(day=datetime.date(2031, 1, 1))
    counts = kg_dist.update(own, remove=pl.concat([late[1:], never])).row(0, named=True)
    assert (counts["removed"], counts["not_found"]) == (len(late) - 1, 1)
    kg_dist.update(own, add=late.head(1).with_columns(ok=False), options={"input.truth": "ok"})
    assert past().equals(before) and len(kg_dist.load(own).changes()) == len(late)
    kg_dist.run(own, out=tmp_path / "again", options={"train.epochs": 1, "rules.enabled": False})
    assert len(pl.read_parquet(tmp_path / "again/prepared/events")) == len(ROWS) - len(late)
    kg_dist.update(own, add=late)
    assert kg_dist.load(own).changes().is_empty()
    head, relation, tail, _ = late.row(0)
    kg_dist.update(own, remove=ROWS.filter(head=head, relation=relation, tail=tail))
    assert kg_dist.load(own).score(late[[0, -1]])["known"].to_list() == [False, True]


def test_false_rows_in_the_dump_change_no_earlier_forecast(run, tmp_path):
    false = ROWS.filter(pl.col("day") < TEST_FROM).with_columns(day=datetime.date(2020, 3, 5), ok=False).unique()
    rows = pl.concat([ROWS.with_columns(ok=True), false])
    other = kg_dist.run(rows, out=tmp_path, options=BY_TIME | {"input.truth": "ok"})
    first, second = (kg_dist.load(each).predict_many(ASKED, at=TEST_FROM, why=True) for each in (run, other))
    assert first.equals(second)


def test_an_event_whose_time_is_not_found_is_refused(own):
    other = events(("p1", "calls", "p2", "2020-03-09")).rename({"day": "date"})
    for call in (
        lambda: kg_dist.update(own, add=other),
        lambda: kg_dist.update(own, remove=other),
        lambda: kg_dist.load(own).with_links(other),
        lambda: kg_dist.evaluate(own, other),
    ):
        with pytest.raises(kg_dist.UserError, match="each needs its time"):
            call()
    kg_dist.update(own, add=other, options={"input.time": "date"})
    assert kg_dist.load(own).changes().rows() == [("p1", "calls", "p2", "added", "2020-03-09")]


def test_a_warm_start_moves_the_periods_and_takes_no_forecast_for_a_reranker(run, tmp_path):
    final = {"train.init_from": str(run.folder), "train.epochs": 1, "split.valid": 0, "split.test": 0}
    assert kg_dist.run(run, out=tmp_path / "final", options=final).metrics["test"] is None
    more = [*ROWS.drop("day").rows(), *((f"p{a}", "knows", f"p{b}") for a in range(40) for b in range(a))]
    undated = kg_dist.run(more, out=tmp_path / "undated", options=final)
    assert undated.metrics["rules"]["reranker"]["queries"]


def test_two_moments_leave_one_to_train_on(tmp_path):
    rows = ROWS.with_columns(day=(pl.col("day") >= TEST_FROM).cast(pl.Int64) + 2000).unique()
    found = kg_dist.run(rows, out=tmp_path, options=BY_TIME | {"split.valid_from": None, "split.test_from": None})
    assert found.metrics["valid"] is None and found.metrics["test"]["triples"] == len(rows.filter(day=2001))


def test_a_reasons_facts_occurred_on_their_dates_and_before_the_time(run):
    facts = {(*row[:3], str(row[3])) for row in ROWS.rows() if row[3] < TEST_FROM}
    reasons = kg_dist.load(run).predict_many(ASKED, at=TEST_FROM, why=True)["reason"].drop_nulls()
    steps = [
        step for reason in reasons for step in re.findall(r"(?=\b(p\d+) (<?)-\[(\w+), ([\d-]+)\]-\S* (p\d+))", reason)
    ]
    assert len(steps) >= len(reasons) > 140
    assert {(b, relation, a, day) if back else (a, relation, b, day) for a, back, relation, day, b in steps} <= facts


def test_past_facts_are_answers_and_all_commands_give_one_probability(run, cli):
    model, at = kg_dist.load(run), "2020-02-25"
    answers = model.predict(head="p0", relation="calls", at=at)
    assert answers["known"][0] and 0 < answers["probability"][0] < 1
    assert not model.predict(head="p0", relation="calls", include_known=False, at=at)["known"].any()
    for found in (answers, model.discover("visits", 10, at=at)):
        scored = model.score(found.select("head", "relation", "tail"), at=at)["calibrated_score"]
        assert scored.to_list() == pytest.approx(found["probability"].to_list(), abs=1e-5)
    asked = "--head", "p0", "--relation", "calls", "--at", at, "--format", "json"
    assert [row["tail"] for row in json.loads(cli("predict", run.folder, *asked).out)] == answers["tail"].to_list()
    for command in ("paths", "explain"):
        assert cli(command, run.folder, *asked[:6], "--tail", answers["tail"][0]).status == 0
    assert cli("query", run.folder, "p0", "calls", "?x", "?x", "visits", "p1", "--at", at).status == 0


def test_the_probability_is_about_right_on_later_days(run):
    model, said, happened = kg_dist.load(run), [], []
    days = int(run.metrics["probability"]["horizon"].split()[0])
    for start in (TEST_FROM, TEST_FROM + datetime.timedelta(10 - days)):
        found = model.discover(k=60, at=start)
        window = ROWS.filter(pl.col("day").is_between(start, start + datetime.timedelta(days), "left"))
        said += found["probability"].to_list()
        happened += [row in set(window.drop("day").rows()) for row in found.select("head", "relation", "tail").rows()]
    assert np.mean(said) == pytest.approx(np.mean(happened), abs=0.15)


def test_a_files_events_are_each_asked_from_those_before(run):
    later = events(
        ("p0", "calls", "p1", "2020-03-05"), ("p1", "visits", "p0", "2020-03-06"), ("x", "calls", "p1", "2020-03-06")
    )
    figures = kg_dist.evaluate(run, later)
    assert (figures["triples"], figures["unknown"], figures["by_relation"]["visits"]["mrr"]) == (3, 1, 1)
    with pytest.raises(kg_dist.UserError, match="only those after 2020-02-09"):
        kg_dist.evaluate(run, ROWS)


@pytest.mark.parametrize(
    ("at", "words"),
    [("2020-02-09", "up to 2020-02-09"), ("soon", "Give a date"), ("03/04/2020", "Give a date"), (17.5, "Give a date")],
)
def test_a_time_in_training_or_in_doubt_is_refused(run, at, words):
    with pytest.raises(kg_dist.UserError, match=words):
        kg_dist.load(run).predict(head="p0", relation="calls", at=at)


def test_another_kind_of_model_takes_no_time(towns):
    with pytest.raises(kg_dist.UserError, match=r"split\.by=time"):
        kg_dist.load(towns).discover(at="2020-01-01")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"split.by": "triple"}, r"Add split\.by=time"),
        ({"split.valid_from": "2020-02-25"}, "later than the test"),
        ({"split.valid_from": datetime.date(2019, 1, 1)}, "No triple comes before"),
        ({"split.test_from": 5}, "Give a date"),
    ],
)
def test_periods_that_cannot_be_are_refused(tmp_path, options, words):
    with pytest.raises(kg_dist.UserError, match=words):
        kg_dist.prepare(ROWS, out=tmp_path, options=BY_TIME | options)


@pytest.mark.report
def test_years_a_final_model_and_one_without_rules(run, tmp_path):
    years = ROWS.with_columns(day=1900 + pl.col("day").dt.ordinal_day())
    final = {"split.valid": 0, "split.test": 0, "split.valid_from": None, "split.test_from": None}
    found = kg_dist.run(years, out=tmp_path / "final", options=BY_TIME | final)
    assert found.metrics["test"] is None and "has occurred before" in (tmp_path / "final/report.html").read_text()
    assert re.search(r", 19[56]\d\]", kg_dist.load(found).predict(head="p0", relation="calls", why=True)["reason"][0])
    plain = kg_dist.run(ROWS, out=tmp_path / "plain", options=BY_TIME | {"rules.enabled": False})
    compared = kg_dist.compare([run, plain])["mrr"].to_list()
    assert compared == pytest.approx([each.metrics["test"]["filtered"]["mrr"] for each in (run, plain)])
