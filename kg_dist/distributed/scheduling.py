"""Keeps gloo's threads and the step's from getting in each other's way, on Linux."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from kg_dist.distributed.group import Group


def pin_to_cpus(group: Group, threads: int) -> None:
    """Collective, and for a process that is a worker and nothing else.

    When gloo's polling thread wakes, it displaces the sender and then spins on the sender's lock for a time slice.
    Batch scheduling displaces nobody. Workers that fill their machine between them also get CPUs of their own.
    """
    if sys.platform != "linux" or group.size == 1 or group.device.type != "cpu":
        return
    cpus = sorted(os.sched_getaffinity(0))
    machines = group.gather((socket.gethostname(), cpus))
    beside = [rank for rank, machine in enumerate(machines) if machine == machines[group.rank]]
    if len(beside) * threads == len(cpus):
        cpus = cpus[beside.index(group.rank) * threads :][:threads]
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # The thread has ended, or a sandbox forbids this.
            os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))
            os.sched_setaffinity(int(thread.name), cpus)
