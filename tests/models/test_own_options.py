"""Options that a plug-in declares, on the manual's own example."""

import pickle
import re

import pytest
import torch
from helpers import CHECKOUT, parameters, registered

import kg_dist
from kg_dist.config.parsing import build_config, describe_options
from kg_dist.store.run import RunFolder

STILL = {"model.scorer": "scaled", "model.dim": 8, "train.epochs": 1, "train.lr": 1e-12, "rules.enabled": False}


@pytest.fixture(scope="module", autouse=True)
def manuals_classes():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/extending.md").read_text("utf-8"), re.DOTALL):
        if "\nclass " in block:
            exec(block, names)
    with registered(names["ScaledTuckER"], names["RelationalEncoder"]):
        yield


def core(run):
    return parameters(run)[1]["scorer"]["core"]


def test_an_own_option_reaches_the_model_and_is_stored_resumed_and_inherited(graph, tmp_path, cli):
    plain = kg_dist.train(graph.folder, out=tmp_path / "plain", options=STILL | {"model.encoder": "relational"})
    run = kg_dist.train(graph.folder, out=tmp_path / "run", options=STILL | {"scaled.core_scale": 0.5})
    assert core(run).std().item() == pytest.approx(core(plain).std().item() / 2, rel=0.1)
    torch.testing.assert_close(kg_dist.load(run)._loaded.link_model.scorer.core.data, core(run))
    assert cli("train", graph.folder, "--out", run.folder, "train.epochs=2").status == 0
    assert (
        "scaled.core_scale=0.5 (not 2.0)" in cli("train", graph.folder, "--out", run.folder, "scaled.core_scale=2").err
    )
    later = kg_dist.train(graph.folder, out=tmp_path / "later", options={"train.init_from": run, "train.epochs": 1})
    again = kg_dist.train(graph.folder, out=tmp_path / "again", config=run.folder / "config.yaml")
    for each in (run, later, again):
        assert RunFolder(each.folder).config().flat()["scaled.core_scale"] == 0.5


def test_it_is_listed_and_travels_with_the_other_options():
    assert describe_options()[-1]["key"] == "scaled.core_scale"
    config = pickle.loads(pickle.dumps(build_config(STILL | {"scaled.core_scale": "3"})))
    assert config.flat()["scaled.core_scale"] == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scaled.core_scale": 0}, "scaled.core_scale"),
        ({"scaled.core_scal": 1}, "Did you mean scaled.core_scale"),
    ],
)
def test_a_wrong_one_is_refused(options, words):
    with pytest.raises(kg_dist.UserError, match=words):
        build_config(STILL | options)
