"""The options of a warm start, which begins from an earlier run. Imports nothing slow unless there is such a run."""

from collections.abc import Mapping
from typing import Any

from kg_dist.config.parsing import build_config, checked_value, inherited_options
from kg_dist.config.schema import Source
from kg_dist.core.errors import UserError
from kg_dist.core.paths import locate


def with_origin_resolved(options: Mapping[str, Any]) -> dict[str, Any]:
    """Workers change directory, so `train.init_from` becomes an absolute path."""
    origin = checked_value("train.init_from", options.get("train.init_from"))
    return dict(options) | ({"train.init_from": str(locate(origin).resolve())} if origin else {})


def with_earlier_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Source]]:
    """options: by dotted key, and not yet checked against each other. Those of `train.init_from` fill the gaps.

    Also returns the sources of those that were filled in.
    """
    options = with_origin_resolved(options)
    given = {key: checked_value(key, value) for key, value in options.items()}
    if not given.get("train.init_from"):
        return options, {}
    from kg_dist.store.origins import open_origin

    if isinstance(origin := open_origin(given["train.init_from"]), list):
        return options, {}
    filled = inherited_options(origin.config, given) | {"transparse.warm_epochs": 0}
    before, merged = origin.config.model, filled | given
    # A scorer has the same vectors as the one that it is pre-trained as.
    old, new = before.scorer_traits, build_config({"model.scorer": merged["model.scorer"]}).model.scorer_traits
    if before.dim != merged["model.dim"] or (old.pretrains_as or old).name != (new.pretrains_as or new).name:
        raise UserError(
            f"train.init_from has model.scorer={before.scorer} and model.dim={before.dim}, which this run must keep. "
            "To take only its entities' vectors, export it and start from that."
        )
    return merged, dict.fromkeys(filled.keys() - given.keys(), Source.INHERITED)
