"""The report, and labels that try to be more than text."""

import csv
import html
import io
import os
import re
import shutil
import subprocess

import polars as pl
import pytest
from helpers import clustered_triples
from playwright.sync_api import sync_playwright

import kg_dist
from kg_dist.inference.loaded import LoadedModel
from kg_dist.reporting.findings import findings

pytestmark = pytest.mark.report

PREFIX = '=<script>document.title="hacked"</script><img src=http://127.0.0.1:9/x>{{7*7}}\t\x1b[2J[bold]'
SHOWN = PREFIX.replace("\t", "\\t").replace("\x1b", "\\x1b")
HEAD, RELATION, TAIL = (PREFIX + label for label in ("thing 0.0", "in", "cluster 0"))


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A run that has lost its prepared graph and its checkpoints, and has been moved."""
    rows = pl.DataFrame(
        [[PREFIX + label for label in triple] for triple in clustered_triples()],
        schema=["head", "relation", "tail"],
        orient="row",
    )
    folder = tmp_path_factory.mktemp("report")
    names = rows.select(id="head", name=PREFIX + pl.lit("name of ") + pl.col("head").str.tail(9), type=pl.lit(PREFIX))
    names.unique().write_parquet(folder / "names.parquet")
    run = kg_dist.run(
        rows,
        out=folder / "run",
        options={"train.epochs": 3, "model.dim": 8, "input.entities": folder / "names.parquet"},
    )
    for name in ("prepared", "checkpoints"):
        shutil.rmtree(run.folder / name)
    return run.folder.rename(folder / "moved"), run.metrics


def test_a_run_writes_its_report_and_the_command_writes_it_again(cli, moved):
    folder, metrics = moved
    text = (folder / "report.html").read_text(encoding="utf-8")
    sections = ["Results", "Example predictions", "Strongest rules", "All figures", "Learning curves", "Routing"]
    sections += [
        "By side",
        "By category",
        "By relation",
        "Data",
        "Protocol",
        "Configuration",
    ]
    assert re.findall("<h2>(.*)</h2>", text) == sections
    assert f"{metrics['test']['filtered']['mrr']:.4f}" in text
    (folder / "report.html").unlink()
    assert cli("report", folder).status == 0 and (folder / "report.html").stat().st_size > len(text) / 2
    assert "not a finished run" in cli("report", folder / "model").err


def test_a_run_without_held_out_triples_or_routing_has_a_report_too(dump, tmp_path):
    options = {"split.valid": 0, "split.test": 0, "split.fitting": 0}
    options |= {"model.encoder": "plain", "model.scorer": "transparse"}
    kg_dist.run(dump, out=tmp_path, options=options | {"train.epochs": 1, "model.dim": 4})
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "No triples were held out" in text and "Sparsity against" in text and "not used for ranking" in text
    assert "Protocol" not in text and "known to be true" not in text


def test_the_findings_name_a_loss_to_guessing_and_the_weakest_relations(towns):
    relations = LoadedModel(towns.folder).relations
    sizes = {"knows": (30, 0.2), "lives in": (9, 0.1), "citizen of": (40, 0.5)}
    result = {"by_relation": {name: {"triples": count, "mrr": mrr} for name, (count, mrr) in sizes.items()}}
    lost, unsure, won = (
        list(findings(result | {"filtered": {"mrr": 0.3, "mrr_low": 0.2, "popularity_mrr": guess}}, {}, relations))
        for guess in (0.31, 0.25, 0.1)
    )
    assert "worse than guessing" in lost[0] and "do not show" in unsure[0]
    assert won == lost[1:] and won[0].endswith("lowest MRR on knows (0.20).")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_printed_report_holds_every_row_and_column_and_a_phone_can_read_it(moved):
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((moved[0] / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert min(cell.bounding_box()["width"] for cell in page.locator("td.long").all()) > 240
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins.
        is_cut = "box => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1"
        assert page.evaluate(f"[...document.querySelectorAll('.scroll')].map({is_cut})").count(False) > 5
        assert not page.evaluate(f"[...document.querySelectorAll('.scroll')].some({is_cut})")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_draws_the_charts_loads_nothing_and_shows_labels_as_text(moved, tmp_path):
    # Without the page's own policy, a script or an image in a label would take effect.
    page = re.sub("<meta http-equiv.*", "", (moved[0] / "report.html").read_text(encoding="utf-8"))
    probe = "document.title += [...document.images].map(i => ' ' + i.src.slice(0, 5) + (i.naturalWidth > 0)).join('')"
    (tmp_path / "page.html").write_text(f"{page}<script>onload = () => {probe}</script>", encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert f"<title>frame: kg-dist report{' data:true' * 3}</title>" in dom
    assert dom.count("<script>") == 1 and html.escape(SHOWN, quote=False) in dom


@pytest.mark.parametrize(
    "command",
    [
        ["predict", "--head", HEAD, "--relation", RELATION],
        ["similar", HEAD],
        ["explain", HEAD],
        ["explain", "--head", HEAD, "--relation", RELATION, "--tail", TAIL],
        ["score", "triples.parquet"],
        ["evaluate"],
    ],
    ids=lambda command: f"{command[0]} {len(command)}",
)
def test_a_moved_run_answers_and_its_labels_stay_text(cli, moved, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"head": [HEAD], "relation": RELATION, "tail": TAIL}).write_parquet("triples.parquet")
    table, tsv = (cli(command[0], moved[0], *command[1:], "--format", form) for form in ("table", "tsv"))
    assert table.status == 0 and SHOWN in table.out and "\x1b" not in table.out + table.err + tsv.out
    cells = [cell for row in csv.reader(io.StringIO(tsv.out), delimiter="\t") for cell in row if "script" in cell]
    assert cells and all(cell.startswith("'" + SHOWN) for cell in cells)


def test_exported_labels_are_exact_in_parquet_and_inert_in_the_projectors_table(moved, tmp_path):
    model = kg_dist.load(moved[0])
    assert HEAD in pl.read_parquet(model.export(tmp_path / "a") / "entities")["label"]
    lines = (model.export(tmp_path / "b", format="projector") / "metadata.tsv").read_text(encoding="utf-8").splitlines()
    assert all(line.startswith("'" + SHOWN) and line.count("\t") == 2 for line in lines[1:])
