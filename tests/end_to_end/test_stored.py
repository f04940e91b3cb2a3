"""`stored/` has a small run in each format version, as it was written then. Add to it; never write one again."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import kg_dist

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir() if path.is_dir()))
def run(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / request.param)


def test_its_model_gives_the_scores_that_it_gave(run):
    expected, model = pl.read_csv(STORED / f"{run.name}-scores.csv"), kg_dist.load(run)
    assert model.score(expected.drop("score"))["score"].to_list() == pytest.approx(list(expected["score"]), abs=1e-5)
    assert set(model.explain("Person::0")["component"]) == {0, 1}


def test_it_resumes_from_its_checkpoint_and_prepared_graph(run):
    resumed = kg_dist.train(run / "prepared", out=run, config=run / "config.yaml", options={"train.epochs": 4})
    assert resumed.metrics["resumed_from_epoch"] == 3
