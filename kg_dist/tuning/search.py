"""Which options to try next. Optuna learns from the stored trials alone, so a resumed sweep has forgotten nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from kg_dist.store.sweep import Trial
from kg_dist.tuning.spaces import Choices, Point, Range, Space

_RANDOM_TRIALS, _GUIDED_ATTEMPTS = 8, 20


def propose(space: Space, trials: Sequence[Trial], is_valid: Callable[[Point], bool], seed: int) -> Point | None:
    """A valid point that has not been tried; None if the space has no more."""
    seed, tried = (seed * 100_003 + len(trials)) % 2**32, [trial.options for trial in trials]
    points = chain(_guided(space, trials, seed), space.draws(seed))
    return next((point for point in points if point not in tried and is_valid(point)), None)


def _guided(space: Space, trials: Sequence[Trial], seed: int) -> Iterator[Point]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: _distribution(among) for key, among in space.searched.items()}
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in trials:
        places = {key: _place(among, trial.options[key]) for key, among in space.searched.items()}
        # The defaults may lie outside the space.
        if trial.has_ended and None not in places.values():
            value = 0.0 if trial.failure else trial.selection_mrr
            study.add_trial(optuna.trial.create_trial(params=places, distributions=distributions, value=value))
    for _ in range(_GUIDED_ATTEMPTS):
        asked = study.ask(distributions)
        study.tell(asked, state=optuna.trial.TrialState.FAIL)
        yield {key: _value(among, asked.params[key]) for key, among in space.searched.items()}


def _distribution(among: Choices | Range) -> BaseDistribution:
    """Choices go by their places, so that Optuna knows which numbers are next to each other."""
    if isinstance(among, Range):
        kind: Any = IntDistribution if isinstance(among.low, int) else FloatDistribution
        return kind(among.low, among.high, log=among.log)
    if isinstance(among.values[0], str | bool):
        return CategoricalDistribution(list(range(len(among.values))))
    return IntDistribution(0, len(among.values) - 1)


def _place(among: Choices | Range, value: Any) -> float | None:
    if isinstance(among, Range):
        return value if among.low <= value <= among.high else None
    return among.values.index(value) if value in among.values else None


def _value(among: Choices | Range, place: Any) -> Any:
    return among.rounded(place) if isinstance(among, Range) else among.values[place]
