"""The manual's examples, as they are written, on small data of the same shape."""

import gzip
import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
import typer
from helpers import CHECKOUT, clustered_triples
from stream_of_events import BY_TIME, stream

import kg_dist
from kg_dist.cli import app
from kg_dist.config.parsing import build_config, parse_assignments

QUICK = {"model.dim": 8, "train.epochs": 2}
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(encoding="utf-8"), re.DOTALL)
    lines = (shlex.split(line, comments=True) for block in blocks for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["kg-dist"]]


def renamed(names, thing="", cluster=""):
    prefixes = {"thing": thing, "cluster": cluster}
    return [
        [names.get(label, prefixes.get(label.split()[0], "") + label) for label in triple]
        for triple in clustered_triples()
    ]


@pytest.mark.report
def test_the_readme_turns_a_csv_into_predictions_and_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [("head", "relation", "tail"), *renamed({"thing 0.0": "aspirin", "in": "treats"})]
    (tmp_path / "triples.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    run, predict, *others = (cli(*command) for command in commands("README.md"))
    assert [outcome.status for outcome in (run, predict, *others)] == [0] * (2 + len(others))
    assert "aspirin" in predict.out and (tmp_path / "runs/first/report.html").exists()


def test_the_tutorial(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (CHECKOUT / "docs/tutorial.md").read_text(encoding="utf-8")
    compound, disease = re.search(r"--head (\S+) --relation CtD --tail (\S+)", page).groups()
    rows = [
        ("source", "metaedge", "target"),
        *renamed({"thing 0.0": compound, "cluster 1": disease, "in": "CtD"}, "Compound::", "Disease::"),
    ]
    (tmp_path / "hetionet-edges.sif.gz").write_bytes(
        gzip.compress("".join("\t".join(row) + "\n" for row in rows).encode())
    )
    run, *others, serve, changes = commands("docs/tutorial.md")
    outcomes = [cli(*run, "train.epochs=3"), *(cli(*command) for command in others)]
    assert [outcome.status for outcome in outcomes] == [0] * 5, outcomes
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    assert "Serving runs/hetionet at http://127.0.0.1:" in cli(*serve, "--port", 0).err
    kg_dist.update("runs/hetionet", add=[(compound, "CtD", disease)])
    assert f"{compound}\tCtD\t{disease}\tadded" in cli(*changes[:-2]).out
    assert outcomes[1].out.count("\nCompound::") == 5 and "reason" in outcomes[1].out
    assert "path" in outcomes[2].out.splitlines()[0] and "CtD(a, b) if" in outcomes[3].out


@pytest.fixture(scope="module")
def examples_folder(tmp_path_factory):
    """Holds every file and run that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    people = {
        "thing 4.0": "bacterium",
        "thing 0.0": "Ada Brandt",
        "thing 1.0": "Noor Ali",
        "thing 2.0": "aspirin",
        "thing 3.0": "virus",
    }
    names = people | {"cluster 2": "migraine", "in": "treats", "before": "performs_with", "well before": "causes"}
    rows = [["Noor Ali", "occupation", "writer"], ["Noor Ali", "born_in", "Oslo"], ["Oslo", "country", "Norway"]]
    rows = renamed(names, "Compound::", "Disease::") + rows
    dump = pl.DataFrame(rows, ["head", "relation", "tail"], orient="row")
    for name in ("triples.csv", "other.csv", "other-test.csv", "later.csv", "new.csv", "grown/part.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        dump.write_csv(folder / name)
    for name in ("later-facts.tsv", "graph.tsv"):
        dump.write_csv(folder / name, separator="\t")
    dump.head(3).drop("tail").write_csv(folder / "queries.csv")
    dump.write_csv(folder / "edges.csv")
    dump.tail(2).with_columns(correct=False).write_csv(folder / "verdicts.csv")
    dump.head(2).with_columns(tail=pl.lit("virus")).write_csv(folder / "retracted.csv")
    stream().write_csv(folder / "events.csv")
    kg_dist.run(folder / "events.csv", out=folder / "runs/stream", options=BY_TIME)
    for name, more in {"first": {}, "distmult": {}, "complex": {}, "complex-seed-1": {"seed": 1}}.items():
        more |= {"model.scorer": "complex"} if "complex" in name else {}
        kg_dist.run(folder / "triples.csv", out=folder / "runs" / name, options=QUICK | more)
    shutil.copytree(folder / "runs/first", folder / "RUN")
    return folder


@pytest.fixture
def among_examples(examples_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples_folder, tmp_path / "examples"))
    shutil.copy("triples.csv", "umls")


@pytest.mark.parametrize(
    "page",
    [
        *("answers", "data", "evaluation", "extending", "options", "rules", "service"),
        *(pytest.param(page, marks=pytest.mark.ray) for page in ("cluster", "models")),
    ],
)
def test_a_pages_commands(page, cli, among_examples, monkeypatch, request):
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    if page == "extending":
        monkeypatch.syspath_prepend(request.getfixturevalue("installed_example"))
    if page == "data":
        shutil.rmtree("runs/stream")
    for words in commands(f"docs/{page}.md"):
        words, file = (words[:-2], words[-1]) if ">" in words else (words, None)
        if words[0] in ("run", "train", "audit", "tune"):
            words += [f"{key}={value}" for key, value in QUICK.items() if not any(key in word for word in words)]
        outcome = cli(*words, *["--port", 0] * (words[0] == "serve"))
        assert outcome.status == 0, (words, outcome.err)
        if file:
            Path(file).write_text(outcome.out, encoding="utf-8")


def test_no_page_has_commands_that_no_test_runs():
    run = {"README", "tutorial", "answers", "data", "evaluation", "extending", "options", "rules", "service"}
    assert {page.stem for page in PAGES if commands(page)} == run | {"cluster", "models"}


@pytest.mark.parametrize("page", ["commands", "files"])
def test_a_pages_first_program(page, among_examples):
    text = (CHECKOUT / f"docs/{page}.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], names := {})
    assert len(names["entities"] if page == "files" else names["model"].vectors(["virus"]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_its_flags_and_options(page):
    group = typer.main.get_command(app)
    for name, *words in commands(page):
        flags = {flag for parameter in group.commands[name].params for flag in parameter.opts}
        assert {word for word in words if re.fullmatch(r"--?[a-z-]+", word)} <= flags, (name, words)
        if page.name != "extending.md":
            build_config(parse_assignments(word for word in words if "=" in word))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], (
            file,
            anchor,
        )
