"""A curator's jobs in the page, on an RDF-like graph with types, a hub, equal names and Chinese."""

import csv
import io
import random
import shutil
from urllib.parse import urlencode

import polars as pl
import pytest
from playwright.sync_api import expect
from service_calls import call, serving
from stream_of_events import BY_TIME, stream

import kg_dist

BASE = "http://example.org/a/very/long/shared/prefix/"
TREATS, TARGETS, RESEMBLES, LISTED = (BASE + name for name in ("treats", "targets", "resembles", "listedIn"))
CHINESE, QUICK = "复方甘草口服溶液和其他很长的名字" * 2, {"model.dim": 8, "train.epochs": 2, "text.enabled": False}


def iri(kind, number):
    return f"{BASE}{kind}_{number}"


def write_graph(folder):
    draw, rows = random.Random(0), [(iri("Note", n), LISTED, BASE + "Z%C3%BCrich") for n in range(1100)]
    for n in range(60):
        rows += [
            (iri("Drug", n), TARGETS, iri("Gene", n % 12)),
            (iri("Drug", n), RESEMBLES, iri("Drug", (n + 12) % 60)),
        ]
        rows += [(iri("Drug", n), TREATS, iri("Disease", n % 12 + 12 * k)) for k in range(3) if draw.random() < 0.8]
    rows.remove((iri("Drug", 0), TREATS, iri("Disease", 24)))
    names = {iri("Disease", 30): "Springfield fever", iri("Disease", 31): "Springfield fever", iri("Gene", 0): CHINESE}
    labels = sorted({label for row in rows for label in row[::2]})
    table = pl.DataFrame({"id": labels}).with_columns(
        name=pl.col("id").replace_strict(names, default=None),
        type=pl.col("id").str.extract(r"/([A-Za-z]+)_"),
        description=pl.when(pl.col("id") == iri("Disease", 0)).then(pl.lit("A <b>mild</b> fever.")),
    )
    file = folder / f"{'a-graph-with-a-very-long-name-' * 4}.csv"
    pl.DataFrame(rows, ["head", "relation", "tail"], orient="row").write_csv(file)
    split = {"split.symmetric": [RESEMBLES], "split.relations": [TREATS], "split.valid": 0.25}
    return file, QUICK | split | {"input.entities": table}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    file, options = write_graph(folder := tmp_path_factory.mktemp("curated"))
    return kg_dist.run(file, out=folder / "run", options=options)


@pytest.fixture(scope="module")
def address(run):
    with serving(run) as address:
        yield address


def opened(page, address, **asked):
    page.goto(f"{address}/?{urlencode(asked)}")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path(), list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))


def test_predict_more_gives_answers_of_the_relations_type_by_short_names(page, address):
    opened(page, address, entity=iri("Disease", 0))
    expect(page.locator("h1")).to_have_text("Disease_0")
    expect(page.locator("#description")).to_have_text("A <b>mild</b> fever.")
    page.get_by_role("link", name="predict more").click()
    expect(page.locator("#type")).to_have_value("Drug")
    expect(page.locator(".answer .probability")).to_have_count(10)
    assert all(name.startswith("Drug_") for name in page.locator(".answer > :first-child").all_inner_texts())
    assert "example.org" not in page.locator("#answers").inner_text()
    page.locator("#type").select_option("")
    page.locator("#count").select_option("200")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator("#answers > li")).to_have_count(200)
    expect(page.locator("#type")).to_have_value("")


@pytest.mark.parametrize(
    ("typed", "first", "has_more"),
    [
        ("zürich", "Zürich", False),
        ("fevre springfield", "Springfield fever (Disease_3", False),
        ("drug 1", "Drug_1 ", True),
    ],
)
def test_the_search_forgives_and_says_when_there_are_more(page, address, typed, first, has_more):
    opened(page, address)
    page.locator("#text").fill(typed)
    expect(page.locator("#matches a").first).to_contain_text(first)
    assert ("There are more" in page.locator("#matches").inner_text()) == has_more


def test_a_hub_shows_all_its_facts_by_pages(page, address):
    opened(page, address, entity=BASE + "Z%C3%BCrich")
    for shown in (512, 1012, 1100):
        page.locator(".more").click()
        expect(page.locator(".chips li")).to_have_count(shown)
    expect(page.locator(".more")).to_be_hidden()
    assert len(set(page.locator(".chips li").all_inner_texts())) == 1100


def test_the_notes_are_true_of_a_symmetric_relation_and_without_rules(page, address, serve, tmp_path):
    opened(page, address, entity=iri("Drug", 0), relation=RESEMBLES, side="head")
    assert "No such fact" not in page.locator("main").inner_text()
    assert page.locator("#relation option", has_text="resembles").count() == 1
    file, options = write_graph(tmp_path)
    plain = kg_dist.run(file, out=tmp_path / "run", options=options | {"rules.enabled": False})
    opened(page, serve(plain), entity=iri("Drug", 0), relation=TREATS)
    text = page.locator("main").inner_text()
    assert "gives no reasons" in text and "check their reasons" not in text and "no reason among" not in text


def test_the_download_has_the_rows_on_the_screen_after_the_model_has_changed(page, run, serve, tmp_path):
    own = shutil.copytree(run, tmp_path / "run")
    opened(page, address := serve(own, None, True), entity=iri("Drug", 0), relation=TREATS)
    shown = [link.get_attribute("title") for link in page.locator(".answer > :first-child").all()]
    assert page.request.post(f"{address}/facts", data={"add": [[iri("Drug", 0), TREATS, shown[0]]]}).ok
    assert [row["tail"] for row in downloaded(page, "Download as CSV")[1]] == shown


def test_paths_fit_any_width_and_no_caption_lies_under_a_node(page, address):
    opened(page, address, entity=iri("Drug", 0), relation=TREATS)
    page.locator(".why").first.click()
    expect(page.locator(".paths")).to_contain_text("Drug_0")
    faults = """() => {
      const boxes = [...document.querySelectorAll('.paths .entity, .paths .step, header > *')]
        .map(e => e.getBoundingClientRect());
      const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
      return [
        boxes.some((a, at) => boxes.slice(0, at).some(b => overlap(a, b))),
        [...document.querySelectorAll('.entity')].some(e => e.scrollWidth > e.clientWidth + 1),
        document.documentElement.scrollWidth > innerWidth, document.getElementById('text').clientWidth < 150,
      ];
    }"""
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(faults) == [False] * 4
    assert CHINESE in page.locator("#known").inner_text()


def test_going_back_finds_the_place_and_an_error_is_in_sight_until_it_is_over(page, address):
    opened(page, address, entity=iri("Drug", 0), relation=TREATS, any="true", k=200)
    link = page.locator(".answer > :first-child").nth(60)
    link.scroll_into_view_if_needed()
    top, name = page.evaluate("scrollY"), link.inner_text()
    link.click()
    expect(page.locator("h1")).to_have_text(name)
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(page.locator(".answer > :focus")).to_have_text(name)
    assert page.evaluate("scrollY") == top > 1000
    opened(page, address, entity=BASE + "Z%C3%BCrich")
    page.locator(".more").click()
    expect(page.locator(".chips li")).to_have_count(512)
    page.route("**/facts?*", lambda route: route.abort(), times=1)
    page.locator(".more").click()
    expect(page.locator("#message")).to_be_in_viewport()
    page.locator(".more").click()
    expect(page.locator("#message")).to_be_hidden()


def test_the_token_is_hidden_and_a_new_tab_is_not_asked_for_it(page, run, serve):
    opened(page, address := serve(run, "secret"))
    expect(page.locator("#token")).to_have_attribute("type", "password")
    page.locator("#token").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("This graph has")
    opened(other := page.context.new_page(), address, entity=iri("Drug", 0))
    expect(other.locator("h1")).to_have_text("Drug_0")
    assert "secret" not in other.evaluate("JSON.stringify([localStorage, document.cookie])")


def test_missing_facts_are_reviewed_by_one_key_with_undo_and_a_download(page, run, serve, tmp_path):
    own = shutil.copytree(run, tmp_path / "run")
    first, second = kg_dist.load(own).discover(TREATS).select("head", "relation", "tail").rows()[:2]
    opened(page, serve(own, None, True), review="facts", relation=TREATS)
    expect(page.locator("#queue > li").first.locator(".probability")).to_contain_text("%")
    page.keyboard.type("ara")
    expect(page.locator("#tally")).to_have_text("2 accepted, 1 rejected")
    page.keyboard.type("u")
    expect(page.locator(".accepted")).to_have_count(1)
    assert set(kg_dist.load(own).changes().rows()) == {(*first, "added"), (*second, "false")}
    rows = downloaded(page, "Download the decisions")[1]
    assert [(row["tail"], row["correct"]) for row in rows] == [(first[2], "true"), (second[2], "false")]


def test_only_the_accepted_duplicates_are_merged_by_their_download(page, run, serve, address, tmp_path):
    opened(page, address, review="duplicates")
    assert "--edits" in page.locator("main").inner_text() and not page.get_by_role("button", name="Accept").count()
    opened(page, serve(run, None, True), review="duplicates")
    page.keyboard.type("rar")
    expect(page.locator("#tally")).to_have_text("1 accepted, 2 rejected")
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 accepted, 2 rejected")
    decisions, rows = downloaded(page, "Download the decisions")
    file, _ = write_graph(tmp_path)
    graph = kg_dist.prepare(
        file, out=tmp_path / "graph", options={"input.same_as": shutil.copy(decisions, tmp_path / "d.csv")}
    )
    assert pl.read_parquet(graph / "aliases.parquet").rows() == [(rows[1]["other"], rows[1]["entity"])]


def test_a_graph_with_times_is_asked_as_of_a_date(page, serve, tmp_path):
    run = kg_dist.run(stream(), out=tmp_path, options=BY_TIME)
    opened(page, serve(run), entity="p0", relation="calls", at="2020-01-05")
    expect(page.locator("main [role=alert]")).to_contain_text("trained on events up to 2020-02-09")
    page.locator("#at").fill("2020-02-15")
    page.keyboard.press("Enter")
    expected = kg_dist.load(run).predict(head="p0", relation="calls", at="2020-02-15")["tail"].to_list()
    expect(page.locator(".answer > :first-child")).to_have_text(expected)
    expect(page.locator("#answers > li").first).to_contain_text("has occurred before")
    expect(page.locator("#known h2")).to_contain_text("before 2020-02-15")


def test_the_service_takes_events_only_with_their_times(serve, tmp_path):
    address = serve(run := kg_dist.run(stream(), out=tmp_path, options=BY_TIME), None, True)
    assert call(address, "/facts", body={"add": [["p0", "calls", "p1"]]})[0] == 400
    event = {"head": "p0", "relation": "calls", "tail": "p1", "time": "2020-03-05"}
    assert call(address, "/facts", body={"add": [event]})[1]["added"] == 1
    assert call(address, "/changes")[1] == kg_dist.load(run).changes().to_dicts() == [event | {"change": "added"}]
