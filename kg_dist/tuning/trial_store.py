"""A sweep's trials: which comes next, and what has become of each. Every change goes straight to the folder."""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from kg_dist.config import defaults
from kg_dist.config.fields import Stage
from kg_dist.config.parsing import build_config, changed_keys, spell, with_defaults, with_values
from kg_dist.config.schema import Config, Source, declared
from kg_dist.core.errors import UserError
from kg_dist.graph.options import adopt_graph_options, resolve_for_graph
from kg_dist.graph.scope import refuse_unfit_scope
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.sweep import SweepFolder, Trial
from kg_dist.tuning.search import propose
from kg_dist.tuning.spaces import IN_TRIALS, Point, Space
from kg_dist.tuning.stored_options import describe_differences, settings_to_store, with_stored_fitting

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
        self.settings = settings = settings_to_store(space, self.shared)
        differences = describe_differences(folder, settings, (config for _, config in self._begun()))
        if self.best_trial():
            folder.refuse_other_graph(graph.fingerprint)
            if differences:
                raise UserError(f"The sweep in {folder.folder} has {differences}. Drop that, or choose another --out.")
        elif differences or folder.noted("graph") != graph.fingerprint or all(trial.failure for trial in self.trials):
            folder.forget_trials()
            self.trials = []
        has_winner = folder.noted("winner") is not None
        folder.note(graph=graph.fingerprint, **(with_stored_fitting(settings, folder) if has_winner else settings))
        self._moved_defaults = self._find_moved_defaults()
        self._waiting = [trial for trial in self.trials if not trial.has_ended]
        self._began = time.monotonic() - folder.noted("seconds")

    def config(self, trial: Trial) -> Config:
        """With every default resolved. A trial that has begun keeps the options that it began with."""
        config = self._resolved(trial.options, trial.is_default)
        if not (run := self.folder.trial_run(trial.number)).noted("options"):
            return config
        stored = run.config().of_stages(*IN_TRIALS)
        return build_config(config.chosen() | stored, dict.fromkeys(stored, Source.DERIVED) | config.sources())

    def sample_configs(self) -> list[Config]:
        points = filter(self._is_valid, islice(self.space.draws(0), 50))
        return [self.shared, *map(self._resolved, points)]

    def best_trial(self) -> Trial | None:
        """By its embedding."""
        measured = (trial for trial in self.trials if trial.has_result)
        return max(measured, key=lambda trial: trial.selection_mrr or 0, default=None)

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
            outcome = f"{trial.state} after {trial.epochs} epochs, validation MRR {trial.selection_mrr:.4f}"
            log.info("Trial %d %s: %s", trial.number, outcome, options)
        self._drop_checkpoints_of_the_loser(trial)

    def note_time(self) -> None:
        self.folder.note(seconds=time.monotonic() - self._began)

    def _store(self, trial: Trial) -> None:
        self.folder.note(seconds=time.monotonic() - self._began, decided_with=None)
        self.folder.record(trial)

    def _drop_checkpoints_of_the_loser(self, latest: Trial) -> None:
        """Of the trials that have ended, only the best and the one with the defaults can still win."""
        ended = sorted((trial for trial in self.trials if trial.has_ended), key=_standing)
        for loser in ended[1:2] if ended[0] is latest else [latest]:
            if loser.failure or not loser.is_default:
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

    def _resolved(self, point: Point, is_default: bool = False) -> Config:
        config = adopt_graph_options(self.space.config(point), self.graph)
        resolved = resolve_for_graph(config, self.graph)
        if self._moved_defaults:
            now = resolved.flat()
            former = {key: then for key, (then, present) in self._moved_defaults.items() if now.get(key) == present}
            resolved = resolve_for_graph(with_defaults(config, former), self.graph)
        if is_default:  # It keeps the epoch that a plain run would keep.
            return resolved
        every = max(1, (resolved.train.epochs - resolved.pretraining_epochs) // _VALIDATIONS)
        return with_values(resolved, {"eval.every": with_defaults(config, {"eval.every": every}).eval.every})

    def _begun(self) -> Iterator[tuple[Trial, Config]]:
        """With the options that each stored."""
        for trial in self.trials:
            if (run := self.folder.trial_run(trial.number)).noted("options"):
                yield trial, run.config()

    def _find_moved_defaults(self) -> dict[str, tuple[Any, Any]]:
        """The automatic options that the first trial would now get otherwise, each as it was and as it would be.

        Another device or release moves them. Later trials take the former value, so that all can be compared.
        """
        if (first := next(self._begun(), None)) is None:
            return {}
        trial, stored = first
        config = adopt_graph_options(self.space.config(trial.options), self.graph)
        then, now = stored.flat(), resolve_for_graph(config, self.graph).flat()
        keys = (key for key in now if declared(key).is_automatic and declared(key).stage != Stage.EXECUTION)
        return {key: (then.get(key), now[key]) for key in changed_keys(then, now, keys) if key != "eval.every"}


def _standing(trial: Trial) -> tuple[bool, float]:
    return bool(trial.failure), -(trial.selection_mrr or 0)
