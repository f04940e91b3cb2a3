"""The `model/` folder: all that is needed to predict, wherever it is moved."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.options import build_config
from kg_dist.store.files import read_manifest, write_manifest
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.store.tensors import RowShards, read_tensors, write_tensors

_KIND = "kg-dist model"
_MANIFEST = "manifest.json"
_GRAPH = "graph"
_ENTITIES = "entities"
_SCORER = "scorer.safetensors"


class ModelWriter:
    """One worker calls `clear`, then all call `entities`, then one calls `finish`."""

    def __init__(self, target: Path, shards: int) -> None:
        self._target = target
        self._stage = target.with_name(f".{target.name}.partial")
        self._shards = shards

    def clear(self) -> None:
        shutil.rmtree(self._stage, ignore_errors=True)

    def entities(self, shard: int, start: int, rows: Tensor, vectors: Tensor) -> None:
        """rows: the trained table; vectors: the encoder's output for them. Both [shard's entities, width]."""
        # Under the plain encoder they are one tensor, which safetensors will not store twice.
        tensors = {"vectors": vectors} if vectors is rows else {"vectors": vectors, "rows": rows}
        RowShards(self._stage / _ENTITIES, self._shards).write(shard, start, tensors)

    def finish(self, config: Config, graph: PreparedGraph, scorer: Mapping[str, Tensor], epoch: int) -> None:
        # The default copy would carry over a read-only graph's permissions.
        shutil.copytree(graph.folder, self._stage / _GRAPH, copy_function=shutil.copyfile)
        write_tensors(self._stage / _SCORER, scorer)
        manifest = {"shards": self._shards, "epoch": epoch, "options": config.flat()}
        write_manifest(self._stage / _MANIFEST, _KIND, manifest)
        shutil.rmtree(self._target, ignore_errors=True)
        self._stage.rename(self._target)


class StoredModel:
    def __init__(self, path: Path) -> None:
        """path: a run folder, or its `model/` folder."""
        run = RunFolder(path)
        for folder in (run.model, path):
            if manifest := read_manifest(folder / _MANIFEST, _KIND):
                break
        else:
            if run.exists():
                raise UserError(f"The run in {path} has not finished. Repeat its command to resume it.")
            raise UserError(f"{path} holds no kg-dist model. Give the folder that `kg-dist run` or `train` wrote.")
        self.folder = folder
        self.config = build_config(manifest["options"])
        self.graph = PreparedGraph(folder / _GRAPH)
        self._entities = RowShards(folder / _ENTITIES, manifest["shards"])

    def vectors(self) -> Tensor:
        """[entities, width], as the scorer takes them."""
        return self._entities.read("vectors", 0, self.graph.entity_count)

    def scorer_state(self) -> dict[str, Tensor]:
        return read_tensors(self.folder / _SCORER)
