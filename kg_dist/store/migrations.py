"""All that is known of earlier formats. A manifest is upgraded as it is opened, and its folder stays as it is."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import read_options
from kg_dist.config.schema import FIELDS, PREPARATION_KEYS, Source
from kg_dist.core.errors import UserError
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
    return {"progress": progress | {"history": upgraded_history(progress["history"])}}


def upgraded_history(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"selection_mrr": line["valid_mrr"]} | line if "valid_mrr" in line else line for line in lines]


def _sweep_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    """Its `settings` held the space and the options that were given. The defaults stood only in its runs."""
    settings = manifest.get("settings") or {}
    searched = {key: among for key, among in settings.items() if isinstance(among, dict)}
    of_run = _options_of_run(folder / "best") or _options_of_run(folder / "trials" / "0000")
    shared = {
        key: of_run[key]
        for key, each in FIELDS.items()
        if key in of_run and each.stage != Stage.EXECUTION and (each.stage == Stage.FITTING or not each.is_automatic)
    }
    return {
        "searched": searched,
        "options": {key: value for key, value in (shared | settings).items() if key not in searched},
        "sources": {key: Source.INHERITED for key in settings if key not in searched},
        "decided_with": manifest.get("winner"),
    }


def _options_of_run(folder: AnyPath) -> dict[str, Any]:
    """Empty if the run has not begun, or is damaged."""
    with suppress(FileNotFoundError, ValueError, KeyError, UserError):
        return upgraded(json.loads((folder / "run.json").read_bytes()), folder)["options"]
    return {}


def _trial_to_3(manifest: Manifest, folder: AnyPath) -> Manifest:
    """Its curve was of `valid_mrr`, whose filter holds the test triples. Its history may have the other figure."""
    trial, figures = manifest["trial"], {}
    with suppress(FileNotFoundError, ValueError):
        lines = upgraded_history([json.loads(line) for line in (folder / "history.jsonl").read_bytes().splitlines()])
        figures = {line["valid_mrr"]: line["selection_mrr"] for line in lines if "valid_mrr" in line}
    return {"trial": trial | {"curve": [[done, figures.get(mrr, mrr)] for done, mrr in trial["curve"]]}}


_STEPS: dict[tuple[int, str], Callable[[Manifest, AnyPath], Manifest]] = {
    (2, "prepared graph"): _graph_to_2,
    (2, "run"): _run_to_2,
    (3, "prepared graph"): _graph_to_3,
    (3, "run"): _run_to_3,
    (3, "model"): _model_to_3,
    (3, "audit"): _audit_to_3,
    (3, "checkpoint"): _checkpoint_to_3,
    (3, "sweep"): _sweep_to_3,
    (3, "trial"): _trial_to_3,
}
"""By the version that it leads to and the kind of folder: the entries to set."""
