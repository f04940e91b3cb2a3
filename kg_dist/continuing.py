"""The options of a run that starts from an earlier one. Imports nothing slow unless there is such a run."""

from collections.abc import Mapping
from typing import Any

from kg_dist.config import DISTANCES, QUESTION_KEYS, Config
from kg_dist.errors import UserError
from kg_dist.options import checked_value
from kg_dist.store.places import locate

_QUESTION = (*QUESTION_KEYS, "train.question_weight")
_INHERITED = ("model.", "router.", "transparse.", "train.", *_QUESTION)
_NOT_INHERITED = ("router.sampler", "train.epochs", "train.batch_size", "train.checkpoint_minutes")
_CHOSEN_ANEW = {
    QUESTION_KEYS: _QUESTION,
    ("train.loss", "train.typed_negatives"): ("train.popular_negatives",),
}
"""Naming any of the first options keeps the second from being inherited."""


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
    scorers = {before.scorer, merged["model.scorer"]}
    if before.dim != merged["model.dim"] or (len(scorers) > 1 and scorers != set(DISTANCES)):
        raise UserError(
            f"train.init_from has model.scorer={before.scorer} and model.dim={before.dim}, which this run must keep. "
            "To take only its entities' vectors, export it and start from that."
        )
    return merged


def _inherited(config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    left_out = [*_NOT_INHERITED, *(key for cause, keys in _CHOSEN_ANEW.items() if given.keys() & cause for key in keys)]
    return {key: value for key, value in config.flat().items() if key.startswith(_INHERITED) and key not in left_out}
