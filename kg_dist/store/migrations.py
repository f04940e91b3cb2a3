"""All that is known of earlier formats. A manifest is upgraded as it is opened, and its folder stays as it is."""

from collections.abc import Callable
from typing import Any

from kg_dist.config.parsing import read_options
from kg_dist.config.schema import PREPARATION_KEYS, Source
from kg_dist.core.paths import AnyPath

Manifest = dict[str, Any]

FORMAT_VERSION = 3

_OPTIONS_ADDED_IN = {
    2: {
        **dict.fromkeys(("router.exclude_batch_edges", "rules.enabled", "input.typed_ids", "input.unwrap"), False),
        **dict.fromkeys(("input.relation", "input.truth", "input.weight", "input.time", "input.time_format")),
        "train.patience": None,
        "train.tensorboard": False,
    },
    3: {"split.fitting": 0.0, "probability.missing": None},
}
"""By version, each with the value that describes a folder from before it."""


def upgraded(manifest: Manifest, folder: AnyPath) -> Manifest:
    """The manifest as this release would have written it."""
    for version in range(manifest.get("format_version", FORMAT_VERSION) + 1, FORMAT_VERSION + 1):
        if step := _STEPS.get((version, manifest["kind"].removeprefix("kg-dist "))):
            manifest = manifest | step(manifest, folder)
        if isinstance(manifest.get("options"), dict):
            is_graph = manifest["kind"] == "kg-dist prepared graph"
            added = {
                key: value
                for key, value in _OPTIONS_ADDED_IN[version].items()
                if key in PREPARATION_KEYS or not is_graph
            }
            manifest["options"] = added | manifest["options"]
    return manifest | {"format_version": FORMAT_VERSION}


def _graph_to_2(manifest: Manifest, folder: AnyPath) -> Manifest:
    return {"mean_weight": None, "periods": {}, "rows": manifest["rows"] | {"weightless": 0}}


def _run_to_2(manifest: Manifest, folder: AnyPath) -> Manifest:
    """Its options stood only in `config.yaml`."""
    file = folder / "config.yaml"
    return {"options": read_options(file, "--config")} if file.is_file() else {}


def _graph_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    return {
        "init_from": None,
        "twins": [],
        "valid_is_from_train": False,
        "labels": {"merged": 0, "look_alike": 0},
        "entities": manifest["entities"] | {"unlinked": 0},
    }


def _run_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    return _with_sources(manifest)


def _model_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    """Its paths went through train alone, and it keeps the scores that those give.

    It has no lineage, so what its ancestors were trained on can only be read from them.
    """
    ancestor = manifest["options"].get("train.init_from")
    return _with_sources(manifest) | {"path_splits": ["train"], "unrecorded_ancestor": ancestor}


def _audit_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    """Its folds' tables lack what the share of wrong triples is estimated from, so their models judge them again."""
    return {"checksums": None}


def _with_sources(manifest: Manifest) -> Manifest:
    """Who set an option was not recorded. A run without `rules.length` is older than rules, so nobody chose none."""
    options = manifest.get("options") or {}
    derived = () if "rules.length" in options else _OPTIONS_ADDED_IN[2]
    return {"sources": {key: Source.INHERITED for key in options if key not in derived}}


def _checkpoint_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    """Epochs were once chosen by `valid_mrr`, the only figure recorded. Such a run goes on comparing with it."""
    progress = manifest["progress"]
    history = [
        {"selection_mrr": line["valid_mrr"]} | line if "valid_mrr" in line else line for line in progress["history"]
    ]
    return {"progress": progress | {"history": history}}


_STEPS: dict[tuple[int, str], Callable[[Manifest, AnyPath], Manifest]] = {
    (2, "prepared graph"): _graph_to_2,
    (2, "run"): _run_to_2,
    (3, "prepared graph"): _graph_to_3,
    (3, "run"): _run_to_3,
    (3, "model"): _model_to_3,
    (3, "audit"): _audit_to_3,
    (3, "checkpoint"): _checkpoint_to_3,
}
"""By the version that it leads to and the kind of folder: the entries to set."""
