"""Records a step as a CUDA graph, which the host then launches as one. It is trusted only if it equals the step."""

import warnings
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.ops.checks import described
from kg_dist.ops.randomness import seeded
from kg_dist.training.fixed_step import FixedStep
from kg_dist.training.learner import Learner

Work = Callable[[], object]
Recorder = Callable[[Work], Work]
"""Takes a step, and returns what replays it. It may run the step first."""

# GPU kernels add in no fixed order, and Adam magnifies that for gradients near zero. A wrong step differs by about 1.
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
    # The threads that prefetch, and NCCL's, go on using CUDA meanwhile.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        work()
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


def checked_replay(work: Callable[[], Tensor], step: FixedStep, learner: Learner, record: Recorder) -> Work | str:
    """Collective. work: calls the step. Returns its replay, or on every worker what is wrong with one's.

    The learner and the step are left as they were.
    """
    was_halted, group = step.is_halted.clone(), learner.group
    buffers = [(buffer, buffer.clone()) for buffer in learner.model.buffers()]
    step.is_halted.fill_(True)
    positions, fault = work(), None
    replay: Work = work
    try:
        replay = record(work)
    except Exception as failure:  # CUDA, NCCL and Triton each have their own.
        fault = described(failure)
        learner.model.zero_grad()
    step.is_halted.copy_(was_halted)
    for buffer, before in buffers:
        buffer.copy_(before)
    if not (fault := _first(group.gather(fault))):
        expected, found = (_changes(each, positions, step, learner) for each in (work, replay))
        errors = [(a - b).norm() / b.norm().clamp(min=1e-6) for a, b in zip(found, expected, strict=True)]
        error = torch.stack(errors).max().item()
        # A step that gives NaN by itself has diverged, which the loop will report.
        is_alike = error <= TOLERANCE or not all(change.isfinite().all() for change in expected)
        fault = _first(group.gather(None if is_alike else f"differs from the uncaptured one by {error:.2g}"))
    return fault or replay


def _first(faults: list[str | None]) -> str | None:
    return next(filter(None, faults), None)


def _changes(work: Work, positions: Tensor, step: FixedStep, learner: Learner) -> list[Tensor]:
    """What one run of the step adds to all that it can change. That is then undone."""
    # A wrong replay might move any row, but a large table cannot be copied.
    rows = learner.table.rows
    moved = (
        torch.arange(len(rows), device=rows.device)
        if rows.nbytes <= _COPIED_BYTES
        else positions[positions >= 0].unique()
    )
    by_row = [tensor for tensor in learner.row_optimiser[:2] if isinstance(tensor, Tensor)]
    moments = [tensor for named in learner.dense_optimiser.moments.values() for tensor in named.values()]
    whole = [*learner.model.state_dict().values(), *moments, step.number, step.loss, step.is_halted]

    def state() -> list[Tensor]:
        return [*(tensor[moved] for tensor in by_row), *(tensor.clone() for tensor in whole)]

    before = state()
    with seeded(0, learner.group.device):
        work()
    after = state()
    for tensor, earlier in zip(by_row, before, strict=False):
        tensor[moved] = earlier
    for tensor, earlier in zip(whole, before[len(by_row) :], strict=True):
        tensor.copy_(earlier)
    return [(later.float() - earlier.float()).flatten() for earlier, later in zip(before, after, strict=True)]
