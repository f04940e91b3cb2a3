"""Decides what is held out: the split that the options ask for, and part of train if that leaves no validation."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config.schema import SplitOptions
from kg_dist.preparation import buckets, splits, time_splits
from kg_dist.preparation.buckets import Merged, Plan, Settings
from kg_dist.preparation.tasks import Tasks
from kg_dist.store.graph import twin_classes

log = logging.getLogger(__name__)

_FITTING_SHARE, _MOST_FOR_FITTING, _FEWEST_FOR_FITTING = 0.05, 5000, 20


class HeldOut(NamedTuple):
    plan: Plan
    twins: list[dict[str, Any]]


def plan_split(settings: Settings, tasks: Tasks, merged: Merged, is_chosen: NDArray[np.bool_]) -> HeldOut:
    """is_chosen: [relations], whether `split.relations` lets its triples be held out."""
    options, everyone = settings.config.split, range(settings.scratch.buckets)
    twins = merged.shared_pairs.twins() if merged.shared_pairs else []
    plan, since = Plan(), None

    def over_buckets(count: time_splits.Count) -> Iterable[NDArray[np.int64]]:
        return tasks.each("Finding the latest triples", count, everyone)

    if by_time := settings.time_splitter:
        starts = by_time.find_starts(over_buckets, settings.period_starts)
        candidates = train = by_time.count_train(starts, over_buckets)
        fitting = None if starts.valid < starts.test else _fitting_share(settings, train)
        since = by_time.time_at(int(train * (1 - fitting)), over_buckets) if fitting else None
        if since is not None and since == by_time.time_at(0, over_buckets):  # No moment would be left before it.
            fitting, since = 0.0, None
        valid_from, test_from = map(time_splits.time_of, starts)
        plan = Plan(starts, periods=(valid_from if since is None else since, test_from))
        shares = SplitOptions(valid=fitting or 0, test=0)
    elif settings.split_is_given:
        candidates = int(merged.triples.sum())
        fitting = None if merged.has_valid else _fitting_share(settings, candidates)
        shares = SplitOptions(valid=fitting or 0, test=0)
    else:
        candidates = int(merged.triples[is_chosen].sum())
        fitting = None if options.valid else _fitting_share(settings, candidates * (1 - options.test))
        shares = SplitOptions(
            valid=options.valid or (fitting or 0) * (1 - options.test), test=options.test, by=options.by
        )
    if not shares.valid + shares.test:
        return HeldOut(plan._replace(fitting=fitting), twins)

    classes = twin_classes(twins, settings.is_symmetric)
    seed, entities = settings.config.prepare.seed, settings.entity_count
    splitter = splits.Splitter(settings.scratch, shares, seed, entities, is_chosen, classes, settings.ancestry, since)
    tasks.run(
        "Grouping triples", partial(buckets.announce_bucket, settings, plan._replace(splitter=splitter)), everyone
    )
    tasks.run("Keeping entities in train", splitter.pin, everyone)
    settings.scratch.discard(splits.MENTIONS)
    counts = tasks.run("Drawing the split", splitter.rank, everyone)
    quota = splitter.quota(counts)
    if fitting and options.fitting is None and quota.valid * candidates < _FEWEST_FOR_FITTING * quota.total:
        fitting, splitter = 0.0, replace(splitter, options=shares.model_copy(update={"valid": 0.0}))
        quota = splitter.quota(counts)
    if settings.is_drawn and options.valid + options.test:
        _warn_if_short(settings, quota)
    return HeldOut(plan._replace(splitter=splitter, quota=quota, fitting=fitting), twins)


def _fitting_share(settings: Settings, train: float) -> float:
    """train: the triples that it is a share of."""
    if (given := settings.config.split.fitting) is not None:
        return given
    # Forecasts are always fitted anew, on the latest events.
    inherits = settings.ancestry is not None and settings.ancestry.has_fitted_parts and not settings.time_splitter
    if inherits or round(train * _FITTING_SHARE) < _FEWEST_FOR_FITTING:
        return 0.0
    return min(_FITTING_SHARE, _MOST_FOR_FITTING / train)


def _warn_if_short(settings: Settings, quota: splits.Quota) -> None:
    options = settings.config.split
    # A graph that has grown a little may well add only triples that train needs.
    if quota.missing > (quota.asked / 10 if settings.ancestry else 0):
        cause = "train needs the others to see every entity and relation."
        if settings.ancestry:
            cause = "train.init_from has been trained on too many of the others."
        elif options.by != "triple" and not options.relations:
            cause += " Name the relations to hold out with split.relations."
        held_out = quota.asked - quota.missing
        log.warning("Only %d of the %d %ss asked for can be held out: %s", held_out, quota.asked, options.by, cause)
    elif not quota.asked:
        log.warning(
            "Nothing is held out: split.valid and split.test take none of only %d %ss.", quota.total, options.by
        )
