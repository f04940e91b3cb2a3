"""All that is known of earlier formats. A manifest is upgraded as it is opened, and its folder stays as it is."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from numpy.typing import NDArray

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import read_options
from kg_dist.config.schema import FIELDS, PREPARATION_KEYS, Source
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, files_under
from kg_dist.store.checksums import checksum, checksum_of_file

if TYPE_CHECKING:
    from kg_dist.store.tensors import Tensors

Manifest = dict[str, Any]

FORMAT_VERSION = 3
OLD_MODEL_DRAFT = ".model.partial"
"""What a run of version 1 or 2 left in its folder if it was killed while it wrote its model."""

_OPTIONS_ADDED_IN = {
    2: {
        **dict.fromkeys(("router.exclude_batch_edges", "rules.enabled", "input.typed_ids", "input.unwrap"), False),
        **dict.fromkeys(("input.relation", "input.truth", "input.weight", "input.time", "input.time_format")),
        "train.patience": None,
        "train.tensorboard": False,
    },
    3: {
        **dict.fromkeys(("input.features", "input.types", "input.decimal", "probability.missing")),
        **dict.fromkeys(("input.relations", "input.same_as", "split.valid_from", "split.test_from")),
        "text.enabled": False,
        "split.fitting": 0.0,
        "cluster.capture": True,
    },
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


def upgraded_rules(stored: "Tensors", relation_counts: NDArray[np.int64]) -> "Tensors":
    """Release 2 kept only the supports that it counted. They are scaled by each relation id's share of anchors walked.

    relation_counts: [relations, 3] of pairs, heads and tails in train.
    """
    if "whole_supports" in stored:
        return stored
    relation_ids, (walked, _, linked) = stored["relation_ids"].numpy(), stored["anchor_counts"].tolist()
    supports = stored["supports"].numpy() / stored["unit"].item()
    if walked < linked:
        keys, counts = stored["cooccurrences"].numpy()
        is_own, seen = keys >> 32 == keys % 2**32, np.ones(2 * len(relation_counts))
        seen[keys[is_own] >> 32] = counts[is_own]
        scaled = supports * (relation_counts[:, 1:].T.ravel() / seen)[relation_ids]
        supports = np.maximum(supports, np.minimum(scaled, np.tile(relation_counts[:, 0], 2)[relation_ids]))
    return stored | {"whole_supports": stored["supports"].new_tensor(supports.round())}


def unnamed_reranker_inputs(count: int) -> tuple[str, ...]:
    """Release 2 stored no names. Its re-rankers have 48 inputs, or without vectors 42."""
    of_graph = (
        "confidence", "second confidence", "third confidence",
        "confidence at length 1", "confidence at length 2", "confidence at length 3", "confidence at length 4 or more",
        "confidence over all anchors", "rules", "noisy or", "confidence by paths", "confidence by weight",
        "repeated confidence", "direct links", "paths of length 2", "weight of length 2", "weight of longer paths",
        "anchor's degree", "anchor's answers", "anchor's type compatibility", "degree", "anchors", "type compatibility",
        "is the anchor", "anchor's best constant edge", "anchor's second constant edge", "anchor's constant edges",
        "anchor's mean constant edge", "best constant edge", "second constant edge", "constant edges",
        "mean constant edge",
    )  # fmt: skip
    of_vectors = (
        "embedding's score from the other side", "cosine with the anchor",
        "mean cosine with the anchor's answers", "highest cosine with the anchor's answers",
        "anchor's mean cosine with the candidate's anchors", "anchor's highest cosine with the candidate's anchors",
    )  # fmt: skip
    return (
        *(f"{name}: log" for name in of_graph),
        *("embedding's score: log-softmax", "embedding's score: below the best", "embedding's score"),
        *(of_vectors if count == 48 else ()),
        *("confidence", "anchor's best constant edge", "best constant edge"),
        *("confidence: any", "direct links: any", "anchor's answers: any", "anchors: any"),
    )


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
        "entities": manifest["entities"] | {"unlinked": 0, "described": 0, "with_numbers": 0, "worded": 0},
        "is_benchmark": False,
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
    settings = manifest.get("settings")
    return {"checksums": None, "settings": settings and {"split.fitting": 0} | settings}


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


def upgraded_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """A run's `metrics.json` with today's keys. `format_version` still says who wrote it."""
    if metrics["format_version"] < 2:
        stages = {"by_stage": {"embedding": None, "rules": None}}
        metrics = metrics | {"rules": None} | {split: metrics[split] and metrics[split] | stages for split in _HELD_OUT}
    for split in _HELD_OUT if metrics["format_version"] < 3 else ():
        # Such triples were counted but still ranked, where today they are left out.
        if count := (metrics[split] or {}).pop("in_earlier_train", None):
            metrics[split]["leaked_from_earlier_train"] = count
    return metrics | {key: metrics.get(key) for key in ("probability", "vector_index")}


_HELD_OUT = ("valid", "test")
_GRAPH_TABLES = ("entities/", "neighbours/", "triples/", "false_triples/")
_ROW_TABLES = ("vectors/", "rows/", "entities/")


def predates_checksums(manifest: Manifest) -> bool:
    return manifest.keys().isdisjoint({"checksums", "own_checksum"})


class FoundChecksums(Mapping[str, str]):
    """Stands in for the checksums that version 1 did not record. Each is taken when it is first asked for.

    A file gets one that matches nothing if it cannot be parsed, holds an entity's row that is not finite, or was
    written after its manifest had been opened.
    """

    def __init__(self, manifest: Manifest, opened: tuple[AnyPath, str]) -> None:
        """opened: the manifest's file, and its checksum."""
        self._manifest, self._opened, self._folder = manifest, opened, opened[0].parent
        self._found: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._found:
            content = (self._folder / name).read_bytes()
            if not _is_sound(name, content) or checksum_of_file(self._opened[0]) != self._opened[1]:
                return ""
            self._found[name] = checksum(content)
        return self._found[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _names(self) -> set[str]:
        """Those that the folder must have, and those that it may have and does."""
        manifest, kind = self._manifest, self._manifest["kind"].removeprefix("kg-dist ")
        if kind == "checkpoint":
            return {"relations.safetensors", *_row_files("entities", manifest["files"])}
        present = {name for name in files_under(self._folder) if "/." not in f"/{name}"} - {self._opened[0].name}
        if kind == "prepared graph":
            return _graph_files(manifest) | {name for name in present if name.startswith(_GRAPH_TABLES)}
        if kind != "model":
            return present
        needed = {"scorer.safetensors", "calibration.safetensors", "graph/manifest.json"}
        needed.update(name for table, starts in manifest["files"].items() for name in _row_files(table, starts))
        with suppress(FileNotFoundError, ValueError, KeyError):  # Opening the graph reports that.
            graph = json.loads((self._folder / "graph/manifest.json").read_bytes())
            needed.update(f"graph/{name}" for name in _graph_files(graph))
        return needed | present


def _row_files(table: str, starts: list[int]) -> list[str]:
    return [f"{table}/from-{start:010d}.safetensors" for start in starts]


def _graph_files(manifest: Manifest) -> set[str]:
    tables = ["entities", "neighbours"]
    for split in ("train", *_HELD_OUT):
        tables += [f"triples/{split}"] * bool(manifest["counts"][split])
        tables += [f"false_triples/{split}"] * bool(manifest["counts"][f"{split}_false"])
    parts = range(manifest["options"]["prepare.partitions"])
    return {"relations.parquet", *(f"{table}/part-{part:05d}.parquet" for table in tables for part in parts)}


def _is_sound(name: str, content: bytes) -> bool:
    try:
        if name.endswith(".parquet"):
            pq.ParquetFile(pa.BufferReader(content)).read()
        elif name.endswith(".safetensors"):
            tensors = safetensors.numpy.load(content).values()
            return not name.startswith(_ROW_TABLES) or all(np.isfinite(tensor).all() for tensor in tensors)
    except (pa.ArrowException, OSError, safetensors.SafetensorError):
        return False
    return True
