"""Runs a sweep's trials under Ray Tune. The trial store is the only state: Tune's own files are scratch."""

import io
import json
import logging
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter, Searcher

from kg_dist.cluster.environment import variables_set
from kg_dist.cluster.ray_train import in_short, storage_in, train_on_ray
from kg_dist.cluster.session import unplaced
from kg_dist.cluster.visibility import require_here
from kg_dist.config.parsing import as_stored, stored_config
from kg_dist.config.registry import register_all, registered
from kg_dist.core.errors import InfrastructureError, UserError, as_infrastructure_error
from kg_dist.core.events import Report
from kg_dist.core.paths import AnyPath, remove_folder
from kg_dist.store.files import MANIFEST
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder, Trial
from kg_dist.training.job import TrainingJob
from kg_dist.tuning.trial import train_trial
from kg_dist.tuning.trial_store import TrialStore

_ONE_IN = 4
_QUIET = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_WARN_THRESHOLD_S": "1e9"}


def tune_on_ray(trial_store: TrialStore, at_once: int, threads: int, is_stopping: Callable[[], bool]) -> None:
    """Ctrl-C must come through `is_stopping`: Tune would leave its actors running if an exception passed through it."""
    options, scratch = trial_store.shared.cluster, trial_store.folder.scratch
    if options.workers == 1:
        resources = {"CPU": threads, "GPU": options.gpu / trial_store.shared.tune.trials_per_gpu}
    else:
        # Ray Train places the workers, for which a CPU held here might leave no room. Tune insists on some resource.
        resources = {"memory": 2**20}
    trainable = partial(
        _trial,
        trial_store.folder.folder,
        trial_store.graph.folder,
        threads,
        registered(trial_store.space.model_names()),
    )
    keeper = _Keeper(trial_store, is_stopping)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    try:
        with (
            variables_set(_QUIET | {"TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),  # Even at its quietest, Tune prints a banner among the results.
        ):
            tune.Tuner(
                tune.with_resources(lambda config: trainable(config), tune.PlacementGroupFactory([resources])),
                tune_config=tune.TuneConfig(
                    search_alg=ConcurrencyLimiter(_FromTrialStore(trial_store), at_once),
                    scheduler=_Halving(trial_store),
                    num_samples=-1,
                    reuse_actors=True,
                ),
                run_config=tune.RunConfig(
                    **storage_in(scratch),
                    callbacks=[keeper],
                    stop=keeper,
                    failure_config=tune.FailureConfig(max_failures=options.restarts),
                    verbose=0,
                ),
            ).fit()
    finally:
        remove_folder(scratch)
    if keeper.infrastructure_error:
        raise keeper.infrastructure_error
    trial_store.note_time()
    if is_stopping():
        raise KeyboardInterrupt
    if keeper.is_stalled():
        raise unplaced(f"a trial with {threads} CPUs{' and a GPU' * options.gpu}", options)


class _FromTrialStore(Searcher):
    def __init__(self, trial_store: TrialStore) -> None:
        super().__init__(metric="mrr", mode="max")
        self._trial_store = trial_store

    def suggest(self, trial_id: str) -> Any:
        if trial := self._trial_store.next_trial():
            return {"number": trial.number, "options": json.dumps(as_stored(self._trial_store.config(trial)))}
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The keeper tells the trial store."""


class _Halving(ASHAScheduler):
    """ASHA over the share of training done, which knows the trials from before a resumption and spares the defaults."""

    def __init__(self, trial_store: TrialStore) -> None:
        # Tune may report a share of 1 a second time, so the limit lies beyond it.
        limits: Any = {"max_t": 1.001, "grace_period": trial_store.shared.tune.grace, "reduction_factor": _ONE_IN}
        super().__init__("done_share", "mrr", "max", **limits)
        self._trial_store = trial_store
        for trial in trial_store.trials:
            for done, mrr in trial.curve:
                self._judge(trial, {"done_share": done, "mrr": mrr})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        ours = self._trial_store.trials[trial.config["number"]]
        decision = self._judge(ours, result)
        return self.CONTINUE if ours.is_default else decision

    def _judge(self, trial: Trial, result: dict[str, Any]) -> str:
        stand_in: Any = SimpleNamespace(trial_id=trial.number)
        no_controller: Any = None
        super().on_trial_add(no_controller, stand_in)
        return super().on_trial_result(no_controller, stand_in, result)


class _Keeper(tune.Callback, tune.Stopper):
    """Passes what happens on to the trial store, and ends a sweep that is out of time or cannot go on."""

    def __init__(self, trial_store: TrialStore, is_stopping: Callable[[], bool]) -> None:
        self._trial_store, self._is_stopping, self._last_busy = trial_store, is_stopping, time.monotonic()
        self.infrastructure_error: InfrastructureError | None = None

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if any(trial.status == trial.RUNNING for trial in trials):
            self._last_busy = time.monotonic()

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        if "infrastructure_error" in result:
            self.infrastructure_error = InfrastructureError(result["infrastructure_error"])
        elif "failure" in result:
            self._on_progress(self._trial_store.end, trial, result["failure"])
        else:
            self._on_progress(
                self._trial_store.validated, trial, *map(result.get, ("epoch", "done_share", "mrr", "time_this_iter_s"))
            )

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._on_progress(self._trial_store.end, trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._on_progress(
            self._trial_store.end, trial, "Its process or its node died, and cluster.restarts are used up."
        )

    def is_stalled(self) -> bool:
        return time.monotonic() - self._last_busy > 60 * self._trial_store.shared.cluster.wait_minutes

    def stop_all(self) -> bool:
        return (
            bool(self.infrastructure_error)
            or self._is_stopping()
            or self._trial_store.is_out_of_time()
            or self.is_stalled()
        )

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def _on_progress(self, record: Callable[..., None], trial: Any, *news: Any) -> None:
        """After an infrastructure error the trials stay unfinished, for the repeated command to take up."""
        if not self.infrastructure_error and not (ours := self._trial_store.trials[trial.config["number"]]).has_ended:
            try:
                record(ours, *news)
            except InfrastructureError as infrastructure_error:
                self.infrastructure_error = infrastructure_error


def _trial(sweep: AnyPath, graph: AnyPath, threads: int, models: list[Any], given: dict[str, Any]) -> None:
    """When ASHA stops it, `tune.report` raises SystemExit."""
    folder = SweepFolder(sweep)
    run = folder.trial_run(given["number"]).folder

    def on_progress(epoch: int, done: float, mrr: float) -> None:
        tune.report({"epoch": epoch, "done_share": done, "mrr": mrr})

    def give_up(**cause: str) -> None:
        tune.report({**cause, "done_share": 0.0, "mrr": 0.0})

    try:
        for path in (run, graph / MANIFEST):  # This node may have joined after the others were asked.
            require_here(path)
        register_all(models)
        config = stored_config(json.loads(given["options"]), run)
        engine = "ray" if config.cluster.workers > 1 else "local"
        train_trial(TrainingJob(config, graph, run, engine), folder, partial(_train, threads), on_progress)
    except (InfrastructureError, OSError) as error:
        give_up(infrastructure_error=str(as_infrastructure_error(error) if isinstance(error, OSError) else error))
    except Exception as error:  # Whatever it is, it ends this trial only.
        give_up(failure=str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {in_short(error)}.")


def _train(threads: int, job: TrainingJob, report: Report) -> None:
    if job.engine == "local":
        from kg_dist.training.worker import work_alone

        return work_alone(job, report, threads=threads)
    try:
        return train_on_ray(job, threads, report, lambda: False)
    finally:
        remove_folder(RunFolder(job.run).scratch)
