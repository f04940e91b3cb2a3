"""What holds for the arguments of every command."""

from importlib.metadata import version

import pytest
import typer
from typer.core import TyperOption

from kg_dist.cli import app

COMMANDS = typer.main.get_command(app).commands


def test_the_version(cli):
    assert cli("--version") == (0, f"kg-dist {version('kg-dist')}\n", "")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_is_refused_if_it_is_given_twice(cli, name):
    for flag in COMMANDS[name].params:
        if isinstance(flag, TyperOption) and not flag.multiple:
            word = flag.opts[0]
            twice = [word, word] if flag.is_flag else [word, "1", word, "2"]
            assert cli(name, *twice) == (2, "", f"Error: {word} is given twice. Give it once.\n")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("predict RUN --relation A --tail B --relation=C --tail D", "--relation is given twice"),
        ("predict RUN -k3 -k 4", "-k is given twice"),
        ("run train.epochs=2 --out OUT train.epochs=3", "as train.epochs=2 and as train.epochs=3"),
        ("train GRAPH seed=1 seed=2", "seed is given twice"),
        ("predict RUN --queries FILE input.columns=[0,1,2] input.columns=[2,1,0]", "input.columns is given twice"),
    ],
)
def test_a_repeat_is_refused_before_any_work(cli, tmp_path, monkeypatch, command, words):
    monkeypatch.chdir(tmp_path)
    status, _, err = cli(*command.split())
    assert (status, words in err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    "command",
    [
        "run absent.tsv train.epochs=2 train.epochs=2",
        "predict RUN --head --tail --tail B",
        "predict RUN --head seed=1 --tail seed=2",
        "compare seed=1/run seed=2/run",
    ],
)
def test_what_only_looks_like_a_repeat_reaches_the_command(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for folder in ("seed=1", "seed=2"):
        (tmp_path / folder).mkdir()
    err = cli(*command.split()).err
    assert command.split()[1] in err and "twice" not in err


def test_options_are_checked_together_with_those_that_the_run_has_stored(cli, graph, tmp_path):
    command = ["run", graph.folder, "--out", tmp_path / "run", "model.dim=6", "train.epochs=1", "rules.enabled=false"]
    assert cli(*command)[0] == 2
    assert cli(*command, "router.components=3")[0] == 0
    assert cli(*command)[0] == 0
