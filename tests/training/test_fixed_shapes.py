"""The step that a GPU replays, run on the CPU and compared with the step that the host plans."""

import pytest
import torch
from fixed_shapes import EVERYTHING_FITS, record_operations, use_fixed_shapes
from helpers import history, parameters, registered, resolved, town_triples
from kg_dist_example import RelationalEncoder, TuckER

import kg_dist
from kg_dist.distributed.group import Group
from kg_dist.extend import Encoder, ProductScorer
from kg_dist.graph.queries import Queries
from kg_dist.sampling.negatives import Corrupted
from kg_dist.store.graph import PreparedGraph
from kg_dist.training import epochs as epochs_module
from kg_dist.training.diagnostics.arithmetic import describe_arithmetic
from kg_dist.training.diagnostics.pace import measure_pace
from kg_dist.training.epochs import FixedShapeEpochs, PlannedEpochs, rate_factor
from kg_dist.training.job import Stopped, TrainingJob
from kg_dist.training.step import Trainer
from kg_dist.training.worker import work

BASE = {"model.dim": 16, "router.components": 2, "router.neighbours": 2, "router.sampler": "torch", "train.epochs": 2}
BASE |= {"train.batch_size": 14, "train.negatives": 9, "transparse.norm": 2, "transparse.warm_epochs": 1}
BASE |= {"rules.enabled": False}
OWN = {"model.encoder": "relational", "model.scorer": "tucker"}
CASES = {
    "default": {},
    "plain": {"model.encoder": "plain", "model.scorer": "complex", "train.popular_negatives": 0, "train.lr_decay": 0},
    "transparse": {"model.scorer": "transparse", "train.negatives": 3, "train.optimiser": "sgd"},
    "transparse, shared": {"model.scorer": "transparse", "train.loss": "softmax"},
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


def fixed(config, graph, trainer, record=None, warn=pytest.fail):
    return FixedShapeEpochs(config, graph, trainer, EVERYTHING_FITS, record, warn)


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_steps_drawn_on_the_device_equal_planned_steps_on_the_same_draws(case):
    graph, config = case
    ours, planned = fresh(config, graph), fresh(config, graph)
    epochs, drawn = fixed(config, graph, ours), []
    draw, take = epochs.loader.batch, epochs.loader.window.take

    def noted(step, size):
        first = int(step) % (epochs.total_steps // 2) * config.train.batch_size
        drawn.append((draw(step, size), *take(first + torch.arange(size))))
        return drawn[-1][0]

    epochs.loader.batch = noted
    loss, steps = train(ours, epochs)

    expected = 0.0
    for step, (batch, triples, weights) in enumerate(drawn):
        triples, entities = triples.numpy(), batch.block.ids[batch.block.seed_nodes]
        queries = Queries.both_sides(triples, graph.relation_count)
        if config.train.corruption != "shared":
            queries = Queries.one_side(
                triples, graph.relation_count, batch.relation_ids.numpy() >= graph.relation_count
            )
        planned.loader.negatives.corrupt = lambda *_: Corrupted(queries, entities[batch.negatives].numpy())  # noqa: B023
        on_host = planned.loader.batch(triples, step, None if weights is None else weights.numpy())
        if config.train.popular_negatives == 0 and config.train.corruption == "shared":
            on_host = on_host._replace(logq_corrections=batch.logq_corrections)
        planned.begin_epoch(1 + 2 * step // steps)
        expected += planned.step(on_host, config.train.lr * rate_factor(step / steps, config.train.lr_decay)).item()
    assert len(drawn) == steps == epochs.total_steps and loss == pytest.approx(expected, rel=1e-5)
    assert_same_state(ours, planned)
    assert len({tuple(part.shape for part in batch.block[:3]) for batch, _, _ in drawn}) <= 2


@pytest.mark.parametrize("case", FED_BY_THE_HOST, indirect=True)
def test_steps_that_the_host_feeds_equal_planned_steps(case):
    graph, config = case
    ours, planned = fresh(config, graph), fresh(config, graph)
    assert (epochs := fixed(config, graph, ours)).loader is None
    assert train(ours, epochs) == pytest.approx(train(planned, PlannedEpochs(config, graph, planned)), rel=1e-5)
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
    epochs.close()
    assert [describe_arithmetic(trainer)["captured"] for trainer in (replayed, run)] == [True, False]
    assert_same_state(replayed, run)


def failing(work):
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
    assert train(fallen, epochs) == train(run, fixed(config, graph, run))
    assert len(warnings) == 1 and words in warnings[0] and not describe_arithmetic(fallen)["captured"]
    assert_same_state(fallen, run)


class Rebinding(Annealed):
    name = "rebinding"

    def constrain(self):
        self.relations.data = self.relations.data.clamp(-1, 1)


def test_a_model_that_replaces_its_tensors_is_not_captured(graph):
    config, warnings = resolved(graph, BASE | {"model.scorer": "rebinding"}), []
    fallen, run = fresh(config, graph), fresh(config, graph)
    train(fallen, fixed(config, graph, fallen, lambda work: pytest.fail("recorded"), warnings.append))
    train(run, fixed(config, graph, run))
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


def test_a_stopped_run_resumes_to_the_same_model_with_its_partitions_streamed(graph, tmp_path, monkeypatch):
    def run(name, is_stopping=bool):
        (tmp_path / name).mkdir(exist_ok=True)
        config = resolved(graph, BASE | {"model.encoder": "plain"})
        work(TrainingJob(config, graph.folder, tmp_path / name, "local"), Group(), lambda event: None, is_stopping)
        return tmp_path / name

    use_fixed_shapes(monkeypatch.setattr)
    whole = run("whole")
    use_fixed_shapes(monkeypatch.setattr, free_bytes=0)
    with pytest.raises(Stopped):
        run("stopped", lambda: True)
    assert history(tmp_path / "stopped") == []
    torch.testing.assert_close(parameters(run("stopped")), parameters(whole), rtol=0, atol=0)


def test_lists_that_do_not_fit_stay_on_the_host(graph):
    config = resolved(graph, BASE)
    assert FixedShapeEpochs(config, graph, fresh(config, graph), 10, None, pytest.fail).loader is None


def test_the_pace_counts_the_triples_of_its_steps(graph, monkeypatch):
    monkeypatch.setattr("kg_dist.training.diagnostics.pace.CHECKS", 1)
    config = resolved(graph, BASE)
    epochs = fixed(config, graph, trainer := fresh(config, graph))
    pace = measure_pace(config, graph, trainer, epochs)
    assert 13 < pace.triples_per_second * pace.step_seconds <= 14 and pace.busy_fraction is None
    assert isinstance(epochs_module.choose_epochs(config, graph, trainer, pytest.fail), PlannedEpochs)
