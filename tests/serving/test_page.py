"""The page, in a real browser."""

import re
from urllib.parse import urlencode

import pytest
from helpers import HOSTILE_LABEL, HOSTILE_RELATION
from playwright.sync_api import expect

import kg_dist

QUESTION = urlencode({"entity": HOSTILE_LABEL, "relation": HOSTILE_RELATION, "side": "tail", "answer": "Country::0"})
QUESTION += "&any=true"


def resolved(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def tab_to(page, selector):
    for _ in range(60):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"The keyboard does not reach {selector}.")


def test_from_a_name_to_a_drawn_path_and_on_by_keyboard_alone(page, address):
    page.goto(address)
    expect(page.locator("#text")).to_be_focused()
    page.keyboard.type("onerr")
    expect(page.locator("#matches a")).to_contain_text("<img src=x")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#known")).to_contain_text("Town::0")
    resolved(page)
    tab_to(page, "#relation")
    page.locator("#relation").select_option(f"tail {HOSTILE_RELATION}")
    tab_to(page, ".ask button")
    page.keyboard.press("Enter")
    expect(page.locator("#answers > li").first).to_contain_text("</script> land 0")
    resolved(page)
    tab_to(page, ".why")
    page.keyboard.press("Enter")
    expect(page.locator(".paths .path").first).to_contain_text("</script> land 0")
    resolved(page)
    assert "answer=Country%3A%3A0" in page.url and "\u202e" not in page.locator("main").inner_text()
    tab_to(page, ".hop .entity")
    name = page.evaluate("document.activeElement.textContent")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(name)
    page.go_back()
    expect(page.locator(".hop .entity:focus")).to_have_text(name)


def test_a_shared_address_opens_on_a_narrow_screen_and_its_list_downloads(page, address):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(f"{address}/?{QUESTION}")
    expect(page.locator(".paths .remark").first).to_contain_text(re.compile(r"\d+ of \d+ pairs with such a path"))
    too_wide = (
        "[...document.querySelectorAll('*')].filter(e => e.getBoundingClientRect().right > 340).map(e => e.tagName)"
    )
    assert (page.evaluate("document.documentElement.scrollWidth"), page.evaluate(too_wide)) == (340, [])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as CSV").click()
    lines = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    assert len(lines) == 11 and lines[0].startswith("head,relation,tail,score") and "'=1+1" in lines[1]


def test_a_mistake_in_the_address_gets_the_commands_message(page, address):
    page.goto(f"{address}/?{urlencode({'entity': '<b>Persn::1'})}")
    expect(page.locator("#message")).to_contain_text("no entity '<b>Persn::1'. The nearest are")


def test_it_asks_for_the_token_and_works_under_its_own_policy(browser, served_run, serve):
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"{serve(served_run, 'secret')}/?{QUESTION}")
    page.locator("#token").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator(".paths .path").first).to_be_visible(timeout=30_000)
    assert "secret" not in page.url and [text for text in complaints if "401" not in text] == []
    page.close()


def test_closing_an_answer_keeps_the_place_and_a_wrong_relation_keeps_the_entity(page, address):
    page.goto(f"{address}/?{QUESTION}")
    expect(page.locator(".open .why")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#answers > li:not(.open)").first.locator(".why")).to_be_focused()
    expect(page.locator(".path")).to_have_count(0)
    page.goto(f"{address}/?entity=Town::0&relation=nothing")
    expect(page.locator("main [role=alert]")).to_contain_text("no relation 'nothing'")
    expect(page.locator("#known")).to_contain_text("Ada Lovelace")


def test_the_answers_show_the_models_probabilities_and_what_they_rest_on(page, address, served_run):
    answers = kg_dist.load(served_run).predict(head=HOSTILE_LABEL, relation=HOSTILE_RELATION)
    page.goto(f"{address}/?{QUESTION}")
    expect(page.locator(".probability")).to_have_count(10)
    shown = [int(text.strip("<>%")) / 100 for text in page.locator(".probability").all_inner_texts()]
    assert shown == pytest.approx(answers["probability"].to_list(), abs=0.0101)
    expect(page.locator("#basis")).to_contain_text("the graph lacks 25% of its facts")


def test_a_probability_is_never_shown_as_certain_and_may_be_missing(page, address):
    def with_probabilities(route):
        rows = route.fetch().json()
        chances = [0.874, 0.0004, 0.9999, 0.012, 0.0, None]
        route.fulfill(json=[row | {"probability": chance} for row, chance in zip(rows, chances, strict=False)])

    page.route("**/predict?*", with_probabilities)
    page.goto(f"{address}/?{QUESTION}")
    expect(page.locator("#answers > li")).to_have_count(6)
    expect(page.locator(".probability")).to_have_text(["87%", "<1%", ">99%", "1%", "<1%"])


def test_a_search_is_given_up_at_the_next_letter(page, address):
    page.route("**/search?text=A&*", lambda route: None)  # It is never answered.
    page.goto(address)
    resolved(page)
    with page.expect_request("**/search?text=A&*"):
        page.keyboard.type("A")
    with page.expect_event("requestfailed", lambda request: "text=A&" in request.url):
        page.keyboard.type("da")
    expect(page.locator("#matches a").first).to_contain_text("Ada Lovelace")
    expect(page.locator("#message")).to_be_hidden()
