"""Records a step as a CUDA graph, which the host then launches as one. It is trusted only if it equals the step."""

import warnings
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from kg_dist.distributed.group import Group
from kg_dist.ops.checks import described
from kg_dist.ops.randomness import seeded
from kg_dist.training.gpu.fixed_step import FixedStep
from kg_dist.training.step import Trainer

Work = Callable[[], object]
Recorder = Callable[[Work], Work]
"""Takes a step, and returns what replays it. It may run the step first."""

# GPU kernels add in no fixed order, and the optimisers magnify that. A wrong step differs by about 1.
TOLERANCE = 0.1
_WARM_UPS, _COPIED_BYTES = 2, 2**26


def recorder_for(group: Group) -> Recorder | None:
    """None where nothing can be captured: on CPUs, and under gloo."""
    return cuda_graph if group.device.type == "cuda" and (group.size == 1 or dist.get_backend() == "nccl") else None


def cuda_graph(work: Work) -> Work:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        waits = [count_waits(work) for _ in range(_WARM_UPS)]
    torch.cuda.current_stream().wait_stream(side)
    if waits[-1]:  # A capture that fails can leave the stream unusable, so what is sure to fail is not tried.
        raise RuntimeError("the step waits for the GPU")
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    before = generator.clone_state()
    try:
        # The threads that prefetch, and NCCL's, go on using CUDA meanwhile.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            work()
    except Exception:  # After a failed capture, torch gives back neither the stream nor the generator by itself.
        generator.graphsafe_set_state(before)
        raise
    return graph.replay


def count_waits(work: Work) -> int:
    """How often the host waits for the GPU during it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def checked_replay(work: Callable[[], Tensor], step: FixedStep, trainer: Trainer, record: Recorder) -> Work | str:
    """Collective. work: calls the step. Returns its replay, or on every worker what is wrong with one's.

    The learner and the step are left as they were.
    """
    was_halted, group, model = step.is_halted.clone(), trainer.group, trainer.model
    buffers, memory = {name: buffer.clone() for name, buffer in model.named_buffers()}, _memory_of(model)
    step.is_halted.fill_(True)
    positions = work()
    # A replay writes to the memory that it saw, and capturing would leave such a tensor without values.
    has_moved = any(not old.is_set_to(new) for old, new in zip(memory, _memory_of(model), strict=True))
    fault = "cannot follow a model that replaces a tensor instead of changing it in place" if has_moved else None
    replay: Work = work
    try:
        replay = work if fault else record(work)
    except Exception as failure:  # CUDA, NCCL and Triton each have their own.
        fault = described(failure)
        model.zero_grad()
    step.is_halted.copy_(was_halted)
    for name, buffer in model.named_buffers():
        buffer.copy_(buffers[name])
    if not (fault := _first(group.gather(fault))):
        expected, found = (_changes(each, positions, step, trainer) for each in (work, replay))
        errors = [(a - b).norm() / b.norm().clamp(min=1e-6) for a, b in zip(found, expected, strict=True)]
        error = torch.stack(errors).max().item()
        # A step that gives NaN by itself has diverged, which the loop will report.
        is_alike = error <= TOLERANCE or not all(change.isfinite().all() for change in expected)
        fault = _first(group.gather(None if is_alike else f"differs from the uncaptured one by {error:.2g}"))
    return fault or replay


def _memory_of(model: nn.Module) -> list[Tensor]:
    return [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]


def _first(faults: list[str | None]) -> str | None:
    return next(filter(None, faults), None)


def _changes(work: Work, positions: Tensor, step: FixedStep, trainer: Trainer) -> list[Tensor]:
    """What one run of the step adds to all that it can change. That is then undone."""
    # A wrong replay might move any row, but a large table cannot be copied.
    rows = trainer.table.rows
    moved = (
        torch.arange(len(rows), device=rows.device)
        if rows.nbytes <= _COPIED_BYTES
        else positions[positions >= 0].unique()
    )
    by_row = [tensor for tensor in trainer.row_optimiser[:2] if isinstance(tensor, Tensor)]
    moments = [tensor for named in trainer.dense_optimiser.moments.values() for tensor in named.values()]
    weights = _memory_of(trainer.model)
    whole = [*moments, step.number, step.loss, step.is_halted, *weights]

    def state() -> list[Tensor]:
        return [*(tensor[moved] for tensor in by_row), *(tensor.clone() for tensor in whole)]

    before = state()
    with seeded(0, trainer.group.device):
        work()
    after = state()
    for tensor, earlier in zip(by_row, before, strict=False):
        tensor[moved] = earlier
    for tensor, earlier in zip(whole, before[len(by_row) :], strict=True):
        tensor.copy_(earlier)
    changes = [(later.float() - earlier.float()).flatten() for earlier, later in zip(before, after, strict=True)]
    # Adam turns the rounding of a gradient that cancels into a whole step. Its moments show the direction without that.
    exact = len(changes) - len(weights)
    return [*changes[:exact], *(change.norm() for change in changes[exact:])]
