"""Sweeps, as far as they need no Ray. `test_ray.py` runs whole ones."""

import pytest
import torch
from helpers import history, prepare_splits, resolved
from safetensors.torch import load_file

import kg_dist
from kg_dist.cluster.capacity import Machine, place_trials
from kg_dist.config import defaults
from kg_dist.config.parsing import build_config, shipped
from kg_dist.runs.sweep_space import space_for
from kg_dist.runs.winner import keep_the_best
from kg_dist.store.sweep import SweepFolder
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work_alone
from kg_dist.tuning.outputs import write_plots, write_table
from kg_dist.tuning.spaces import Choices, Range, load_space
from kg_dist.tuning.trial import train_trial
from kg_dist.tuning.trial_store import TrialStore


@pytest.fixture
def space_of(tmp_path):
    def call(text, options=None, recipe=None):
        (tmp_path / "space.yaml").write_text(text)
        return space_for(tmp_path / "space.yaml", recipe, options, tmp_path / "sweep")

    return call


@pytest.fixture
def trial_store_of(graph, tmp_path):
    return lambda space, data=graph: TrialStore(SweepFolder(tmp_path / "sweep"), data, space)


def play(trial_store, mrr_of=lambda options: 0.5):
    """Every trial ends at once, with the figure that its options give."""
    while trial := trial_store.next_trial():
        trial_store.validated(trial, 1, 1.0, mrr_of(trial.options), 0.0)
        trial_store.end(trial)
    return [trial.options for trial in trial_store.trials]


def begin(trial_store):
    """The first trial gets halfway."""
    trial_store.validated(trial := trial_store.next_trial(), 1, 0.5, 0.3, 0.0)
    trial_store.folder.trial_run(trial.number).begin(trial_store.config(trial), trial_store.graph.fingerprint)


def test_a_space_overrides_the_recipe_and_options_override_both(space_of):
    text = "train: {lr: {low: 1e-3, high: 1, log: true}, epochs: 7, negatives: [8, 2]}\nmodel.dim: [8, 4, 8]\n"
    space = space_of(text + "split.relations: [a, b]", {"train.negatives": 3}, "quick")
    assert space.searched == {"train.lr": Range(0.001, 1.0, True), "model.dim": Choices([4, 8])}
    assert space.fixed == {"train.epochs": 7, "train.negatives": 3, "split.relations": ["a", "b"]}
    assert space.start == {"model.dim": 32, "train.lr": 0.03}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("train.lr: 0.1", "nothing to search"),
        ("train.rl: [1, 2]", "Did you mean train.lr"),
        ("train.lr: [0.1, -1]", "train.lr=-1 is not valid"),
        ("train.lr: []", "needs a list"),
        ("train.lr: {min: 1, max: 2}", "has min, max"),
        ("train.lr: {low: 2, high: 1}", "cannot range from 2 to 1"),
        ("train.margin: {low: 0, high: 1, log: true}", "cannot range from 0"),
        ("train.loss: {low: bce, high: margin}", "not a number"),
        ("split.valid: [0.1, 0.2]", "prepares its graph once"),
        ("router.components: [3, 7]", "does not divide"),
    ],
)
def test_a_faulty_space_is_refused(space_of, text, words):
    with pytest.raises(kg_dist.UserError, match=words):
        space_of(text).any_config()


@pytest.mark.parametrize(
    ("name", "varied"),
    [("router", ["router.components", "router.iterations"]), ("transparse", ["transparse.theta_min", "train.margin"])],
)
def test_eight_trials_of_a_shipped_space_start_with_the_defaults_and_vary_the_rest(trial_store_of, graph, name, varied):
    space = load_space(name, None, {"tune.trials": 8})
    tried, plain = play(trial_store_of(space)), resolved(graph, space.fixed).flat()
    assert name in shipped("--space") and len(tried) == 8
    assert tried[0] == {key: plain[key] for key in space.searched}
    assert all(len({options[key] for options in tried}) > 2 for key in varied)


def test_each_valid_combination_is_tried_once_and_no_other(trial_store_of, space_of):
    space = space_of("model.dim: [6, 10]\nrouter.components: [2, 3, 5]\nrouter.neighbours: [4, 65]\n")
    tried = [tuple(options.values()) for options in play(trial_store_of(space))]
    assert tried[0] == (100, 4, 16)
    assert sorted(tried[1:]) == [(6, 2, 4), (6, 3, 4), (10, 2, 4), (10, 5, 4)]
    assert space.for_preparation().prepare.fanout == 65


def test_later_trials_close_in_on_the_best(trial_store_of, space_of):
    trial_store = trial_store_of(space_of("train.margin: {low: 0, high: 100}", {"tune.trials": 30}))
    margins = [
        options["train.margin"] for options in play(trial_store, lambda o: 1 - abs(o["train.margin"] - 80) / 100)
    ]
    assert sum(abs(margin - 80) < 15 for margin in margins[15:]) >= 10


def test_a_resumed_sweep_finishes_what_was_begun_and_may_grow(trial_store_of, space_of):
    first = trial_store_of(space_of("train.lr: {low: 0.001, high: 1}", {"tune.trials": 2}))
    done, begun = first.next_trial(), first.next_trial()
    first.validated(done, 1, 1.0, 0.5, 0.0)
    first.end(done)
    second = trial_store_of(space_of("train.lr: {low: 0.001, high: 1}", {"tune.trials": 3, "cluster.threads": 1}))
    assert [second.next_trial(), second.next_trial().number, second.next_trial()] == [begun, 2, None]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("train.lr: [0.1, 0.3]", {}, "another search over train.lr"),
        ("train.lr: [0.1, 0.2]\nseed: [1, 2]", {}, "another search over seed"),
        ("train.lr: [0.1, 0.2]", {"seed": 1}, r"seed=0 \(not 1\)"),
        ("train.lr: [0.1, 0.2]", {"train.negatives": 7}, r"train.negatives=512 \(not 7\)"),
    ],
)
def test_a_resumed_sweep_refuses_what_would_change_its_trials(trial_store_of, space_of, text, options, words):
    begin(trial_store_of(space_of("train.lr: [0.1, 0.2]")))
    trial_store_of(space_of("train.lr: [0.1, 0.2]", {"seed": 0, "train.negatives": 512}))
    with pytest.raises(kg_dist.UserError, match=words):
        trial_store_of(space_of(text, options))


def test_a_resumed_sweep_takes_its_stored_options_and_budget(trial_store_of, space_of):
    options = {"seed": 4, "model.dim": 6, "router.components": 3, "rules.length": 1, "tune.trials": 2}
    begin(trial_store_of(space_of("train.lr: [0.1, 0.2]", options | {"cluster.threads": 1})))
    resumed = trial_store_of(space_of("train.lr: [0.1, 0.2]", {"model.dim": 6}))
    assert len(play(resumed)) == 2
    later = resumed.config(resumed.trials[1])
    assert options.items() <= later.given().items() and later.cluster.threads is None
    assert len(play(trial_store_of(space_of("train.lr: [0.1, 0.2]", {"tune.minutes": 60})))) == 3


def test_a_default_that_has_moved_is_kept_only_where_the_search_leaves_it(trial_store_of, space_of, monkeypatch):
    begin(trial_store_of(space_of("model.scorer: [simple, transe]")))
    monkeypatch.setitem(defaults._SIMILARITY, "model.dropout", 0.5)
    play(resumed := trial_store_of(space_of("model.scorer: [simple, transe]")))
    dropouts = {config.model.scorer: config.model.dropout for config in map(resumed.config, resumed.trials)}
    assert dropouts == {"distmult": 0.3, "simple": 0.3, "transe": 0}


def test_a_sweep_that_moves_to_a_gpu_keeps_its_batch_size(trial_store_of, space_of, monkeypatch):
    monkeypatch.setattr("kg_dist.config.defaults._batch_size", lambda triples, batches, is_gpu: 128 if is_gpu else 64)
    begin(trial_store_of(space_of("seed: [1, 2]")))
    moved = trial_store_of(space_of("seed: [1, 2]", {"cluster.gpu": True}))
    assert [moved.config(moved.next_trial()).train.batch_size for _ in range(2)] == [64, 64]


def test_a_sweep_from_an_earlier_run_keeps_what_it_inherited(trial_store_of, space_of, trained):
    begin(trial_store_of(space_of("seed: [1, 2]", {"train.init_from": trained})))
    shared = trial_store_of(space_of("seed: [1, 2]")).shared
    assert (shared.train.init_from, shared.model.dim) == (str(trained.folder), 16)
    assert shared.sources()["model.dim"] == "inherited"


def test_a_space_knows_the_models_that_its_trials_may_need(space_of):
    space = space_of("model.scorer: [quate, simple]\nseed: [1, 2]", {"model.encoder": "plain"})
    assert space.model_names() == {"quate", "simple", "plain"}


def test_a_trial_that_has_not_validated_yet_is_kept_unless_the_options_change(trial_store_of, space_of):
    begun = trial_store_of(space_of("seed: [1, 2]")).next_trial()
    assert trial_store_of(space_of("seed: [1, 2]")).trials == [begun]
    assert trial_store_of(space_of("seed: [1, 3]")).trials == []


def test_the_time_budget_counts_earlier_sittings(trial_store_of, space_of):
    trial_store = trial_store_of(space_of("seed: [1, 2, 3]", {"tune.minutes": 2}))
    trial_store.validated(trial_store.next_trial(), 1, 0.5, 0.5, 0.0)
    trial_store.folder.note(seconds=121)
    assert [trial_store_of(space_of("seed: [1, 2, 3]", {"tune.minutes": n})).has_work() for n in (2, 30)] == [
        False,
        True,
    ]


def test_a_sweep_needs_validation_triples_and_one_result(trial_store_of, space_of, tmp_path):
    with pytest.raises(kg_dist.UserError, match="has none"):
        trial_store_of(
            space_of("seed: [1]"),
            prepare_splits(tmp_path, {"split.valid": 0}, train=[("a", "r", "b")], test=[("b", "r", "a")]),
        )
    trial_store = trial_store_of(space_of("seed: [1]"))
    trial_store.end(trial_store.next_trial(), "It broke.")
    with pytest.raises(kg_dist.UserError, match="It broke"):
        keep_the_best(trial_store, None)


def test_the_table_and_a_plot_for_each_option(trial_store_of, space_of):
    space = space_of("router.components: [2, 5]\ntrain.lr: {low: 0.001, high: 1, log: true}", {"tune.trials": 3})
    play(trial_store := trial_store_of(space), lambda options: options["train.lr"])
    table = write_table(trial_store.folder, trial_store.trials)
    write_plots(trial_store.folder, space, trial_store.trials)
    assert table["selection_mrr"].to_list() == sorted(table["train.lr"], reverse=True)
    assert {file.stem for file in trial_store.folder.plots.glob("*.png")} == {"router.components", "train.lr", "trials"}


def test_trials_share_their_pretraining_and_end_as_a_run_of_their_own(graph, tmp_path):
    sweep, trained, told = SweepFolder(tmp_path), [], []
    base = {"model.encoder": "plain", "model.scorer": "transparse", "model.dim": 8, "train.epochs": 4}
    base |= {"transparse.warm_epochs": 2, "eval.every": 1}
    cases = [{"transparse.theta_min": 0}, {"transparse.matrices": "share"}, {"train.margin": 2}]

    def train(job, report):
        trained.append(job.run.parent.name)
        work_alone(job, report)

    for number, case in enumerate(cases):
        job = TrainingJob(resolved(graph, base | case), graph.folder, sweep.trial_run(number).folder, "local")
        train_trial(job, sweep, train, lambda *figures: told.append(figures[:2]))
    assert trained == ["warm-starts", "trials", "trials", "warm-starts", "trials"]
    assert told == [(3, 0.5), (4, 1)] * 3
    assert not list(tmp_path.rglob("metrics.json"))

    alone = kg_dist.train(graph.folder, out=tmp_path / "alone", options=base | cases[1])
    shared = sweep.trial_run(1)
    assert [epoch["loss"] for epoch in shared.history()] == [epoch["loss"] for epoch in history(alone)]
    last = shared.checkpoints.folder(shared.checkpoints.latest()) / "relations.safetensors"
    torch.testing.assert_close(load_file(last), load_file(alone.folder / last.relative_to(shared.folder)))


@pytest.mark.parametrize(
    ("options", "machines", "expected"),
    [
        ({}, [(2, 0)], (2, 1)),
        ({"cluster.workers": 2}, [(2, 0)], (1, 1)),
        ({"cluster.workers": 2}, [(3, 0), (4, 0)], (3, 1)),
        ({"tune.at_once": 2}, [(8, 0)], (2, 4)),
        ({"cluster.gpu": True}, [(16, 2)], (2, 8)),
        ({"cluster.gpu": True, "tune.trials_per_gpu": 4}, [(16, 2)], (8, 2)),
        ({"cluster.autoscale": True, "tune.at_once": 9}, [(2, 0)], (9, 1)),
    ],
)
def test_no_more_trials_run_at_once_than_have_room_for_all_their_workers(options, machines, expected):
    assert place_trials(build_config(options), [Machine(*m) for m in machines], "here", True, 32) == expected
