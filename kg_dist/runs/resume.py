"""Resuming: whether what is already on disk was made from the same data and options as this command has."""

import logging
from collections.abc import Mapping
from typing import Any

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import build_config, changed_keys, describe_changes, with_defaults
from kg_dist.config.schema import Config, RulesOptions, Source, TextOptions, declared
from kg_dist.core.errors import Damaged, UserError
from kg_dist.core.paths import full_path
from kg_dist.graph.options import resolve_for_graph
from kg_dist.preparation.ancestry import origin_of
from kg_dist.store.files import MANIFEST
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder

log = logging.getLogger(__name__)

_FIXED_ON_RESUME = (Stage.PREPARATION, Stage.TRAINING, Stage.SELECTION)


def with_stored_options(
    options: Mapping[str, Any], stored: Config, sources: Mapping[str, Source] | None = None
) -> Config:
    """A resumed run takes the options that it stored, for all that the command leaves open."""
    kept = stored.of_stages(*(stage for stage in Stage if stage != Stage.EXECUTION))
    kept_sources = {key: stored.sources()[key] for key in kept if key not in options}
    return build_config(kept | dict(options), kept_sources | dict(sources or {}))


def refuse_other_input(graph: PreparedGraph, input_digest: str, config: Config) -> None:
    """Passes if preparing that input with `config` would give `graph` again."""
    if graph.manifest["input_digest"] != input_digest:
        raise UserError(f"{graph.folder} was prepared from other data. Choose another --out.")
    found = {key: graph.options[key] for key in ("prepare.partitions", "split.fitting")}
    # Reading with input.typed_ids=false gives what reading without it does, unless that is refused.
    found |= {} if graph.options["input.typed_ids"] else {"input.typed_ids": graph.options["input.typed_ids"]}
    asked = with_defaults(config, found).flat()
    if changes := describe_changes(graph.options, asked, graph.options):
        raise UserError(f"{graph.folder} was prepared with {changes}. Repeat those options, or choose another --out.")


def refuse_other_origin(graph: PreparedGraph, config: Config) -> None:
    """Its split may hold out what that model was trained on."""
    if origin_of(config) not in (None, graph.manifest["init_from"]):
        raise UserError(f"{graph.folder} was not prepared for this train.init_from. Choose another --out.")


def resolve_for_run(config: Config, graph: PreparedGraph, run: RunFolder) -> Config:
    """Resolve every default. Once a run has a checkpoint, only the same data and options may continue it."""
    trained_epochs = run.config().train.epochs if run.is_finished() else None
    if step := run.checkpoints.latest():
        trained_epochs = run.checkpoints.state(step)["progress"]["epoch"]
    if trained_epochs is None:
        return resolve_for_graph(config, graph)
    run.refuse_other_graph(graph.fingerprint)
    before = run.config()
    config = resolve_for_graph(with_stored_options(config.chosen(), before, config.sources()), graph)
    fixed = (key for key in config.flat() if declared(key).stage in _FIXED_ON_RESUME)
    if changes := describe_changes(before.flat(), config.flat(), fixed):
        raise UserError(f"The run in {run.folder} has {changes}. Drop that, or choose another --out.")
    if config.train.epochs < trained_epochs:
        if not is_finished_with(config, run):
            raise UserError(
                f"The run in {run.folder} is past train.epochs={config.train.epochs}. "
                f"Use train.epochs={trained_epochs} or more, or choose another --out."
            )
        log.info("A command with more epochs got to epoch %d, and did not finish. Repeat it to go on.", trained_epochs)
    return config


def is_finished_with(config: Config, run: RunFolder) -> bool:
    """config: from `resolve_for_run`. Other options for fitting are applied to the embedding that the run has."""
    if not run.is_finished():
        return False
    before = run.config()
    fitting = [key for key in config.flat() if declared(key).stage == Stage.FITTING and _has_effect(key, config)]
    is_fitted_alike = not changed_keys(before.flat(), config.flat(), fitting)
    ends_alike = (before.train.epochs, before.train.patience) == (config.train.epochs, config.train.patience)
    return ends_alike and is_fitted_alike and _is_whole(run)


def _has_effect(key: str, config: Config) -> bool:
    groups = {RulesOptions: config.rules.enabled, TextOptions: config.text.enabled}
    return key.endswith(".enabled") or groups.get(declared(key).group, True)


def _is_whole(run: RunFolder) -> bool:
    from kg_dist.store.model import StoredModel

    try:
        _ = run.metrics(), run.history()
        StoredModel(run.folder).verify()
    except Damaged as fault:
        if run.checkpoints.latest() is None and (run.model / MANIFEST).exists():
            raise UserError(
                f"{fault.cause} Restore it from a copy: there is no checkpoint to rebuild it from."
            ) from None
        log.warning("%s It will be written again.", fault.cause)
        return False
    return True


def refuse_to_lose_the_model(graph: PreparedGraph, run: RunFolder) -> None:
    """Training ends by replacing the run's model."""
    if full_path(graph.folder.resolve()).is_relative_to(full_path(run.model.resolve())):
        raise UserError(f"{graph.folder} is part of the model that this run would replace. Choose another --out.")
    if (run.model / MANIFEST).exists() and not run.checkpoints.committed():
        raise UserError(
            f"The run in {run.folder} has a model but no checkpoint with a {MANIFEST} to go on from. "
            "Choose another --out."
        )
