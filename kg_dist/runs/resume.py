"""Resuming: whether what is already on disk was made from the same data and options as this command has."""

import logging

from kg_dist.config.parsing import describe_changes, with_defaults
from kg_dist.config.schema import FIELDS, Config
from kg_dist.core.errors import Damaged, UserError
from kg_dist.core.paths import full_path
from kg_dist.graph.options import resolve_for_graph, with_former_defaults
from kg_dist.store.files import MANIFEST
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder

log = logging.getLogger(__name__)

# These change how long and where a run trains, or what follows its training, but not what it trains.
_FREE_ON_RESUME = (
    "cluster.",
    "tune.",
    "rules.",
    "train.epochs",
    "train.patience",
    "train.tensorboard",
    "train.checkpoint_minutes",
    "eval.every",
    "router.sampler",
)


def refuse_other_input(graph: PreparedGraph, input_digest: str, config: Config) -> None:
    """Passes if preparing that input with `config` would give `graph` again."""
    if graph.manifest["input_digest"] != input_digest:
        raise UserError(f"{graph.folder} was prepared from other data. Choose another --out.")
    asked = with_defaults(config, {"prepare.partitions": graph.partitions}).flat()
    if changes := describe_changes(graph.options, asked, graph.options):
        raise UserError(f"{graph.folder} was prepared with {changes}. Repeat those options, or choose another --out.")


def resolve_for_run(config: Config, graph: PreparedGraph, run: RunFolder) -> Config:
    """Resolve every default. Once a run has a checkpoint, only the same data and options may continue it."""
    trained_epochs = run.config().train.epochs if run.is_finished() else None
    if step := run.checkpoints.latest():
        trained_epochs = run.checkpoints.state(step)["progress"]["epoch"]
    if trained_epochs is None:
        return resolve_for_graph(config, graph)
    run.refuse_other_graph(graph.fingerprint)
    before = run.config()
    # Its default follows the number of epochs, which may grow.
    config = with_defaults(config, {"transparse.warm_epochs": before.transparse.warm_epochs})
    config = with_former_defaults(config, graph, before)
    config = with_defaults(config, {key: value for key, value in before.given().items() if key.startswith("rules.")})
    config = resolve_for_graph(config, graph)
    fixed = (key for key in FIELDS if not key.startswith(_FREE_ON_RESUME))
    if changes := describe_changes(before.flat(), config.flat(), fixed):
        raise UserError(f"The run in {run.folder} has {changes}. Repeat its options, or choose another --out.")
    if config.train.epochs < trained_epochs:
        raise UserError(
            f"The run in {run.folder} is past train.epochs={config.train.epochs}. "
            f"Use train.epochs={trained_epochs} or more, or choose another --out."
        )
    return config


def is_finished_with(config: Config, run: RunFolder) -> bool:
    """config: from `resolve_for_run`. Other `rules.` options are applied to the embedding that the run has."""
    if not run.is_finished():
        return False
    before = run.config()
    has_same_rules = before.rules.model_dump() == config.rules.model_dump() or not (
        before.rules.enabled or config.rules.enabled
    )
    ends_alike = (before.train.epochs, before.train.patience) == (config.train.epochs, config.train.patience)
    return ends_alike and has_same_rules and _is_whole(run)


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
