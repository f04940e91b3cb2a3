"""Runs the tasks of `prepare`, `predict` or `audit` on a Ray cluster. They meet through files that every node sees."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from kg_dist.cluster.session import unplaced
from kg_dist.cluster.visibility import require_here
from kg_dist.config.schema import ClusterOptions
from kg_dist.core.errors import UserError
from kg_dist.core.events import Report
from kg_dist.core.paths import AnyPath
from kg_dist.preparation.tasks import Item, Result, Tasks

# Results wait in this process until those before them are in, so not all tasks are handed in at once.
_MOST_PENDING = 512
# An autoscaler would start GPU nodes for these tasks too, so `cluster.yaml` marks those.
OFF_TRAINING_NODES = {"kg-dist/role": "!training"}
_LOST = (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError)


class RayTasks(Tasks):
    """A task writes files of its own only, and the same ones each time, so Ray may simply repeat one that is lost."""

    is_local = False

    def __init__(
        self,
        command: str,
        options: ClusterOptions,
        threads: int,
        report: Report,
        reads_here: bool,
        require_shared: Callable[[AnyPath], None],
        training_threads: int | None = None,
    ) -> None:
        """reads_here: the input lives in this process or on its disk. training_threads: if each task is a worker."""
        as_worker: dict[str, Any] = {"num_cpus": training_threads, "num_gpus": int(options.gpu), "label_selector": {}}
        self._resources = as_worker if training_threads else {}
        super().__init__(threads, report)
        self._options, self._reading = options, Tasks(threads, report) if reads_here else None
        self._pending: deque[Any] = deque()
        self._folder: AnyPath | None = None
        self._command, self._require_shared = command, require_shared

    def __exit__(self, *failure: object) -> None:
        if self._reading:
            self._reading.__exit__(*failure)
        for task in self._pending:
            ray.cancel(task, force=True)
        # Or one would write into the folder after it has been cleared.
        ray.wait(list(self._pending), num_returns=len(self._pending), timeout=10)

    def begin(self, folder: AnyPath) -> None:
        self._require_shared(folder)
        self._folder = folder
        self._pending.append(self._submit(abs, 0))
        if not ray.wait(list(self._pending), timeout=60 * self._options.wait_minutes)[0]:
            raise unplaced(f"a task of {self._command}", self._options)
        self._next_result()

    def for_reading(self) -> Tasks:
        return self._reading or self

    def _results(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        shared = ray.put(task)
        for item in items:
            self._pending.append(self._submit(shared, item))
            if len(self._pending) == _MOST_PENDING:
                yield self._next_result()
        while self._pending:
            yield self._next_result()

    def _submit(self, task: Any, item: Any) -> Any:
        assert self._folder is not None
        return _run.options(max_retries=self._options.restarts, **self._resources).remote(self._folder, task, item)

    def _next_result(self) -> Any:
        had_cpus = time.monotonic()
        while not ray.wait([self._pending[0]], timeout=1)[0]:
            if ray.cluster_resources().get("CPU"):
                had_cpus = time.monotonic()
            elif time.monotonic() - had_cpus > 60 * self._options.wait_minutes:
                raise unplaced(f"a task of {self._command}", self._options)
        try:
            result = ray.get(self._pending.popleft())
        except _LOST as error:
            raise UserError(
                f"A task of {self._command} was lost ({type(error).__name__}), and "
                f"cluster.restarts={self._options.restarts} are used up. Each needs about 1 GB of memory. "
                "Repeat the command."
            ) from None
        if isinstance(result, UserError | OSError):
            raise result
        return result


@ray.remote(num_cpus=1, label_selector=OFF_TRAINING_NODES)
def _run(folder: AnyPath, task: Callable[[Any], Any], item: Any) -> Any:
    """A refusal is returned, because Ray would wrap a raised one in its traceback."""
    try:
        require_here(folder)  # This node may have joined after the others were asked.
        return task(item)
    except (UserError, OSError) as error:
        return error
