"""Records a step as a CUDA graph, which the host then launches as one. It is trusted only if it equals the step."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from kg_dist.core.errors import CaptureInvalidated
from kg_dist.ops.checks import described
from kg_dist.ops.randomness import seeded
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.training.step import Trainer

Work = Callable[[], object]
Recorder = Callable[[Work], Work]
"""Takes a step, and returns what replays it. It may run the step first."""

# GPU kernels add in no fixed order, and the optimisers magnify that. A wrong step differs by about 1.
TOLERANCE = 0.1
_WARM_UPS, _COPIED_BYTES = 2, 2**26


class NotCaptured(Exception):
    """Says why, to follow "The captured GPU step". Nothing has been changed."""


def cuda_graph(work: Work) -> Work:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        waits = [count_waits(work) for _ in range(_WARM_UPS)]
    torch.cuda.current_stream().wait_stream(side)
    if waits[-1]:  # A capture that fails costs a restart, so what is sure to fail is not tried.
        raise RuntimeError("the step waits for the GPU")
    try:
        # The threads that prefetch go on using CUDA meanwhile.
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            work()
    except Exception as failure:  # From now on, torch's allocator believes that a capture is under way.
        raise CaptureInvalidated(described(failure)) from failure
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


def checked_replay(
    work: Work, positions: Callable[[], Tensor], loss: Tensor, trainer: Trainer, rows: RowOptimiser, record: Recorder
) -> Work:
    """The replay of `work`, a step that trains the rows at those positions and writes `loss`. This moves nothing."""
    state = None
    try:
        state = _State(trainer, rows, positions(), loss)
        memory = _memory_of(trainer.model)
        expected = state.changes_by(work)
        # A replay writes to the memory that it saw, and capturing would leave such a tensor without values.
        if any(not old.is_set_to(new) for old, new in zip(memory, _memory_of(trainer.model), strict=True)):
            raise NotCaptured("cannot follow a model that replaces a tensor instead of changing it in place")
        with seeded(0, loss.device):  # Warming up must not use up the draws of the step that follows.
            replay = record(work)
        state.restore()
        found = state.changes_by(replay)
        errors = [(a - b).norm() / b.norm().clamp(min=1e-6) for a, b in zip(found, expected, strict=True)]
        # A step that gives NaN by itself has diverged, which the loop will report.
        if not (error := torch.stack(errors).max().item()) <= TOLERANCE and all(c.isfinite().all() for c in expected):
            raise NotCaptured(f"differs from the uncaptured one by {error:.2g}")
    except (NotCaptured, CaptureInvalidated):
        raise
    except Exception as failure:  # CUDA, its allocator and Triton each have their own.
        if state:
            state.restore()
        raise NotCaptured(described(failure)) from None
    return replay


def _memory_of(model: nn.Module) -> list[Tensor]:
    return [tensor.detach() for tensor in (*model.parameters(), *model.buffers())]


class _State:
    """A copy of all that a step can change."""

    def __init__(self, trainer: Trainer, rows: RowOptimiser, positions: Tensor, loss: Tensor) -> None:
        self._trainer, self._loss = trainer, loss
        # A wrong replay might move any row, but a large table cannot be copied.
        is_small = rows.rows.nbytes <= _COPIED_BYTES
        self._moved = torch.arange(len(rows.rows), device=loss.device) if is_small else positions.clamp(min=0).unique()
        self._by_row = [(tensor, tensor[self._moved]) for tensor in rows[:2] if isinstance(tensor, Tensor)]
        self._moments = [(tensor, tensor.clone()) for tensor in trainer.dense_optimiser.moments_in_use()]
        self._weights = [tensor.clone() for tensor in _memory_of(trainer.model)]

    def restore(self) -> None:
        self._trainer.model.zero_grad()
        for tensor, before in self._by_row:
            tensor[self._moved] = before
        for tensor, before in (*self._moments, *zip(_memory_of(self._trainer.model), self._weights, strict=True)):
            tensor.copy_(before)

    def changes_by(self, work: Work) -> list[Tensor]:
        """What one run of it adds. That is then undone."""
        self._loss.zero_()
        with seeded(0, self._loss.device):
            work()
        changes = [self._loss.clone(), *(tensor[self._moved] - before for tensor, before in self._by_row)]
        changes += [tensor - before for tensor, before in self._moments]
        # Adam turns the rounding of a gradient that cancels into a whole step. Its moments show the direction.
        weights = zip(_memory_of(self._trainer.model), self._weights, strict=True)
        changes += [(tensor.float() - before.float()).norm() for tensor, before in weights]
        self.restore()
        return changes
