"""A sweep's trials: which comes next, and what has become of each. Every change goes straight to the folder."""

import json
import logging
import time
from itertools import islice
from typing import Any

from kg_dist.config import defaults
from kg_dist.config.parsing import as_yaml, changed_keys, spell, with_defaults, with_values
from kg_dist.config.schema import Config, declared
from kg_dist.core.errors import UserError
from kg_dist.graph.options import adopt_graph_options, resolve_for_graph
from kg_dist.graph.scope import refuse_unfit_scope
from kg_dist.store.files import write_text
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.sweep import SweepFolder, Trial
from kg_dist.tuning.search import propose
from kg_dist.tuning.spaces import OUTSIDE_TRIALS, Point, Space

log = logging.getLogger(__name__)

_VALIDATIONS = 12


class TrialStore:
    def __init__(self, folder: SweepFolder, graph: PreparedGraph, space: Space) -> None:
        """Refuses a folder whose trials belong to another graph, space or options."""
        self.folder, self.graph, self.space = folder, graph, space
        self.shared = space.any_config(lambda point: adopt_graph_options(space.config(point), graph))
        if not graph.triple_count("valid"):
            raise UserError("A sweep chooses on validation triples, and this graph has none. Use split.valid=0.05.")
        refuse_unfit_scope(graph, self.shared)
        self.trials = folder.trials()
        is_same = (folder.noted("graph"), folder.noted("settings")) == (graph.fingerprint, self._settings())
        if self.best_trial():
            self._refuse_changes()
        elif not is_same or all(trial.failure for trial in self.trials):
            folder.forget_trials()
            self.trials = []
            folder.note(graph=graph.fingerprint, settings=self._settings(), seconds=0.0)
        runs = (folder.trial_run(trial.number) for trial in self.trials)
        self._first_config = next((run.config() for run in runs if run.noted("graph")), None)
        self._waiting = [trial for trial in self.trials if not trial.has_ended]
        self._began = time.monotonic() - folder.noted("seconds")

    def config(self, trial: Trial) -> Config:
        """With every default resolved."""
        return self._resolved(trial.options)

    def sample_configs(self) -> list[Config]:
        points = filter(self._is_valid, islice(self.space.draws(0), 50))
        return [self.shared, *map(self._resolved, points)]

    def best_trial(self) -> Trial | None:
        measured = (trial for trial in self.trials if trial.curve and not trial.failure)
        return max(measured, key=lambda trial: trial.valid_mrr or 0, default=None)

    def is_out_of_time(self) -> bool:
        return time.monotonic() - self._began >= 60 * (self.shared.tune.minutes or float("inf"))

    def has_work(self) -> bool:
        is_open = len(self.trials) < defaults.most_trials(self.shared) and self._new_trial()
        return bool(self._waiting or is_open) and not self.is_out_of_time()

    def next_trial(self) -> Trial | None:
        if self._waiting:
            return self._waiting.pop(0)
        if len(self.trials) >= defaults.most_trials(self.shared):
            return None
        if trial := self._new_trial():
            self.trials.append(trial)
            self.folder.record(trial)
        else:
            log.info("All %d valid combinations of this space have been taken.", len(self.trials))
        return trial

    def validated(self, trial: Trial, epoch: int, done: float, mrr: float, seconds: float) -> None:
        trial.epochs, trial.seconds = epoch, trial.seconds + seconds
        if not trial.curve or done > trial.curve[-1][0]:
            trial.curve.append([done, mrr])
        self._store(trial)

    def end(self, trial: Trial, failure: str | None = None) -> None:
        trial.failure = failure
        trial.state = "failed" if failure else "finished" if trial.curve[-1][0] == 1 else "stopped"
        self._store(trial)
        options = " ".join(f"{key}={spell(value)}" for key, value in trial.options.items())
        if failure:
            log.warning("Trial %d failed, with %s: %s", trial.number, options, failure)
        else:
            outcome = f"{trial.state} after {trial.epochs} epochs, validation MRR {trial.valid_mrr:.4f}"
            log.info("Trial %d %s: %s", trial.number, outcome, options)
        self._drop_checkpoints_of_the_loser(trial)

    def promote_best(self) -> Config:
        """Makes the best trial the sweep's run, and returns its options."""
        if (winner := self.best_trial()) is None:
            if failure := next((trial.failure for trial in self.trials if trial.failure), None):
                raise UserError(f"No trial gave a result. The first to fail said: {failure}")
            raise UserError("No trial reached its first validation in time. Use a higher tune.minutes.")
        log.info("Trial %d wins, with a validation MRR of %.4f.", winner.number, winner.valid_mrr)
        self.folder.promote_best(winner.number)
        write_text(self.folder.best_config, as_yaml(config := self.config(winner)))
        return config

    def note_time(self) -> None:
        self.folder.note(seconds=time.monotonic() - self._began)

    def _store(self, trial: Trial) -> None:
        self.folder.record(trial)
        self.note_time()

    def _drop_checkpoints_of_the_loser(self, latest: Trial) -> None:
        """Of the trials that have ended, only the best can still win."""
        ended = sorted((trial for trial in self.trials if trial.has_ended), key=_standing)
        for loser in ended[1:2] if ended[0] is latest else [latest]:
            self.folder.trial_run(loser.number).checkpoints.discard_all()

    def _new_trial(self) -> Trial | None:
        """What a run would take comes first, so that the winner is no worse."""
        if not self.trials and self._is_valid(self.space.start):
            resolved = self._resolved(self.space.start).flat()
            return Trial(0, {key: resolved[key] for key in self.space.searched}, is_default=True)
        point = propose(self.space, self.trials, self._is_valid, self.shared.seed)
        return None if point is None else Trial(len(self.trials), point)

    def _is_valid(self, point: Point) -> bool:
        try:
            self._resolved(point)
        except UserError:
            return False
        return True

    def _resolved(self, point: Point) -> Config:
        config = adopt_graph_options(self.space.config(point), self.graph)
        resolved = resolve_for_graph(config, self.graph)
        every = max(1, (resolved.train.epochs - resolved.pretraining_epochs) // _VALIDATIONS)
        return with_values(resolved, {"eval.every": with_defaults(config, {"eval.every": every}).eval.every})

    def _settings(self) -> dict[str, Any]:
        """What the trials depend on, as JSON gives it back."""
        given = {key: value for key, value in self.shared.given().items() if declared(key).stage not in OUTSIDE_TRIALS}
        searched = {key: among._asdict() for key, among in self.space.searched.items()}
        return json.loads(json.dumps(given | searched))

    def _refuse_changes(self) -> None:
        self.folder.refuse_other_graph(self.graph.fingerprint)
        before, now = self.folder.noted("settings"), self._settings()
        if changes := ", ".join(changed_keys(before, now, before | now)):
            raise UserError(
                f"The sweep in {self.folder.folder} differs in {changes}. Repeat its command, or choose another --out."
            )


def _standing(trial: Trial) -> tuple[bool, float]:
    return bool(trial.failure), -(trial.valid_mrr or 0)
