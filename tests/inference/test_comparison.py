"""`compare`, and its paired interval."""

import json
import statistics

import numpy as np
import pytest
from helpers import town_splits

import kg_dist
from kg_dist.evaluation.metrics import paired_difference

OPTIONS = {"model.dim": 8, "train.epochs": 2, "rules.enabled": False, "prepare.seed": 0, "split.test": 0.2}


@pytest.mark.parametrize(("triples", "most"), [(30, 1), (300, 0.975), (3000, 0.965)])
@pytest.mark.parametrize("changed", [0.05, 1])
def test_the_interval_covers_the_true_difference(triples, most, changed):
    """Triples differ in difficulty, their two sides are alike, and the second model changes some of their ranks."""
    random = np.random.default_rng(0)

    def draw(count):
        difficulty = random.normal(1, 1.5, (count, 1)) + random.normal(0, 0.5, (count, 2))
        gain = random.normal(0.2, 0.7, (count, 1)) * (random.random((count, 1)) < changed)
        return np.ceil(np.exp(difficulty - gain)), np.ceil(np.exp(difficulty))

    truth = np.mean(np.subtract(*(1 / ranks for ranks in draw(2_000_000))))
    covered = np.mean(
        [low <= truth <= high for _, low, high in (paired_difference(*draw(triples)) for _ in range(2000))]
    )
    assert 0.94 <= covered <= (most if changed == 1 else 1)


def test_runs_side_by_side(dump, tmp_path, cli):
    settings = [{}, {"seed": 1}, {"seed": 2}, {"train.epochs": 40}]
    runs = [kg_dist.run(dump, out=tmp_path / str(n), options=OPTIONS | more) for n, more in enumerate(settings)]
    table, own = kg_dist.compare(runs), [run.metrics["test"]["filtered"]["mrr"] for run in runs]
    assert table.columns[:5] == ["run", "mrr", "difference", "difference_low", "difference_high"]
    assert table["mrr"].to_list() == pytest.approx(own)
    assert table["difference"].to_list() == pytest.approx([mrr - own[0] for mrr in own])
    assert table["difference_low"][3] > 0 and "model.dim" not in table.columns
    assert table.select("seed", "train.epochs", "seeds").rows() == [(0, 2, 3), (1, 2, 3), (2, 2, 3), (0, 40, None)]
    expected = statistics.mean(own[:3]), statistics.stdev(own[:3])
    assert table.select("seed_mean", "seed_spread").row(1) == pytest.approx(expected)
    assert json.loads(cli("compare", *(run.folder for run in runs), "--format", "json").out) == table.to_dicts()

    other = kg_dist.run(dump, out=tmp_path / "other", options=OPTIONS | {"prepare.seed": 1})
    with pytest.raises(kg_dist.UserError, match=r"other test triples.*prepare\.seed=0"):
        kg_dist.compare([runs[0], other])
    with pytest.raises(kg_dist.UserError, match="two runs"):
        kg_dist.compare(runs[0])


def test_a_given_split_is_paired_by_label_whatever_the_ids(towns, tmp_path):
    options = OPTIONS | {"seed": 5, "prepare.seed": 5, "split.test": None}
    other = kg_dist.run(towns.folder.parent / "splits", out=tmp_path, options=options)
    table = kg_dist.compare([towns, other])
    assert table["mrr"].to_list() == pytest.approx([run.metrics["test"]["filtered"]["mrr"] for run in (towns, other)])
    assert table["difference_high"][1] < 0 and "seeds" not in table.columns


def test_other_training_data_is_shown_and_a_leak_is_named(towns, tmp_path, caplog):
    splits = town_splits()
    leaky = kg_dist.run(splits | {"train": splits["train"] + splits["test"][:7]}, out=tmp_path, options=OPTIONS)
    table = kg_dist.compare([towns, leaky])
    assert (table["also_in_train"].to_list(), table["train_triples"].diff()[1]) == ([0, 7], 7)
    assert "trained on 7 of the test triples" in caplog.text
