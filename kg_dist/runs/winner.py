"""The end of a sweep. Users get the whole model, so the finalists are compared as such, and not by their embeddings."""

import logging
from collections.abc import Callable

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import as_yaml, build_config
from kg_dist.config.schema import Config, declared
from kg_dist.core.errors import UserError
from kg_dist.runs import resume
from kg_dist.store.files import write_text
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import Trial
from kg_dist.tuning.trial_store import TrialStore

log = logging.getLogger(__name__)

Finish = Callable[[Config, RunFolder], None]
"""Trains whatever a run still lacks."""


def keep_the_best(store: TrialStore, finish: Finish) -> None:
    """Leaves the winner's run in `best/`. The one that is there stays until its successor is finished."""
    folder, best = store.folder, _best_trial(store)
    folder.settle()
    winner = folder.noted("winner")
    if folder.noted("decided_with") != best.number or not _is_in_place(store, winner):
        figures = _model_mrrs(store, best, finish)
        # On a tie, the model that is in use stays.
        winner = max(figures, key=lambda number: (figures[number], number == folder.noted("winner")))
        if folder.finalist(winner).is_finished() or not _is_in_place(store, winner):
            _finished(store, winner, finish)
            folder.switch_to(winner)
        folder.note(decided_with=best.number, **store.settings)
        log.info("Trial %d wins. %s", winner, _reason(winner, best, figures))
    else:
        log.info("Trial %d has won, and is already finished.", winner)
    folder.drop_finalists()
    write_text(folder.best_config, as_yaml(_config(store, winner)))


def _best_trial(store: TrialStore) -> Trial:
    if best := store.best_trial():
        return best
    if failure := next((trial.failure for trial in store.trials if trial.failure), None):
        raise UserError(f"No trial gave a result. The first to fail said: {failure}")
    raise UserError("No trial reached its first validation in time. Use a higher tune.minutes.")


def _model_mrrs(store: TrialStore, best: Trial, finish: Finish) -> dict[int, float]:
    """By finalist, its whole model's `selection_mrr`. Each is measured once, however often the sweep is resumed."""
    folder, config = store.folder, _config(store, best.number)
    fitting = {key: value for key, value in config.flat().items() if declared(key).stage == Stage.FITTING}
    if folder.noted("fitting") != fitting:
        folder.note(fitting=fitting, model_mrrs={})
    defaults = [trial.number for trial in store.trials if trial.is_default and not trial.failure]
    # With the winner so far among them, more trials never make a sweep's model worse.
    earlier = [trial.number for trial in store.trials if trial.number == folder.noted("winner")]
    measured, finalists = folder.model_mrrs(), [best.number, *defaults, *earlier]
    for number in finalists:
        if number not in measured:
            measured[number] = _finished(store, number, finish).metrics()["valid"]["selection_mrr"]
            folder.note(model_mrrs=measured)
    return {number: measured[number] for number in finalists}


def _finished(store: TrialStore, number: int, finish: Finish) -> RunFolder:
    run = store.folder.begin_finalist(number, config := _config(store, number))
    if not resume.is_finished_with(config, run):
        log.info("Finishing trial %d as a whole model.", number)
        finish(config, run)
    return run


def _config(store: TrialStore, number: int) -> Config:
    """All finalists are fitted and measured as the first trial is."""
    own, first = store.config(store.trials[number]), store.config(store.trials[0])
    return build_config(own.chosen() | first.of_stages(Stage.FITTING), first.sources() | own.sources())


def _is_in_place(store: TrialStore, number: int | None) -> bool:
    """Whether `best/` is that trial, finished with the present options."""
    if number is None or number != store.folder.noted("winner") or number >= len(store.trials):
        return False
    best = store.folder.best
    return best.exists() and resume.is_finished_with(
        resume.resolve_for_run(_config(store, number), store.graph, best), best
    )


def _reason(winner: int, best: Trial, figures: dict[int, float]) -> str:
    others = " and ".join(f"{mrr:.4f} for trial {number}" for number, mrr in figures.items() if number != winner)
    aside = "" if winner == best.number else f" Trial {best.number} has the best embedding."
    against = f", against {others}" if others else ""
    return f"Its whole model has a validation MRR of {figures[winner]:.4f}{against}.{aside}"
