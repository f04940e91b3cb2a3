"""Whether what is already on disk answers to the same data and options as the command at hand."""

from collections.abc import Iterable, Mapping
from typing import Any

from kg_dist import defaults
from kg_dist.config import FIELDS, Config
from kg_dist.errors import UserError
from kg_dist.options import spell, with_defaults
from kg_dist.store.files import MANIFEST
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.places import full_path
from kg_dist.store.run import RunFolder

# These change how long and where a run trains, but not what it is.
_FREE_ON_RESUME = ("cluster.", "tune.", "train.epochs", "train.checkpoint_minutes", "eval.every", "router.sampler")


def adopt_graph_options(config: Config, graph: PreparedGraph) -> Config:
    """The options that shaped the graph become the run's. Asking for others is refused, since they would do nothing."""
    given = config.given()
    if changes := _differences(graph.options, given, (key for key in graph.options if key in given)):
        raise UserError(f"{graph.folder} was prepared with {changes}. Drop that, or prepare into another folder.")
    return with_defaults(config, graph.options)


def refuse_other_input(graph: PreparedGraph, input_digest: str, config: Config) -> None:
    """Passes if preparing that input with `config` would give `graph` again."""
    if graph.manifest["input_digest"] != input_digest:
        raise UserError(f"{graph.folder} was prepared from other data. Choose another --out.")
    asked = with_defaults(config, {"prepare.partitions": graph.partitions}).flat()
    if changes := _differences(graph.options, asked, graph.options):
        raise UserError(f"{graph.folder} was prepared with {changes}. Repeat those options, or choose another --out.")


def settle_for_run(config: Config, graph: PreparedGraph, run: RunFolder) -> Config:
    """Settle every default. Once a run has a checkpoint, only the same data and options may continue it."""
    trained_epochs = run.config().train.epochs if run.is_finished() else None
    if step := run.checkpoints.latest():
        trained_epochs = run.checkpoints.state(step)["progress"]["epoch"]
    if trained_epochs is None:
        return defaults.for_graph(config, graph)
    if run.noted("graph") != graph.fingerprint:
        raise UserError(f"The run in {run.folder} was trained on another graph. Choose another --out.")
    before = run.config()
    # Its default follows the number of epochs, which may grow.
    config = with_defaults(config, {"transparse.warm_epochs": before.transparse.warm_epochs})
    config = defaults.for_graph(config, graph)
    fixed = (key for key in FIELDS if not key.startswith(_FREE_ON_RESUME))
    if changes := _differences(before.flat(), config.flat(), fixed):
        raise UserError(f"The run in {run.folder} has {changes}. Repeat its options, or choose another --out.")
    if config.train.epochs < trained_epochs:
        raise UserError(
            f"The run in {run.folder} is past train.epochs={config.train.epochs}. "
            f"Use train.epochs={trained_epochs} or more, or choose another --out."
        )
    return config


def refuse_to_lose_the_model(graph: PreparedGraph, run: RunFolder) -> None:
    """Training ends by replacing the run's model."""
    if full_path(graph.folder.resolve()).is_relative_to(full_path(run.model.resolve())):
        raise UserError(f"{graph.folder} is part of the model that this run would replace. Choose another --out.")
    if (run.model / MANIFEST).exists() and run.checkpoints.latest() is None:
        raise UserError(f"The run in {run.folder} has a model but no checkpoint to go on from. Choose another --out.")


def _differences(stored: Mapping[str, Any], asked: Mapping[str, Any], keys: Iterable[str]) -> str:
    return ", ".join(
        f"{key}={spell(stored[key])} (not {spell(asked[key])})" for key in keys if stored[key] != asked[key]
    )
