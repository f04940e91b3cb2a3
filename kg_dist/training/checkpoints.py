"""Saves a learner after an epoch, and restores it on any number of workers."""

from typing import Any

from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.tensors import RowShards, read_tensors, write_tensors
from kg_dist.training.learner import Learner

History = list[dict[str, Any]]


def save_checkpoint(learner: Learner, checkpoints: Checkpoints, history: History, best_epoch: int | None) -> None:
    """Collective. Random state needs no saving: it follows from the seed and the step."""
    group, epoch = learner.group, len(history)
    shards = RowShards(checkpoints.rows_folder(epoch), group.size)
    shards.write(group.rank, learner.table.start, {"rows": learner.table.rows, **learner.row_optimiser.state})
    if group.leads:
        tensors = {f"scorer/{name}": tensor for name, tensor in learner.scorer.state_dict().items()}
        for index, moments in learner.relation_optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
        write_tensors(checkpoints.relations_file(epoch), tensors)
    group.wait_for_all()
    if group.leads:
        checkpoints.commit(epoch, {"shards": group.size, "best_epoch": best_epoch, "history": history}, best_epoch)
    group.wait_for_all()


def restore_checkpoint(learner: Learner, checkpoints: Checkpoints, epoch: int) -> tuple[History, int | None]:
    """Returns the history up to that epoch, and the best epoch in it."""
    state = checkpoints.state(epoch)
    shards, table = RowShards(checkpoints.rows_folder(epoch), state["shards"]), learner.table
    for name, tensor in {"rows": table.rows, **learner.row_optimiser.state}.items():
        tensor.copy_(shards.read(name, table.start, table.stop))

    by_owner: dict[str, dict[str, Any]] = {}
    for key, tensor in read_tensors(checkpoints.relations_file(epoch)).items():
        owner, name = key.split("/")
        by_owner.setdefault(owner, {})[name] = tensor
    learner.scorer.load_state_dict(by_owner.pop("scorer"))
    moments = {int(index): tensors for index, tensors in by_owner.items()}
    learner.relation_optimiser.load_state_dict(learner.relation_optimiser.state_dict() | {"state": moments})
    return state["history"], state["best_epoch"]
