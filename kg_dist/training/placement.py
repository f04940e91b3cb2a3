"""Where the entity table lies, and how many rows a round may copy from it. It follows from the memory there is."""

from typing import NamedTuple

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.text import in_bytes
from kg_dist.training.diagnostics.memory import PROCESS_BYTES, Need


class Placement(NamedTuple):
    is_in_rounds: bool
    """Otherwise a lone worker trains the table itself, on its device. In rounds, the table is in the host's memory."""
    is_mapped: bool
    """Whether that memory is a file on a disk."""
    spare_bytes: int
    """For a round's partitions, or without rounds for what a GPU keeps of the graph."""


AT_HAND = Placement(is_in_rounds=False, is_mapped=False, spare_bytes=2**40)


def place_table(need: Need, config: Config, workers: int, device_bytes: int, host_bytes: int) -> Placement:
    """The bytes are those of the worker that has the least. Without a GPU, they are the same memory."""
    if workers == 1 and need.per_worker(1) <= device_bytes:
        return Placement(False, False, (device_bytes - need.per_worker(1)) // 2)
    on_device = device_bytes - need.each
    on_host = host_bytes - PROCESS_BYTES if config.cluster.gpu else on_device
    # The other half is for the table, or if that is mapped, for the system's cache of it.
    spare = min(on_device, on_host) // 2
    if spare < need.step_rows:
        raise UserError(
            f"A worker needs about {in_bytes(need.each + 2 * need.step_rows)} besides the entity table, but has "
            f"{in_bytes(min(device_bytes, host_bytes))} (see cluster.memory_gb). "
            "Use larger machines, or a smaller model.dim, train.batch_size, train.negatives or router.neighbours."
        )
    return Placement(True, need.table / workers > on_host / 2, spare)
