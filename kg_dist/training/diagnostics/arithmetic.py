"""How a run's steps were computed, as `metrics.json` records it."""

from typing import Any

from kg_dist.training.step import Trainer


def describe_arithmetic(trainer: Trainer) -> dict[str, Any]:
    """Not collective.

    kernels: `fused` if every worker has all the kernels that the run needs, `eager` if none has any, else `mixed`.
    unfused: under `mixed`, the kernels that some worker left to plain torch.
    captured: whether the latest step was the replay of a CUDA graph.
    """
    by_worker = trainer.is_fused_by_worker
    every = [is_fused for worker in by_worker for is_fused in worker.values()]
    unfused = [name for name in by_worker[0] if not all(worker[name] for worker in by_worker)]
    return {
        "kernels": "fused" if all(every) else "mixed" if any(every) else "eager",
        "unfused": unfused if any(every) else [],
        "precision": str(trainer.precision).removeprefix("torch."),
        "captured": trainer.is_captured,
    }
