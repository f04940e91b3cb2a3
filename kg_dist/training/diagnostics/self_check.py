"""Checks a device's kernels against their formulas, and times both. Needs neither Ray, Polars nor DGL."""

import importlib.util
import itertools
import logging
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from kg_dist.config import defaults
from kg_dist.config.parsing import build_config, with_defaults, with_values
from kg_dist.config.schema import Config
from kg_dist.core.errors import CaptureInvalidated, UserError
from kg_dist.core.paths import Location, locate
from kg_dist.distributed.group import Group
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.blocks import Block
from kg_dist.graph.options import adopt_graph_options, resolve_for_graph
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER, Kernels, fused_kernels
from kg_dist.ops.checks import fault
from kg_dist.ops.randomness import seeded
from kg_dist.sampling.triples import shuffled_batches
from kg_dist.store.graph import PreparedGraph, WeightedTriples
from kg_dist.training.diagnostics.pace import measure_pace
from kg_dist.training.epochs import Epochs
from kg_dist.training.gpu.capture import count_waits
from kg_dist.training.step import Trainer

log = logging.getLogger(__name__)

TURNS, REPEATS = 7, 20
# Without a graph, the sizes are FB15k-237's.
_ENTITIES, _TRIPLES, _ROWS_PER_STEP, _SEED_NODES_PER_STEP = 14_541, 272_115, 9_300, 2_000
# Dropout draws the same in both, so only rounding, bfloat16's too, parts their losses.
_LOSS_TOLERANCE = 0.01


class Finding(NamedTuple):
    check: str
    passed: bool | None
    """None for a measurement."""
    result: str


def check_device(prepared: Location | None, options: Mapping[str, Any]) -> list[Finding]:
    config = with_defaults(build_config(options), {"cluster.gpu": torch.cuda.is_available()})
    device = _device(config)
    graph = None if prepared is None else PreparedGraph(locate(prepared))
    if graph:
        config = resolve_for_graph(adopt_graph_options(config, graph), graph)
    else:
        config = defaults.for_training(config, _ENTITIES, _TRIPLES)
    torch.set_num_threads(config.cluster.threads or torch.get_num_threads())
    name = torch.cuda.get_device_name(device) if config.cluster.gpu else f"{platform.machine()} CPU"
    findings = [Finding("device", None, f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}")]
    log.info("Checking the kernels on: %s. The first time, they are compiled.", name)

    kernels = fused_kernels(device)
    for name in (name for name in Kernels._fields if getattr(kernels, name) is not getattr(EAGER, name)):
        found = fault(kernels, name, config, device)
        findings.append(Finding(f"kernel {name}", found is None, found or "equals its formula"))
    if any(finding.passed is False for finding in findings):
        return findings
    if graph is None:
        log.info("Give a prepared graph to check and time whole steps too.")
        return [*findings, *_routing(config, kernels, to_device(_random_block(config), device))]
    return [*findings, *_steps(config, graph, device)]


def _device(config: Config) -> torch.device:
    if not config.cluster.gpu:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError("torch sees no GPU here. Install a CUDA build of torch, or use cluster.gpu=false.")
    if not importlib.util.find_spec("triton"):
        raise UserError("The GPU kernels need Triton. Install the version that your torch asks for.")
    return torch.device("cuda:0")


def _random_block(config: Config) -> Block:
    random, shape = torch.Generator().manual_seed(0), (_SEED_NODES_PER_STEP, config.router.neighbours)
    seed_nodes = torch.randperm(_ROWS_PER_STEP, generator=random)[:_SEED_NODES_PER_STEP].sort().values
    return Block(torch.arange(_ROWS_PER_STEP), seed_nodes, torch.randint(_ROWS_PER_STEP, shape, generator=random))


def _routing(config: Config, kernels: Kernels, block: Block) -> Iterator[Finding]:
    if "route" not in config.model.encoder_traits.operations:
        return
    width, device = config.model.width, block.ids.device
    rows = torch.randn(len(block.ids), width, device=device, requires_grad=True)
    upstream = torch.randn(len(block.seed_nodes), width, device=device)

    def route(encoder: torch.nn.Module) -> None:
        for _ in range(REPEATS):
            torch.autograd.grad(encoder(rows, block), rows, upstream)

    models = (LinkModel(ModelContext(config, np.ones((1, 3), np.int64), side)) for side in (kernels, EAGER))
    fused, eager = (partial(route, model.encoder.to(device)) for model in models)
    yield Finding("routing, forward and backward", None, _race(fused, eager, device))


def _steps(config: Config, graph: PreparedGraph, device: torch.device) -> Iterator[Finding]:
    plain_torch = {"cluster.kernels": "eager", "cluster.precision": "float32"}
    sides = [with_values(config, side) for side in ({"cluster.kernels": "fused", "cluster.capture": True}, plain_torch)]
    fused, eager = trainers = [Trainer(side, graph, Group(device=device)) for side in sides]
    stream = shuffled_batches(graph, config.train.batch_size, config.seed, 1)
    batches = list(itertools.islice(itertools.cycle(stream), REPEATS))
    for trainer in trainers:
        trainer.initialise()
        trainer.begin_epoch(config.train.epochs)
    found, expected = (_train(trainer, batches, config.train.lr).item() for trainer in trainers)
    is_close = abs(found - expected) <= _LOSS_TOLERANCE * abs(expected)
    yield Finding(f"loss of {REPEATS} steps", is_close, f"{found:.6g}, and {expected:.6g} in plain torch")

    yield from _routing(config, fused.kernels, fused.loader.batch(batches[0].triples, 0).block)
    train_fused, train_eager = (partial(_train, trainer, batches, config.train.lr) for trainer in (fused, eager))
    yield Finding("whole step, with sampling", None, _race(train_fused, train_eager, device))
    sampling = _milliseconds(lambda: list(fused.loader.batches(enumerate(batches))), device)
    yield Finding("sampling alone", None, f"{sampling:.2f} ms")
    if device.type == "cuda":
        yield Finding("waits for the GPU in a step", None, f"{count_waits(train_fused) / REPEATS:g}")
        yield from _captured_steps(sides[0], graph, fused)


def _captured_steps(config: Config, graph: PreparedGraph, trainer: Trainer) -> Iterator[Finding]:
    faults: list[str] = []
    try:
        pace = measure_pace(config, graph, trainer, Epochs(config, graph, trainer, warn=faults.append))
    except CaptureInvalidated as fault:
        yield Finding("captured step", False, str(fault))
        return
    yield Finding("captured step", not faults, faults[0] if faults else "equals the uncaptured one")
    yield Finding("step in training", None, str(pace))


def _train(trainer: Trainer, batches: list[WeightedTriples], rate: float) -> torch.Tensor:
    with seeded(0, trainer.group.device):
        return torch.stack([trainer.step(batch, rate) for batch in trainer.loader.batches(enumerate(batches))]).sum()


def _race(fused: Callable[[], object], eager: Callable[[], object], device: torch.device) -> str:
    """In alternating turns, of which the first warms up."""
    turns = [(_milliseconds(fused, device), _milliseconds(eager, device)) for _ in range(1 + TURNS)][1:]
    ratios = [slow / fast for fast, slow in turns]
    return (
        f"{statistics.median(fast for fast, _ in turns):.2f} ms; {statistics.median(ratios):.1f} times the speed of "
        f"plain torch ({min(ratios):.1f} to {max(ratios):.1f})"
    )


def _milliseconds(repeated: Callable[[], object], device: torch.device) -> float:
    wait = torch.get_device_module(device).synchronize
    wait(device)
    started = time.perf_counter()
    repeated()
    wait(device)
    return (time.perf_counter() - started) * 1000 / REPEATS
