import shutil
from contextlib import ExitStack

import pytest
from helpers import HOSTILE_LABEL, HOSTILE_RELATION, TOWN_OPTIONS, town_triples
from playwright.sync_api import expect, sync_playwright
from service_calls import serving

import kg_dist


@pytest.fixture(scope="session")
def served_run(tmp_path_factory):
    """Its first person, all countries and one relation have hostile labels or names."""
    renamed = {"Person::0": HOSTILE_LABEL, "citizen of": HOSTILE_RELATION}
    rows = [tuple(renamed.get(label, label) for label in row) for row in town_triples()]
    names = [(f"Country::{n}", f'=1+1 "><script>document.title="broken"</script> land {n}') for n in range(8)]
    rows = [row for row in rows if row[:2] != (HOSTILE_LABEL, HOSTILE_RELATION)]
    options = TOWN_OPTIONS | {"input.entities": [*names, ("Person::40", "Ada Lovelace")], "split.valid": 0.15}
    options["probability.missing"] = 0.25
    return kg_dist.run(rows, out=tmp_path_factory.mktemp("served"), options=options)


@pytest.fixture(scope="module")
def address(served_run):
    with serving(served_run) as address:
        yield address


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(serving(*arguments))


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    # Without the page's own policy, a script or an image in a label would take effect.
    context, errors, hosts = browser.new_context(bypass_csp=True), [], set()
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: hosts.add(request.url.removeprefix("blob:").split(":")[1]))
    expect.set_options(timeout=30_000)
    yield page
    assert (errors, hosts) == ([], {"//127.0.0.1"})
    assert page.locator("main img, main script, main b, #matches img, #matches script").count() == 0
    assert page.title() != "broken"
    context.close()
