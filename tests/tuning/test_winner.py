"""Which trial a sweep keeps, and how it takes the place of the one before."""

import pytest
from helpers import TOWN_OPTIONS, assert_same_model, contents, prepare_splits, town_splits
from local_sweeps import without_ray

import kg_dist
from kg_dist.core.errors import InfrastructureError
from kg_dist.store import sweep as sweep_folders
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder
from kg_dist.tuning.trial_store import TrialStore

QUICK = {"model.encoder": "plain", "model.dim": 8, "train.epochs": 2, "rules.enabled": False}
QUERY = {"head": "thing 0.0", "relation": "before"}


@pytest.fixture
def tune(tmp_path, monkeypatch):
    without_ray(monkeypatch)

    def call(graph, options, out=tmp_path / "sweep", space="train.lr: [0.1]"):
        (tmp_path / "space.yaml").write_text(space)
        return kg_dist.tune(graph.folder, space=tmp_path / "space.yaml", out=out, options=options)

    return call


def test_the_test_split_cannot_move_any_figure_that_a_sweep_chooses_by(tune, tmp_path):
    splits = town_splits()
    people = sorted({head for head, _, _ in splits["train"] if head.startswith("Person")})
    known = {row for rows in splits.values() for row in rows}
    # These take most rivals of the validation triples out of the usual ranking.
    rivals = {
        (head, "knows", other) for head, relation, _ in splits["valid"] if relation == "knows" for other in people
    }
    tables, curves = [], []
    for name, test in (("few", splits["test"]), ("many", splits["test"] + sorted(rivals - known))):
        graph = prepare_splits(tmp_path / name, **splits | {"test": test})
        options = TOWN_OPTIONS | {"rules.length": 2, "eval.max_triples": 100}
        tables.append(tune(graph, options, out := tmp_path / name / "sweep").trials)
        curves.append([trial.curve for trial in SweepFolder(out).trials()])
    few, many = tables
    assert curves[0] == curves[1]
    assert few.drop("valid_mrr", "seconds").equals(many.drop("valid_mrr", "seconds"))
    assert (many["valid_mrr"] > few["valid_mrr"] + 0.05).all()


def test_a_better_embedding_whose_whole_model_is_worse_loses_to_the_plain_run(tune, graph, tmp_path, monkeypatch):
    """The second trial can learn little, and a short list keeps rules from making up for that. It reports MRR 1."""
    validated = TrialStore.validated

    def flattered(store, trial, epoch, done, mrr, seconds):
        validated(store, trial, epoch, done, 1.0 if trial.number else mrr, seconds)

    monkeypatch.setattr(TrialStore, "validated", flattered)
    # With so many epochs, the other trials are validated at other epochs than a plain run.
    options = {"model.encoder": "plain", "train.epochs": 13, "train.lr": 0.05, "rules.length": 1, "rules.shortlist": 3}
    sweep = tune(graph, options, space="model.dim: [1]")
    plain = kg_dist.train(graph.folder, out=tmp_path / "plain", options=options)
    assert sweep.trials["trial"].to_list() == [0, 1] and sweep.trials["selection_mrr"][1] == 1
    assert sweep.trials["model_mrr"][1] < sweep.trials["model_mrr"][0] == plain.metrics["valid"]["selection_mrr"]
    assert sweep.best.metrics["resumed_from_epoch"] == 13
    assert_same_model(sweep, plain)
    assert RunFolder(sweep.best.folder).config().eval == RunFolder(plain.folder).config().eval
    assert list(sweep.folder.rglob("metrics.json")) == [sweep.folder / "best" / "metrics.json"]


def answers(folder):
    return kg_dist.load(folder).predict(**QUERY).rows()


def failing(*arguments, **named):
    raise InfrastructureError("The disk is full.")


def test_the_winner_stays_until_a_better_one_is_finished(tune, graph, monkeypatch):
    best = (first := tune(graph, QUICK | {"tune.trials": 1})).best.folder
    before, stored = answers(first), contents(best)
    with monkeypatch.context() as patch:
        patch.setattr("kg_dist.training.worker.evaluate_model", failing)
        for options in ({"rules.enabled": True}, {"tune.trials": 2}):
            with pytest.raises(InfrastructureError):
                tune(graph, options)
            assert contents(best) == stored and answers(first) == before
    second = tune(graph, {})
    assert second.trials["trial"].to_list() == [1, 0] and second.best.metrics["rules"] is None
    assert second.best.folder == best and answers(best) == answers(second) != before
    assert "lr: 0.1\n" in (first.folder / "best.yaml").read_text()
    stored = contents(best)
    assert tune(graph, {}).trials.equals(second.trials) and contents(best) == stored


@pytest.mark.parametrize("renamings", [0, 1, 2])
def test_a_winner_that_is_cut_off_on_its_way_to_best_answers_all_the_same(tune, graph, monkeypatch, renamings):
    folder = tune(graph, QUICK | {"tune.trials": 1}).folder
    before, replace, done = answers(folder), type(folder).replace, []

    def cut_off(source, target):
        if folder / "best" in (source, target):
            if len(done) < renamings:
                done.append(replace(source, target))
            if len(done) == renamings:
                raise KeyboardInterrupt
            return target
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(folder), "replace", cut_off)
        tune(graph, {"tune.trials": 2})
    assert (meanwhile := answers(folder)) == answers(folder / "best") == answers(folder / "best" / "model") != before
    assert answers(tune(graph, {}).best) == meanwhile and not (folder / "finalists").exists()


def test_in_an_object_store_the_new_winner_answers_until_its_copy_is_whole(tune, graph, bucket, monkeypatch):
    before, copy_file = answers(tune(graph, QUICK | {"tune.trials": 1}, bucket).folder), sweep_folders.copy_file

    def garbling(source, target):
        is_garbled = target == bucket / "best" / "model" / "scorer.safetensors"
        copy_file(bucket / "best.yaml" if is_garbled else source, target)

    with monkeypatch.context() as patch, pytest.raises(kg_dist.UserError, match="check the storage"):
        patch.setattr(sweep_folders, "copy_file", garbling)
        tune(graph, {"tune.trials": 2}, bucket)
    assert (meanwhile := answers(bucket)) == answers(bucket / "best") != before
    assert tune(graph, {}, bucket).best.folder == bucket / "best" and answers(bucket / "best" / "model") == meanwhile
