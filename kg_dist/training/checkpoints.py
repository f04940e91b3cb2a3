"""Saves a learner at any step, and restores it on any number of workers."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.distributed.group import Group
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.tensors import RowFiles, read_tensors, write_rows, write_tensors
from kg_dist.training.learner import Learner

Result = TypeVar("Result")


@dataclass
class Progress:
    """Where a run stands. This is also its random state, since every draw follows from the seed and the step."""

    step: int = 0
    """The steps taken."""
    epoch: int = 0
    """The last that was begun."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """A record of each finished epoch."""
    loss: float = 0.0
    """Summed over the unfinished epoch."""
    seconds: float = 0.0
    best_epoch: int | None = None
    best_step: int | None = None


def save_checkpoint(learner: Learner, checkpoints: Checkpoints, progress: Progress) -> None:
    """Collective. If any worker cannot write, all raise its error, and the earlier checkpoints stay as they were."""
    group, step = learner.group, progress.step
    try:
        starts = _everywhere(group, lambda: _write_share(learner, checkpoints, step))
        state = {"progress": asdict(progress), "files": sorted(start for share in starts for start in share)}
        _everywhere(group, lambda: checkpoints.commit(step, state) if group.is_rank_zero else None)
    except UserError:
        if group.is_rank_zero:
            checkpoints.discard(step)
        group.wait_for_all()
        raise
    if group.is_rank_zero:
        checkpoints.tidy([progress.best_step])
    group.wait_for_all()


def restore_checkpoint(learner: Learner, checkpoints: Checkpoints, step: int, is_pretrained: bool = False) -> Progress:
    """is_pretrained: it is another run's pre-training, and has only the weights that were trained in that."""
    state, table = checkpoints.state(step), learner.table
    for first, stored in RowFiles(checkpoints.rows_folder(step), state["files"]).blocks(table.start, table.stop):
        for name, tensor in _row_tensors(learner).items():
            tensor[table.span(first, first + len(stored[name]))] = stored[name]

    by_owner: dict[str, dict[str, Any]] = {}
    for key, tensor in read_tensors(checkpoints.relations_file(step)).items():
        owner, name = key.split("/")
        by_owner.setdefault(owner, {})[name] = tensor
    weights = {owner: by_owner.pop(owner) for owner in list(by_owner) if not owner.isdecimal()}
    if is_pretrained:
        weights["scorer"] = learner.model.scorer.state_dict() | {"relations": weights["scorer"]["relations"]}
    learner.model.load_weights(weights)
    learner.dense_optimiser.restore({int(index): tensors for index, tensors in by_owner.items()})
    return Progress(**state["progress"])


def _row_tensors(learner: Learner) -> dict[str, Tensor]:
    rows, mean_squares, _ = learner.row_optimiser
    return {"rows": rows} if mean_squares is None else {"rows": rows, "mean_squares": mean_squares}


def _write_share(learner: Learner, checkpoints: Checkpoints, step: int) -> list[int]:
    if learner.group.is_rank_zero:
        owners = [*learner.model.weights().items(), *learner.dense_optimiser.moments.items()]
        tensors = {f"{owner}/{name}": tensor for owner, named in owners for name, tensor in named.items()}
        write_tensors(checkpoints.relations_file(step), tensors)
    table, whole = learner.table, _row_tensors(learner)
    blocks = (
        (first, {name: tensor[table.span(first, stop)] for name, tensor in whole.items()})
        for first, stop in table.block_ranges()
    )
    return write_rows(checkpoints.rows_folder(step), blocks)


def _everywhere(group: Group, action: Callable[[], Result]) -> list[Result]:
    """Each worker's result, or on all of them the first one's refusal."""
    try:
        outcomes = group.gather(action())
    except UserError as error:
        outcomes = group.gather(error)
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            raise outcome
    return outcomes
