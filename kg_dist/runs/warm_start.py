"""The options of a warm start, which begins from an earlier run. Imports nothing slow unless there is such a run."""

from collections.abc import Mapping
from typing import Any

from kg_dist.config.parsing import build_config, checked_value, inherited_options
from kg_dist.config.schema import SCOPE_KEYS, Config
from kg_dist.core.errors import UserError
from kg_dist.core.paths import locate

_INHERITED = ("model.", "router.", "transparse.", "train.", "rules.", *SCOPE_KEYS)
_NOT_INHERITED = ("router.sampler", "train.epochs", "train.batch_size", "train.checkpoint_minutes")


def with_earlier_options(options: Mapping[str, Any], resumed: Config | None = None) -> dict[str, Any]:
    """options: by dotted key, and not yet checked against each other. Those of `train.init_from` fill the gaps.

    resumed: this run's own options, once it has a checkpoint and so no longer needs the other.
    """
    given = {key: checked_value(key, value) for key, value in options.items()}
    if not given.get("train.init_from"):
        return dict(options)
    given["train.init_from"] = str(locate(given["train.init_from"]).resolve())
    if resumed:
        return _inherited(resumed, given) | given
    from kg_dist.store.origins import open_origin

    if isinstance(origin := open_origin(given["train.init_from"]), list):
        return given
    before, merged = origin.config.model, _inherited(origin.config, given) | {"transparse.warm_epochs": 0} | given
    # A scorer has the same vectors as the one that it is pre-trained as.
    old, new = before.scorer_traits, build_config({"model.scorer": merged["model.scorer"]}).model.scorer_traits
    if before.dim != merged["model.dim"] or (old.pretrains_as or old) is not (new.pretrains_as or new):
        raise UserError(
            f"train.init_from has model.scorer={before.scorer} and model.dim={before.dim}, which this run must keep. "
            "To take only its entities' vectors, export it and start from that."
        )
    return merged


def _inherited(config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    # A run of release 1 had no rules to choose, and what it leaves open gets the default.
    left_open = _NOT_INHERITED if "rules.length" in config.given() else (*_NOT_INHERITED, "rules.")
    return {
        key: value
        for key, value in inherited_options(config, given, _INHERITED).items()
        if not key.startswith(left_open)
    }
