"""The space that a sweep's command asks for."""

from collections.abc import Mapping
from typing import Any

from kg_dist.core.paths import AnyPath, Location
from kg_dist.runs.warm_start import with_earlier_options, with_origin_resolved
from kg_dist.store.sweep import SweepFolder
from kg_dist.tuning.spaces import Space, load_space
from kg_dist.tuning.stored_options import with_stored_options


def space_for(
    source: Location, recipe: Location | None, options: Mapping[str, Any] | None, out: AnyPath | None
) -> Space:
    """Once the sweep in `out` has a result, it gives the options that the command leaves open."""
    if out and (own := SweepFolder(out)).exists() and any(trial.has_result for trial in own.trials()):
        return load_space(source, recipe, options, lambda given: with_stored_options(with_origin_resolved(given), own))
    return load_space(source, recipe, options, with_earlier_options)
