"""Whether the workers asked for fit on the machines at hand. Imports no Ray, so a refusal is quick."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from kg_dist.config.schema import ClusterOptions, Config
from kg_dist.core.errors import InfrastructureError, UserError

_MOST_THREADS = 8


class Machine(NamedTuple):
    cpus: int
    gpus: int


def this_machine(count_gpus: bool) -> Machine:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not count_gpus:
        return Machine(cpus, 0)
    import torch

    refuse_unusable_gpus("this machine")
    return Machine(cpus, torch.cuda.device_count())


def refuse_unusable_gpus(where: str) -> None:
    """torch counts GPUs through NVIDIA's management library, which also answers under a driver that is too old."""
    import torch

    if torch.cuda.device_count() and not torch.cuda.is_available():
        raise InfrastructureError(
            f"torch cannot use the GPUs of {where}. It needs an NVIDIA driver for CUDA {torch.version.cuda}, which "
            "`nvidia-smi` shows. Upgrade the driver, or install a torch that was built for its CUDA version."
        )


def preparation_threads(options: ClusterOptions) -> int:
    """Each holds a bucket in memory."""
    return options.threads or min(this_machine(count_gpus=False).cpus, _MOST_THREADS)


def threads_per_worker(options: ClusterOptions, machines: Sequence[Machine], where: str, may_grow: bool = False) -> int:
    """Refuses workers that could never be placed. may_grow: the machines are a cluster's present nodes."""

    places = partial(_places, options, machines)
    workers, gpus = options.workers, sum(machine.gpus for machine in machines)
    if may_grow and options.autoscale and places(options.threads or 1) < workers:
        return options.threads or 1
    hint = " If it adds nodes on demand, set cluster.autoscale=true." * may_grow
    if options.gpu and not gpus:
        raise UserError(f"cluster.gpu=true, but {where} has no GPU that can be used. Use cluster.gpu=false.{hint}")
    if places(1) < workers:
        kind = "GPU" if options.gpu else "CPU"
        fix = f"Use cluster.workers={places(1)}." if places(1) else "Add a machine."
        raise UserError(f"cluster.workers={workers} needs a {kind} each, but {where} has {places(1)}. {fix}{hint}")
    most = max(threads for threads in range(1, max(cpus for cpus, _ in machines) + 1) if places(threads) >= workers)
    if options.threads and options.threads > most:
        raise UserError(
            f"cluster.threads={options.threads} with cluster.workers={workers} needs more CPUs than {where} has. "
            f"Use cluster.threads={most}."
        )
    return options.threads or min(most, _MOST_THREADS)


def place_trials(config: Config, machines: Sequence[Machine], where: str, may_grow: bool, most: int) -> tuple[int, int]:
    """How many trials run at once, and each worker's threads. Side by side, they use a CPU better than threads do."""
    options, wanted = config.cluster, config.tune.at_once
    threads = threads_per_worker(options, machines, where, may_grow)
    if wanted and may_grow and options.autoscale:
        return wanted, options.threads or 1
    shared = [Machine(cpus, gpus * config.tune.trials_per_gpu) for cpus, gpus in machines]
    at_once = min(_places(options, shared, options.threads or 1) // options.workers, wanted or most, most)
    if at_once <= 1:
        return 1, threads
    return at_once, threads_per_worker(options.model_copy(update={"workers": options.workers * at_once}), shared, where)


def _places(options: ClusterOptions, machines: Sequence[Machine], threads: int) -> int:
    return sum(min(cpus // threads, gpus) if options.gpu else cpus // threads for cpus, gpus in machines)
