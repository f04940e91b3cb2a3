"""The README's and the tutorial's commands, as they are written, on small data of the same shape."""

import gzip
import re
import shlex

import pytest
from helpers import CHECKOUT, clustered_triples

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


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
    run, *others, serve = commands("docs/tutorial.md")
    outcomes = [cli(*run, "train.epochs=3"), *(cli(*command) for command in others)]
    assert [outcome.status for outcome in outcomes] == [0] * 7, outcomes
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    assert "Serving runs/hetionet at http://127.0.0.1:" in cli(*serve, "--port", 0).err
    assert outcomes[1].out.count("\nCompound::") == 5 and "reason" in outcomes[1].out
    assert "path" in outcomes[2].out.splitlines()[0] and "CtD(a, b) if" in outcomes[3].out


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
