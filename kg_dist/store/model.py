"""The `model/` folder: all that is needed to predict, wherever it is moved."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from torch import Tensor

from kg_dist.config.parsing import stored_config
from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.store.files import MANIFEST, copy_file, read_manifest, withdraw, write_manifest
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.sweep import run_in
from kg_dist.store.tensors import RowFiles, Tensors, read_tensors, write_rows, write_tensors

VECTORS, ROWS = "vectors", "rows"
"""The tables: the encoder's output, and unless that is the same, the rows that it was given."""
_KIND = "kg-dist model"
_GRAPH = "graph"
CALIBRATION, RULES = "calibration", "rules"
RERANKER, PRIOR_RERANKER, RULES_CALIBRATION = (
    f"{RULES}/{name}" for name in ("reranker", "prior_reranker", CALIBRATION)
)
"""What is fitted on validation triples. The first calibration is the embedding's, and the last the whole model's."""
THRESHOLDS = "thresholds_of_all"
"""In the last: those that accuracy is measured with, which relations with few validation triples have too."""
MINED_RULES = f"{RULES}/rules"


class ModelWriter:
    """One worker calls `clear`, then all call `table` and `copy_graph`, then one calls `finish`.

    An earlier model stays until then, except in an object store, which cannot rename.
    """

    def __init__(self, folder: AnyPath) -> None:
        self._target = folder
        self._folder = folder.with_name(f".{folder.name}.partial") if isinstance(folder, Path) else folder

    def clear(self) -> None:
        withdraw(self._folder)

    def table(self, name: str, blocks: Iterable[tuple[int, Tensor]]) -> list[int]:
        """blocks: a first id, and [rows, width] from it on. Returns the first id of each file."""
        return write_rows(self._folder / name, ((start, {name: block}) for start, block in blocks))

    def written(self, name: str, files: Sequence[int]) -> RowFiles:
        return RowFiles(self._folder / name, files)

    def copy_graph(self, graph: PreparedGraph, rank: int, workers: int) -> None:
        for name in graph.files()[rank::workers]:
            copy_file(graph.folder / name, self._folder / _GRAPH / name)

    def part(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        write_tensors(self._folder / f"{name}.safetensors", tensors)

    def path_graph(self, files: Iterable[Path]) -> None:
        for file in files:
            copy_file(file, self._folder / RULES / file.name)

    def finish(
        self,
        config: Config,
        weights: Mapping[str, Mapping[str, Tensor]],
        epoch: int,
        files: Mapping[str, Sequence[int]],
    ) -> None:
        """weights: of the `scorer`, and of the `encoder` if it has any. files: for each table, what `table` gave."""
        for module, tensors in weights.items():
            self.part(module, tensors)
        write_manifest(self._folder / MANIFEST, _KIND, {"epoch": epoch, "options": config.flat(), "files": files})
        if isinstance(self._folder, Path) and isinstance(self._target, Path):
            self._target.unlink() if self._target.is_symlink() else withdraw(self._target)
            self._folder.replace(self._target)


class StoredModel:
    def __init__(self, path: AnyPath) -> None:
        """path: a run folder, its `model/` folder, or a sweep folder for its winner."""
        run = run_in(path)
        for folder in (run.model, path):
            if manifest := read_manifest(folder / MANIFEST, _KIND):
                break
        else:
            if run.exists():
                raise UserError(f"The run in {path} has not finished. Repeat its command to resume it.")
            raise UserError(f"{path} holds no kg-dist model. Give the folder that `kg-dist run` or `train` wrote.")
        self.folder = folder
        self.config = stored_config(manifest["options"], folder)
        self.graph = PreparedGraph(folder / _GRAPH)
        self.vector_files = RowFiles(folder / VECTORS, manifest["files"][VECTORS])
        self.row_files = (
            RowFiles(folder / ROWS, manifest["files"][ROWS]) if ROWS in manifest["files"] else self.vector_files
        )

    def weights(self) -> dict[str, Tensors]:
        """As they were given to `ModelWriter.finish`."""
        modules = ["scorer", "encoder"] if (self.folder / "encoder.safetensors").exists() else ["scorer"]
        return {module: self.part(module) for module in modules}

    def part(self, name: str) -> Tensors:
        return read_tensors(self.folder / f"{name}.safetensors")

    def fitted_parts(self) -> dict[str, Tensors]:
        names = [CALIBRATION, *[RERANKER, PRIOR_RERANKER, RULES_CALIBRATION] * self.config.rules.enabled]
        return {name: self.part(name) for name in names}
