"""Saves a trainer at any step, and restores it on any number of workers."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from kg_dist.core.errors import Damaged, UserError
from kg_dist.distributed.group import Group
from kg_dist.store.checkpoints import ENTITY_ROWS, WEIGHTS, Checkpoints, moments_file
from kg_dist.store.checksums import Checksums
from kg_dist.store.files import MANIFEST
from kg_dist.store.run import RunFolder
from kg_dist.store.tensors import RowFiles, read_tensors, write_rows, write_tensors
from kg_dist.training.step import Trainer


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


def save_checkpoint(trainer: Trainer, checkpoints: Checkpoints, progress: Progress) -> None:
    """Collective. If any worker cannot write, all raise its error, and the earlier checkpoints stay as they were."""
    group, step = trainer.group, progress.step
    try:
        shards = group.each_or_refusal(lambda: _write_shard(trainer, checkpoints, step))
        state = {
            "progress": asdict(progress),
            "files": sorted(start for starts, _ in shards for start in starts),
            "checksums": dict(sorted(entry for _, checksums in shards for entry in checksums.items())),
        }
        group.each_or_refusal(lambda: checkpoints.commit(step, state) if group.is_rank_zero else None)
    except UserError:
        if group.is_rank_zero:
            checkpoints.discard(step)
        group.wait_for_all()
        raise
    if group.is_rank_zero:
        checkpoints.tidy()
    group.wait_for_all()


def restore_latest(trainer: Trainer, run: RunFolder, warn: Callable[[str], None]) -> Progress | None:
    """Collective. From the last checkpoint that is whole; later ones are then removed. None if there never was one."""
    group, checkpoints = trainer.group, run.checkpoints
    steps, faults = group.gather(checkpoints.committed() if group.is_rank_zero else [])[0], []
    for step in steps:
        try:
            progress = group.each_or_refusal(partial(restore_checkpoint, trainer, checkpoints, step))[0]
            break
        except Damaged as fault:
            faults.append(fault)
    else:
        if faults:
            raise faults[0]
        return None
    if (best := progress.best_step) not in (None, step):
        try:
            group.each_or_refusal(partial(_verify_shard, checkpoints, best, group))
        except Damaged as fault:
            if (run.model / MANIFEST).exists():  # A later epoch that is worse would replace it.
                raise
            warn(f"{fault.cause} That was the best epoch so far, so only later ones can be kept.")
            progress.best_epoch = progress.best_step = None
    for later, damage in zip(steps, faults, strict=False):
        warn(f"{damage.cause} An earlier checkpoint takes its place.")
        if group.is_rank_zero:
            checkpoints.discard(later)
    return progress


def restore_checkpoint(trainer: Trainer, checkpoints: Checkpoints, step: int, is_pretrained: bool = False) -> Progress:
    """is_pretrained: it is another run's pre-training, and has only the weights that were trained in that."""
    state, files, table = checkpoints.state(step), checkpoints.files(step), trainer.table
    for first, stored in RowFiles(files, ENTITY_ROWS, state["files"]).blocks(table.start, table.stop):
        for name, tensor in _row_tensors(trainer).items():
            tensor[table.span(first, first + len(stored[name]))] = stored[name]

    by_owner = _by_owner(read_tensors(files, WEIGHTS))
    weights = {owner: by_owner.pop(owner) for owner in list(by_owner) if not owner.isdecimal()}
    if is_pretrained:
        weights["scorer"] = trainer.model.scorer.state_dict() | {"relations": weights["scorer"]["relations"]}
    trainer.model.load_weights(weights)
    if files.has(own := moments_file(trainer.group.rank)):  # A worker that is new to the run takes rank zero's.
        by_owner = _by_owner(read_tensors(files, own))
    trainer.dense_optimiser.restore({int(index): tensors for index, tensors in by_owner.items()})
    return Progress(**state["progress"])


def _by_owner(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """An owner is a module for its weights, or a parameter's number for its moments."""
    by_owner: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        owner, name = key.split("/")
        by_owner.setdefault(owner, {})[name] = tensor
    return by_owner


def _row_tensors(trainer: Trainer) -> dict[str, Tensor]:
    rows, mean_squares, _ = trainer.row_optimiser
    return {"rows": rows} if mean_squares is None else {"rows": rows, "mean_squares": mean_squares}


def _write_shard(trainer: Trainer, checkpoints: Checkpoints, step: int) -> tuple[list[int], Checksums]:
    folder, rank = checkpoints.folder(step), trainer.group.rank
    owners = [*({} if rank else trainer.model.weights()).items(), *trainer.dense_optimiser.moments.items()]
    tensors = {f"{owner}/{name}": tensor for owner, named in owners for name, tensor in named.items()}
    checksums = write_tensors(folder, moments_file(rank) if rank else WEIGHTS, tensors)
    table, whole = trainer.table, _row_tensors(trainer)
    blocks = (
        (first, {name: tensor[table.span(first, stop)] for name, tensor in whole.items()})
        for first, stop in table.block_ranges()
    )
    starts, of_rows = write_rows(folder, ENTITY_ROWS, blocks)
    return starts, checksums | of_rows


def _verify_shard(checkpoints: Checkpoints, step: int, group: Group) -> None:
    files = checkpoints.files(step)
    files.verify(list(files.checksums or ())[group.rank :: group.size])
