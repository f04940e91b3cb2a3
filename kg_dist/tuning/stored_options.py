"""What a sweep stores of its options, and what a resumed one takes from them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import changed_keys, checked_value, describe_changes
from kg_dist.config.schema import Config, Source, declared
from kg_dist.store.sweep import SweepFolder
from kg_dist.tuning.spaces import IN_TRIALS, Space

_BUDGET = {"tune.trials", "tune.minutes"}


def settings_to_store(space: Space, shared: Config) -> dict[str, Any]:
    """The entries of the sweep's manifest. An automatic option that is unset may differ by trial, so it is left out."""
    plain = {key: value for key, value in shared.flat().items() if not declared(key).is_automatic}
    # These include the options of a scorer that only some trials have.
    named = {key: checked_value(key, value) for key, value in space.fixed.items()}
    options = {key: value for key, value in named.items() if value is not None} | plain | shared.chosen()
    options = {key: value for key, value in options.items() if key not in space.searched and _is_kept(key)}
    return {
        "searched": json.loads(json.dumps({key: among._asdict() for key, among in space.searched.items()})),
        "options": options,
        "sources": {key: source for key, source in shared.sources().items() if key in options},
    }


def with_stored_options(given: Mapping[str, Any], folder: SweepFolder) -> tuple[dict[str, Any], dict[str, Source]]:
    """given: by dotted key. The sweep's options fill the gaps, and their sources are returned too."""
    # A budget that is given takes the place of the whole stored one, or that would cut it short.
    replaced = given.keys() | (_BUDGET if given.keys() & _BUDGET else set())
    filled = {key: value for key, value in folder.noted("options").items() if key not in replaced}
    sources = folder.noted("sources")
    return filled | dict(given), {key: Source(sources.get(key, Source.DERIVED)) for key in filled}


def with_stored_fitting(settings: Mapping[str, Any], folder: SweepFolder) -> dict[str, Any]:
    """`settings`, but with the options that the stored winner was fitted with. Those change together with it."""
    merged = dict(settings)
    for entry in ("options", "sources"):
        stored = {key: value for key, value in folder.noted(entry).items() if declared(key).stage == Stage.FITTING}
        merged[entry] = {key: value for key, value in settings[entry].items() if declared(key).stage != Stage.FITTING}
        merged[entry] |= stored
    return merged


def describe_differences(folder: SweepFolder, settings: Mapping[str, Any], begun: Iterable[Config]) -> str:
    """What the stored sweep has otherwise than `settings`, of all that its trials depend on. Empty if nothing.

    begun: the options that its trials stored.
    """
    before, now = folder.noted("searched") or {}, settings["searched"]
    if keys := changed_keys(before, now, before | now):
        return f"another search over {', '.join(keys)}"
    stored, asked = folder.noted("options") or {}, settings["options"]
    keys = [key for key in stored | asked if declared(key).stage in IN_TRIALS]
    if changes := describe_changes(stored, asked, (key for key in keys if key in stored)):
        return changes
    # An option that was automatic may be given only the value that it came to.
    added = [key for key in keys if key not in stored]
    for options in (config.flat() for config in (begun if added else ())):
        if changes := describe_changes(options, asked, (key for key in added if key in options)):
            return changes
    return ""


def _is_kept(key: str) -> bool:
    """Where and how the work is done is left to each command."""
    return declared(key).stage != Stage.EXECUTION or key in _BUDGET or key == "tune.grace"
