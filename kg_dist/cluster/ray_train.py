"""Runs a training job under Ray Train, and watches over it from this process."""

import queue
import secrets
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import ray

from kg_dist.cluster.restarts import UNEXPLAINED, Restarts
from kg_dist.cluster.session import on_node, unplaced
from kg_dist.cluster.visibility import leave_proof, require_here
from kg_dist.config.registry import register_all, registered
from kg_dist.core.errors import Outage, UserError, as_infrastructure_error, naming_line
from kg_dist.core.events import Event, Note, Report, Steps
from kg_dist.core.paths import AnyPath, ObjectPath
from kg_dist.store.files import MANIFEST
from kg_dist.store.run import RunFolder
from kg_dist.training.job import Stopped, TrainingJob

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 60


class _Started(NamedTuple):
    """All workers are running."""


class _Ended(NamedTuple):
    """Their work is done, or was stopped as asked."""

    was_stopped: bool


class _Lost(NamedTuple):
    reason: str


Message = Event | _Started | _Ended | _Lost | UserError


def train_on_ray(job: TrainingJob, threads: int, report: Report, is_stopping: Callable[[], bool]) -> None:
    here = on_node(ray.get_runtime_context().get_node_id())
    # By default it would inherit the placement group of a sweep's trial.
    light = {"num_cpus": 0, "max_concurrency": 4, "scheduling_strategy": "DEFAULT"}
    supervisor: Any = ray.remote(_Supervisor).options(**light, **here).remote()
    try:
        _watch(job, threads, supervisor, report, is_stopping)
    except ray.exceptions.RayError as error:
        raise UserError(
            f"Ray failed: {in_short(error)}. Repeat the command to resume from the last checkpoint."
        ) from None
    finally:
        ray.kill(supervisor)


def _watch(job: TrainingJob, threads: int, supervisor: Any, report: Report, is_stopping: Callable[[], bool]) -> None:
    options = job.config.cluster
    fitting = supervisor.fit.remote(job, threads, registered({job.config.model.scorer, job.config.model.encoder}))
    restarts, has_remarked, is_over, was_stopped = Restarts(options.restarts, report), False, False, False
    while not is_over:
        is_over = bool(ray.wait([fitting], timeout=0)[0])
        for message in ray.get(supervisor.collect.remote(is_stopping())):
            if isinstance(message, UserError):
                raise message
            if isinstance(message, _Started):
                has_remarked = False
                restarts.started()
            elif isinstance(message, _Ended):
                restarts.ended()
                was_stopped = message.was_stopped
            elif isinstance(message, _Lost):
                restarts.lost(message.reason)
            else:
                report(message)
        if (waited := restarts.waited) is None:
            continue
        if is_stopping():
            raise KeyboardInterrupt
        wanted = f"{options.workers} workers with {threads} CPUs{' and a GPU' * job.has_gpus} each"
        if waited > 60 * options.wait_minutes:
            raise unplaced(wanted, options)
        if waited > _PATIENCE_SECONDS and not has_remarked:
            has_remarked = True
            report(Note(f"Waiting for {wanted}, for up to cluster.wait_minutes={options.wait_minutes:g}."))
    if failure := ray.get(fitting):
        raise UserError(f"Ray Train gave up: {failure}. Repeat the command to resume from the last checkpoint.")
    if was_stopped:
        raise Stopped


class _Supervisor:
    """An actor that owns the Ray Train run and passes messages on.

    Ray Train offers no way to end a run from outside, waits for workers without end, and takes over Ctrl-C. Killing
    this actor ends the run.
    """

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._is_stopping = False

    def post(self, message: Message) -> None:
        self._messages.put(message)

    def is_stopping(self) -> bool:
        return self._is_stopping

    def collect(self, is_stopping: bool) -> list[Message]:
        self._is_stopping = is_stopping
        try:
            first = self._messages.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return []
        return [first, *(self._messages.get() for _ in range(self._messages.qsize()))]

    def fit(self, job: TrainingJob, threads: int, models: list[Any]) -> str | None:
        """Returns the cause, if it failed. models: the registered classes that the job names."""
        from ray.train.v2.api.callback import UserCallback
        from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
        from ray.train.v2.api.exceptions import TrainingFailedError
        from ray.train.v2.torch.torch_trainer import TorchTrainer

        from kg_dist.cluster.process_group import NodeAddressConfig

        options, myself, scratch = (
            job.config.cluster,
            ray.get_runtime_context().current_actor,
            RunFolder(job.run).scratch,
        )

        class LossReporter(UserCallback):
            def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
                # The others fail only because they lose their peer.
                errors = sorted(worker_exceptions.values(), key=lambda error: "died" not in str(error))
                ray.get(myself.post.remote(_Lost(in_short(errors[0]))))

        arguments = {"job": job, "threads": threads, "models": models, "supervisor": myself}
        trainer = TorchTrainer(
            _worker,
            train_loop_config=arguments | {"proof": leave_proof(scratch)},
            torch_config=NodeAddressConfig(
                backend="nccl" if job.has_gpus else "gloo",
                on_end=lambda: ray.get(myself.post.remote(_Lost(UNEXPLAINED))),
            ),
            scaling_config=ScalingConfig(
                num_workers=options.workers,
                use_gpu=job.has_gpus,
                resources_per_worker={"CPU": threads, **({"GPU": 1} if job.has_gpus else {})},
                # Workers on one machine share its memory, unless each has a GPU's.
                placement_strategy="PACK" if job.has_gpus else "SPREAD",
            ),
            run_config=RunConfig(
                **storage_in(scratch),
                failure_config=FailureConfig(max_failures=options.restarts, max_preemption_failures=options.restarts),
                callbacks=[LossReporter()],
            ),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            return in_short(error)
        return None


def storage_in(scratch: AnyPath) -> dict[str, Any]:
    """For a `RunConfig`. Ray would take a name that it has seen before as a run to resume."""
    path, store = (scratch.key, scratch.store) if isinstance(scratch, ObjectPath) else (scratch, None)
    return {"name": f"kg-dist-{secrets.token_hex(4)}", "storage_path": str(path), "storage_filesystem": store}


def in_short(error: BaseException) -> str:
    if "died" in str(error):
        return "its process or its node died"
    return naming_line(error)[:300].rstrip(".")


def _worker(arguments: dict[str, Any]) -> None:
    """After a restart it finds the last checkpoint in the run folder, as a repeated command would."""
    import ray.train.torch
    import torch

    from kg_dist.distributed.group import Group
    from kg_dist.training.worker import work

    torch.set_num_threads(arguments["threads"])
    register_all(arguments["models"])
    supervisor, group = arguments["supervisor"], Group.from_torch_distributed(ray.train.torch.get_device())
    is_time_to_report, is_time_to_ask = _now_and_then(), _now_and_then()

    def post(message: Message) -> None:
        if not isinstance(message, Steps):
            ray.get(supervisor.post.remote(message))
        elif is_time_to_report():  # If it waited for the answer, the other workers would wait too.
            supervisor.post.remote(message)

    def is_stopping() -> bool:
        return group.is_rank_zero and is_time_to_ask() and ray.get(supervisor.is_stopping.remote())

    was_stopped = False
    if group.is_rank_zero:
        post(_Started())
    try:
        # This node may have joined after the others were asked.
        for path in (arguments["proof"], arguments["job"].graph / MANIFEST):
            require_here(path)
        work(arguments["job"], group, post, is_stopping, ray.train.torch.prepare_model)
    except Stopped:
        was_stopped = True
    except (UserError, OSError) as error:
        refusal = error if isinstance(error, UserError) else as_infrastructure_error(error)
        # No restart would mend the others, so the watcher ends the run when it reads one.
        post(_Lost(str(refusal).partition(". ")[0]) if isinstance(refusal, Outage) else refusal)
        raise
    if group.is_rank_zero:
        post(_Ended(was_stopped))


def _now_and_then() -> Callable[[], bool]:
    last = 0.0

    def is_time() -> bool:
        nonlocal last
        if time.monotonic() - last < _POLL_SECONDS:
            return False
        last = time.monotonic()
        return True

    return is_time
