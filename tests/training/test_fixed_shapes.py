"""The step that a GPU replays, run on the CPU and compared with the step that the host plans."""

import contextlib
import itertools

import pytest
import torch
from fixed_shapes import record_operations, uncaptured, use_fixed_shapes
from helpers import history, parameters, registered, resolved, town_triples
from kg_dist_example import RelationalEncoder, TuckER

import kg_dist
from kg_dist.core.errors import CaptureInvalidated
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.distributed.group import CPU, Group
from kg_dist.extend import Encoder, ProductScorer
from kg_dist.graph.queries import Queries
from kg_dist.ops.randomness import seeded
from kg_dist.sampling.negatives import Corrupted
from kg_dist.store.graph import PreparedGraph
from kg_dist.training.diagnostics.arithmetic import describe_arithmetic
from kg_dist.training.diagnostics.pace import measure_pace
from kg_dist.training.epochs import Epochs, rate_factor, recorder_for
from kg_dist.training.gpu.device_loader import DeviceLoader, can_draw_on_device
from kg_dist.training.job import Stopped, TrainingJob
from kg_dist.training.step import Trainer
from kg_dist.training.worker import work, work_alone

BASE = {"model.dim": 16, "router.components": 2, "router.neighbours": 2, "router.sampler": "torch", "train.epochs": 2}
BASE |= {"train.batch_size": 14, "train.negatives": 9, "transparse.norm": 2, "transparse.warm_epochs": 1}
BASE |= {"rules.enabled": False}
OWN = {"model.encoder": "relational", "model.scorer": "tucker"}
CASES = {
    "default": {},
    "plain": {"model.encoder": "plain", "model.scorer": "complex", "train.popular_negatives": 0, "train.lr_decay": 0},
    "transparse": {"model.scorer": "transparse", "train.negatives": 3, "train.optimiser": "sgd"},
    "transparse, shared": {"model.scorer": "transparse", "train.loss": "softmax", "train.optimiser": "sgd"},
    "many relations": {"model.scorer": "transparse", "train.batch_size": 3, "train.negatives": 2},
    "own models": OWN | {"train.corruption": "unif", "train.negatives": 3},
    "weighted": {"eval.relations": ["knows"], "train.question_weight": 3, "train.batch_size": 100},
}
FED_BY_THE_HOST = {
    "typed and filtered": {"train.typed_negatives": 0.5, "train.filtered_negatives": True},
    "hidden edges": OWN | {"router.exclude_batch_edges": True, "router.resample": True},
    "false triples": {"train.batch_size": 100},
    "dgl": {"router.sampler": "dgl", "router.resample": True},
}
# The CPU's dropout draws on the host.
RECORDABLE = {"cluster.kernels": "eager", "model.dropout": 0, "model.relation_dropout": 0}


@pytest.fixture(autouse=True)
def own_models():
    with registered(TuckER, RelationalEncoder, Annealed, Rebinding, Averaging):
        yield


@pytest.fixture
def case(request, graph, tmp_path, monkeypatch):
    """Its graph and options."""
    name = request.param
    if name == "dgl":
        pytest.importorskip("dgl")
    if name == "many relations":
        monkeypatch.setattr("kg_dist.training.step.MANY_RELATIONS", 0)
    if name in ("weighted", "false triples"):
        marked = [(*row, 0.5 + n % 3, name == "weighted" or n % 5 > 0) for n, row in enumerate(town_triples())]
        graph = PreparedGraph(kg_dist.prepare(marked, out=tmp_path, options={"input.weight": 3, "input.truth": 4}))
    return graph, resolved(graph, BASE | (CASES | FED_BY_THE_HOST)[name])


def fresh(config, graph):
    trainer = Trainer(config, graph, Group())
    trainer.initialise()
    return trainer


def train(trainer, epochs):
    total, step = 0.0, 0
    for epoch in (1, 2):
        trainer.begin_epoch(epoch)
        for step, loss in epochs.train(epoch, step):  # noqa: B007, B020
            total += loss.item()
    return total, step


def assert_same_state(first, second):
    states = [(each.row_optimiser[:2], each.model.weights(), each.dense_optimiser.moments) for each in (first, second)]
    torch.testing.assert_close(*states, rtol=1e-3, atol=2e-5)


def fixed(config, graph, trainer, record=uncaptured, warn=pytest.fail):
    with pytest.MonkeyPatch.context() as patch:
        use_fixed_shapes(patch.setattr, record)
        return Epochs(config, graph, trainer, warn=warn)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_steps_drawn_on_the_device_equal_planned_steps_on_the_same_draws(case, monkeypatch):
    graph, config = case
    ours, planned = fresh(config, graph), fresh(config, graph)
    epochs, drawn, draw = fixed(config, graph, ours), {}, DeviceLoader.batch

    def noted(loader, given):
        weights = None if given.weights is None else given.weights.clone()
        drawn[int(given.step)] = draw(loader, given), given.triples.clone(), weights
        return drawn[int(given.step)][0]

    monkeypatch.setattr(DeviceLoader, "batch", noted)
    loss, steps = train(ours, epochs)
    drawn = list(drawn.values())

    expected = 0.0
    for step, (batch, triples, weights) in enumerate(drawn):
        triples, entities = triples.numpy(), batch.block.ids[batch.block.seed_nodes]
        queries = Queries.both_sides(triples, graph.relation_count)
        if config.train.corruption != "shared":
            queries = Queries.one_side(
                triples, graph.relation_count, batch.relation_ids.numpy() >= graph.relation_count
            )
        planned.loader.subgraph.negatives.corrupt = lambda *_: Corrupted(queries, entities[batch.negatives].numpy())  # noqa: B023
        on_host = planned.loader.batch(triples, step, None if weights is None else weights.numpy())
        if config.train.popular_negatives == 0 and config.train.corruption == "shared":
            on_host = on_host._replace(logq_corrections=batch.logq_corrections)
        planned.begin_epoch(1 + 2 * step // steps)
        with seeded(derived_seed(config.seed, Purpose.DROPOUT, step, 0), CPU):
            expected += planned.step(on_host, config.train.lr * rate_factor(step / steps, config.train.lr_decay)).item()
    assert len(drawn) == steps == epochs.total_steps and loss == pytest.approx(expected, rel=1e-5)
    assert_same_state(ours, planned)
    assert len({tuple(part.shape for part in batch.block[:3]) for batch, _, _ in drawn}) <= 2


@pytest.mark.parametrize("case", FED_BY_THE_HOST, indirect=True)
def test_steps_that_the_host_feeds_equal_planned_steps(case, monkeypatch):
    graph, config = case
    ours, planned = fresh(config, graph), fresh(config, graph)
    monkeypatch.setattr(DeviceLoader, "batch", None)
    expected = train(planned, Epochs(config, graph, planned))
    assert train(ours, fixed(config, graph, ours)) == pytest.approx(expected, rel=1e-5) and ours.is_captured
    assert_same_state(ours, planned)


class Annealed(ProductScorer):
    name = "annealed"

    def begin_epoch(self, epoch):
        self.heat = 1 / epoch

    def combine(self, anchors, relations):
        return anchors * relations * self.heat


@pytest.mark.parametrize(
    "options",
    [
        {"router.resample": True},
        {"model.scorer": "transe", "train.optimiser": "sgd"},
        {"model.scorer": "annealed"},
        {"train.filtered_negatives": True},
    ],
)
def test_replaying_a_recorded_step_equals_running_it(graph, monkeypatch, options):
    monkeypatch.setattr("kg_dist.training.gpu.capture._COPIED_BYTES", 0)
    config = resolved(graph, BASE | RECORDABLE | options)
    replayed, run = fresh(config, graph), fresh(config, graph)
    epochs = fixed(config, graph, replayed, record_operations)
    assert train(replayed, epochs) == pytest.approx(train(run, fixed(config, graph, run)), rel=1e-6)
    assert describe_arithmetic(replayed)["captured"]
    assert_same_state(replayed, run)


def test_warming_up_for_a_capture_leaves_the_steps_their_dropout(graph):
    def warming_up(work):
        work()
        return work

    config = resolved(graph, BASE | {"model.dropout": 0.3})
    warmed, run = fresh(config, graph), fresh(config, graph)
    assert train(warmed, fixed(config, graph, warmed, warming_up)) == train(run, fixed(config, graph, run))
    assert_same_state(warmed, run)


def failing(work):
    work()
    raise RuntimeError("out of memory")


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (failing, "failed (RuntimeError: out of memory)"),
        (lambda work: lambda: None, "differs from the uncaptured one by 1"),
        (lambda work: lambda: (work(), work()), "differs from the uncaptured one"),
    ],
)
def test_a_faulty_capture_falls_back_with_one_warning_and_harms_nothing(graph, record, words):
    config, warnings = resolved(graph, BASE), []
    fallen, run = fresh(config, graph), fresh(config, graph)
    epochs = fixed(config, graph, fallen, record, warnings.append)
    assert train(fallen, epochs) == train(run, Epochs(config, graph, run))
    assert len(warnings) == 1 and words in warnings[0] and not describe_arithmetic(fallen)["captured"]
    assert_same_state(fallen, run)


@pytest.mark.parametrize("failing_step", [1, 2])
def test_running_out_of_memory_anywhere_in_the_check_falls_back(graph, monkeypatch, failing_step):
    config, warnings, steps, step = resolved(graph, BASE), [], itertools.count(1), Trainer.step

    def short_of_memory(trainer, batch, *arguments, **named):
        loss = step(trainer, batch, *arguments, **named)
        if batch.is_padded and next(steps) == failing_step:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB\nSee the documentation.")
        return loss

    monkeypatch.setattr(Trainer, "step", short_of_memory)
    fallen, run = fresh(config, graph), fresh(config, graph)
    epochs = fixed(config, graph, fallen, warn=warnings.append)
    assert train(fallen, epochs) == train(run, Epochs(config, graph, run))
    assert len(warnings) == 1 and "Tried to allocate 2 GiB" in warnings[0]


def test_an_invalidated_capture_restarts_in_new_processes_without_capture(graph, tmp_path, monkeypatch):
    def invalidated(work):
        raise CaptureInvalidated("failed (CUDA error: operation not permitted)")

    def on_ray(job, threads, report, is_stopping):
        jobs.append(job)
        use_fixed_shapes(monkeypatch.setattr, None)
        work_alone(job, report)

    jobs = []
    use_fixed_shapes(monkeypatch.setattr, invalidated)
    monkeypatch.setattr("kg_dist.cluster.engines.private_ray", contextlib.nullcontext)
    monkeypatch.setattr("kg_dist.cluster.ray_train.train_on_ray", on_ray)
    assert not kg_dist.train(graph.folder, out=tmp_path, options=BASE).metrics["captured"]
    assert [(job.engine, job.config.cluster.capture) for job in jobs] == [("ray", False)]


@pytest.mark.parametrize(
    ("options", "captures"), [({}, True), ({"cluster.capture": False}, False), ({"cluster.kernels": "eager"}, False)]
)
def test_capture_can_be_turned_off_alone(graph, options, captures):
    config = resolved(graph, options)
    assert (recorder_for(config, torch.device("cuda")) is not None, recorder_for(config, CPU)) == (captures, None)


class Rebinding(Annealed):
    name = "rebinding"

    def constrain(self):
        self.relations.data = self.relations.data.clamp(-1, 1)


def test_a_model_that_replaces_its_tensors_is_not_captured(graph):
    config, warnings = resolved(graph, BASE | {"model.scorer": "rebinding"}), []
    fallen, run = fresh(config, graph), fresh(config, graph)
    train(fallen, fixed(config, graph, fallen, lambda work: pytest.fail("recorded"), warnings.append))
    train(run, Epochs(config, graph, run))
    assert len(warnings) == 1 and "in place" in warnings[0]
    assert_same_state(fallen, run)


class Averaging(Encoder):
    """It gives NaN for a seed node without neighbours."""

    name = "averaging"

    def forward(self, rows, block):
        is_real = (block.neighbours >= 0)[:, :, None]
        return (rows[block.neighbours] * is_real).sum(dim=1) / is_real.sum(dim=1)


@pytest.mark.parametrize("is_fed", [False, True])
def test_spare_seed_nodes_look_like_real_ones_to_an_encoder(graph, is_fed):
    config = resolved(graph, BASE | {"model.encoder": "averaging", "train.filtered_negatives": is_fed})
    trainer = fresh(config, graph)
    train(trainer, fixed(config, graph, trainer))
    assert trainer.table.rows.isfinite().all()


def test_a_stopped_run_resumes_to_the_same_model(graph, tmp_path, monkeypatch):
    def run(name, is_stopping=bool):
        (tmp_path / name).mkdir(exist_ok=True)
        config = resolved(graph, BASE | {"model.encoder": "plain"})
        work(TrainingJob(config, graph.folder, tmp_path / name, "local"), Group(), lambda event: None, is_stopping)
        return tmp_path / name

    use_fixed_shapes(monkeypatch.setattr)
    whole = run("whole")
    with pytest.raises(Stopped):
        run("stopped", lambda: True)
    assert history(tmp_path / "stopped") == []
    torch.testing.assert_close(parameters(run("stopped")), parameters(whole), rtol=0, atol=0)


def test_lists_that_do_not_fit_stay_on_the_host(graph):
    config = resolved(graph, BASE)
    subgraph = fresh(config, graph).loader.subgraph
    assert [can_draw_on_device(config, subgraph, free) for free in (10, 2**20)] == [False, True]


def test_the_pace_counts_the_triples_of_its_steps(graph, monkeypatch):
    monkeypatch.setattr("kg_dist.training.diagnostics.pace.CHECKS", 1)
    config = resolved(graph, BASE)
    epochs = fixed(config, graph, trainer := fresh(config, graph))
    pace = measure_pace(config, graph, trainer, epochs)
    assert 13 < pace.triples_per_second * pace.step_seconds <= 14 and pace.busy_fraction is None
