"""Runs a training job on Ray Train workers, and brings their progress back to this process."""

import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
import torch
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue

from kg_dist.errors import UserError, explain_os_error
from kg_dist.events import Report
from kg_dist.training.group import Group
from kg_dist.training.worker import TrainingJob, work


def train_on_ray(job: TrainingJob, threads: int, scratch: Path, report: Report) -> None:
    """scratch: a folder that every node sees, for Ray Train's own files."""
    options = job.config.cluster
    events = Queue(actor_options={"num_cpus": 0})
    trainer = TorchTrainer(
        _worker,
        train_loop_config={"job": job, "threads": threads, "events": events},
        torch_config=TorchConfig(backend="nccl" if options.gpu else "gloo"),
        scaling_config=ScalingConfig(
            num_workers=options.workers,
            use_gpu=options.gpu,
            resources_per_worker={"CPU": threads, **({"GPU": 1} if options.gpu else {})},
        ),
        # Ray Train would take a name that it has seen before as a run to resume.
        run_config=RunConfig(name=f"kg-dist-{secrets.token_hex(4)}", storage_path=str(scratch)),
    )
    refusals: list[UserError] = []
    try:
        with _forwarded(events, report, refusals), _own_interrupt_handler():
            trainer.fit()
    except TrainingFailedError:
        if refusals:
            raise refusals[0] from None
        raise


def _worker(arguments: dict[str, Any]) -> None:
    torch.set_num_threads(arguments["threads"])
    events = arguments["events"]
    try:
        work(arguments["job"], Group.from_torch_distributed(ray.train.torch.get_device()), events.put)
    except (UserError, OSError) as error:
        # Ray reports whichever worker failed first, which may be one that only lost its peer.
        events.put(error if isinstance(error, UserError) else UserError(explain_os_error(error)))
        raise


@contextmanager
def _forwarded(events: Queue, report: Report, refusals: list[UserError]) -> Iterator[None]:
    def forward() -> None:
        with suppress(ray.exceptions.RayError):
            while (event := events.get()) is not None:
                if isinstance(event, UserError):
                    refusals.append(event)
                else:
                    report(event)

    thread = threading.Thread(target=forward, daemon=True)
    thread.start()
    try:
        yield
    finally:
        with suppress(ray.exceptions.RayError):
            events.put(None)
            thread.join()
            events.shutdown()


@contextmanager
def _own_interrupt_handler() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting with status 0, and leaves its handler in place afterwards."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
