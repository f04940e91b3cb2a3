"""Defaults that follow the device, an epoch's cost or train's own links."""

import pytest
from helpers import prepare_splits, resolved

import kg_dist
from kg_dist.config import defaults
from kg_dist.config.parsing import build_config
from kg_dist.store.run import RunFolder


def for_sizes(entities, triples, options=None):
    return defaults.for_training(build_config(options or {}), entities, triples)


@pytest.mark.parametrize(
    ("entities", "triples", "sample"), [(14_541, 272_115, 100_000), (10**6, 4 * 10**6, 2048), (10**6, 10**8, 51_200)]
)
def test_the_evaluated_sample_takes_as_many_scores_as_an_epoch(entities, triples, sample):
    assert for_sizes(entities, triples).eval.max_triples == sample


@pytest.mark.parametrize(
    ("triples", "on_cpu", "on_gpu"), [(5216, 256, 256), (86_835, 1024, 1024), (272_115, 1024, 2048)]
)
def test_a_gpu_gets_a_larger_batch_where_an_epoch_has_enough_steps(triples, on_cpu, on_gpu):
    assert [for_sizes(1000, triples, {"cluster.gpu": gpu}).train.batch_size for gpu in (False, True)] == [
        on_cpu,
        on_gpu,
    ]


CHAIN = [(f"a{n}", "next", f"a{n + 1}") for n in range(100)]
NOTHING_HELD_OUT = {"split.valid": 0, "split.test": 0, "input.duplicates": "keep"}


@pytest.mark.parametrize(
    ("more", "weight"),
    [
        ([(tail, "before", head) for head, _, tail in CHAIN[:6]], 0.1),
        ([(tail, "before", head) for head, _, tail in CHAIN[:5]], 0.25),
        (CHAIN[:6], 0.1),
        ([(head, "also", tail) for head, _, tail in CHAIN], 0.25),
        ([(head, "is", head) for head, _, _ in CHAIN], 0.25),
    ],
)
def test_without_validation_triples_train_shows_whether_links_are_recalled(prepare, more, weight):
    """Six pairs are 12 of 106 triples, and five are 10 of 105."""
    assert resolved(prepare(CHAIN + more, NOTHING_HELD_OUT), {}).router.neighbour_weight == weight


def test_a_resumed_run_keeps_a_default_that_has_moved_since(tmp_path, monkeypatch):
    graph = prepare_splits(tmp_path, NOTHING_HELD_OUT, train=CHAIN * 2)
    kg_dist.train(
        graph.folder, out=tmp_path / "run", options={"model.dim": 8, "rules.enabled": False, "train.epochs": 1}
    )
    monkeypatch.setattr(defaults, "_neighbour_weight", lambda is_sparse, leakage: 0.5)
    resumed = kg_dist.train(graph.folder, out=tmp_path / "run", options={"train.epochs": 2})
    assert resumed.metrics["resumed_from_epoch"] == 1
    assert RunFolder(resumed.folder).config().router.neighbour_weight == 0.1
