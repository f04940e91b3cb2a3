"""What each part may import. A module set to None in `sys.modules` cannot be imported."""

import subprocess
import sys
import zipfile

from helpers import CHECKOUT

import kg_dist


def run_without(modules, code, *arguments):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    return subprocess.run([sys.executable, "-c", blocked + code, *map(str, arguments)], capture_output=True, text=True)


def test_training_needs_neither_ray_nor_polars_nor_dgl(graph, tmp_path):
    code = """
from pathlib import Path
from kg_dist.config import defaults, parsing as options
from kg_dist.store.run import RunFolder
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work_alone
config = defaults.for_training(options.build_config({"train.epochs": 1}), 70, 500)
work_alone(TrainingJob(config, Path(sys.argv[1]), Path(sys.argv[2]), "local"), lambda event: None)
print(RunFolder(Path(sys.argv[2])).metrics()["sampler"])
"""
    result = run_without(["ray", "polars", "dgl"], code, graph.folder, tmp_path)
    assert result.stdout == "torch\n", result.stderr


def test_the_self_check_needs_neither_ray_nor_polars_nor_dgl(graph):
    code = (
        "from kg_dist import cli; from kg_dist.training.diagnostics import self_check; self_check.TURNS = 1; cli.main()"
    )
    result = run_without(["ray", "polars", "dgl"], code, "self-check", graph.folder, "model.dim=8")
    assert result.returncode == 0 and "whole step" in result.stdout, result.stderr


def test_predicting_needs_neither_ray_nor_dgl_and_numba_only_for_rules(trained, graph, tmp_path):
    code = "import kg_dist; print(len(kg_dist.load(sys.argv[1]).predict(head='thing 0.0', relation='in')))"
    without_rules = kg_dist.train(graph.folder, out=tmp_path, options={"train.epochs": 1, "rules.enabled": False})
    for run, absent in ((trained, ["ray", "dgl"]), (without_rules, ["ray", "dgl", "numba"])):
        result = run_without(absent, code, run.folder)
        assert result.stdout == "10\n", result.stderr


def test_help_and_a_mistyped_option_import_nothing_heavy():
    heavy, code = ["torch", "ray", "polars"], "from kg_dist.cli import main; main()"
    assert "predict" in run_without(heavy, code, "--help").stdout
    assert "train.epochs" in run_without(heavy, code, "run", "train.epoch=1").stderr


def test_the_wheel_holds_one_package_and_its_recipes(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert [entry.name for entry in (tmp_path / "site").iterdir() if entry.suffix != ".dist-info"] == ["kg_dist"]
    code = "sys.path.insert(0, sys.argv[1]); from kg_dist.config.parsing import shipped\n"
    code += "print(shipped('--config')['quick'])"
    assert run_without([], code, tmp_path / "site").stdout.startswith(str(tmp_path / "site" / "kg_dist" / "recipes"))
