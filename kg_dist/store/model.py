"""The `model/` folder: all that is needed to predict, wherever it is moved."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from torch import Tensor

from kg_dist.config.parsing import as_stored, stored_config
from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, files_under
from kg_dist.store.checksums import CheckedFiles, Checksums
from kg_dist.store.files import MANIFEST, durable, open_manifest, withdraw, write_manifest
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import MODEL_KIND, SUBFOLDER, WRITE_AGAIN, RunFolder
from kg_dist.store.sweep import run_in
from kg_dist.store.tensors import RowFiles, Tensors, read_tensors, write_rows, write_tensors
from kg_dist.store.updates import Updates

VECTORS, ROWS = "vectors", "rows"
"""The tables: the encoder's output, and unless that is the same, the rows that it was given."""
_GRAPH, INDEX = "graph", "index"
_REBUILD = "Restore it from a copy, or repeat the run's command, which rebuilds the model from its checkpoint."
CALIBRATION, RULES = "calibration", "rules"
RERANKER, PRIOR_RERANKER, RULES_CALIBRATION = (
    f"{RULES}/{name}" for name in ("reranker", "prior_reranker", CALIBRATION)
)
PROBABILITY = "probability"
"""What is fitted on validation triples. A calibration has the thresholds that accuracy is measured with: the first for
the embedding's score, under `EMBEDDING_THRESHOLDS`, and the second for the whole model's, under `THRESHOLDS`."""
EMBEDDING_THRESHOLDS, THRESHOLDS = "thresholds", "thresholds_of_all"
EARLIER_TRAIN = "earlier_train"
"""The held-out `triples` that an earlier model was trained on, if there are any."""
MINED_RULES = f"{RULES}/rules"
TEXT, UNLINKED_RERANKER = "text/evidence", "text/reranker"
"""The second answers for entities without links."""
FORECASTS = "forecasts"
"""Only a model with rules whose graph is split by time has it."""
VECTOR_INDEX = "vector_index"
"""Only a large model has one."""


class ModelWriter:
    """One worker calls `clear`, then all write their share and `check` it, then one calls `finish`.

    The run's earlier model stays until `RunFolder.finish` switches to this one.
    """

    def __init__(self, folder: AnyPath) -> None:
        """folder: a run's `model`."""
        self.folder = RunFolder(folder.parent).next_model()
        """Where the files go."""
        self.checksums: Checksums = {}
        """Of what this worker wrote."""

    def clear(self) -> None:
        withdraw(self.folder)

    def table(self, name: str, blocks: Iterable[tuple[int, Tensor]]) -> list[int]:
        """blocks: a first id, and [rows, width] from it on. Returns the first id of each file."""
        starts, checksums = write_rows(self.folder, name, ((start, {name: _finite(block)}) for start, block in blocks))
        self.checksums |= checksums
        return starts

    def copy_graph(self, graph: PreparedGraph, rank: int, workers: int) -> None:
        for name in graph.files()[rank::workers]:
            self._copy(graph.checked, name, _GRAPH)
        if not rank:
            self._copy(graph.checked.of_manifest(), MANIFEST, _GRAPH)

    def part(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self.checksums |= write_tensors(self.folder, f"{name}.safetensors", tensors)

    def index(self, files: CheckedFiles) -> None:
        for name in files_under(files.folder):
            self._copy(files, name, INDEX)

    def check(self) -> None:
        CheckedFiles(self.folder, self.checksums, WRITE_AGAIN).verify()

    def finish(
        self,
        config: Config,
        epoch: int,
        files: Mapping[str, Sequence[int]],
        checksums: Checksums,
        path_splits: Sequence[str],
    ) -> None:
        """files: for each table, what `table` gave. checksums: of all workers."""
        content = {
            "epoch": epoch,
            **as_stored(config),
            "path_splits": list(path_splits),
            "files": files,
            "checksums": dict(sorted(checksums.items())),
        }
        write_manifest(self.folder / MANIFEST, MODEL_KIND, content)

    def _copy(self, source: CheckedFiles, name: str, subfolder: str) -> None:
        with durable(self.folder / subfolder / name) as stream:
            self.checksums[f"{subfolder}/{name}"] = source.copy(name, stream)


def _finite(block: Tensor) -> Tensor:
    if not block.sum().isfinite():
        raise UserError("The model has vectors that are NaN or infinite. Train again with a lower train.lr.")
    return block


def _places(run: RunFolder, path: AnyPath) -> Iterator[AnyPath]:
    """Where the model that `path` stands for may be."""
    yield run.current_model().resolve()
    yield path.resolve()
    if path.name == run.model.name:  # It is absent between the two renamings that replace it.
        yield RunFolder(path.parent).current_model().resolve()


class StoredModel:
    """The model that was there when this was made. A file that has been replaced since is refused."""

    def __init__(self, path: AnyPath) -> None:
        """path: a run folder, its `model/` folder, or a sweep folder for its winner."""
        run = run_in(path)
        for folder in _places(run, path):
            manifest, self.checked = open_manifest(folder / MANIFEST, MODEL_KIND, _REBUILD)
            self._top = folder
            if manifest and SUBFOLDER in manifest:
                folder /= manifest[SUBFOLDER]
                manifest, self.checked = open_manifest(folder / MANIFEST, MODEL_KIND, _REBUILD)
                if not manifest:
                    raise self.checked.fault(MANIFEST)
            if manifest:
                break
        else:
            for folder in (run.model, path):
                if (folder / _GRAPH / MANIFEST).is_file() or (folder == run.model and run.is_finished()):
                    raise CheckedFiles(folder, {}, _REBUILD).fault(MANIFEST)
            if run.exists():
                raise UserError(f"The run in {path} has not finished. Repeat its command to resume it.")
            raise UserError(f"{path} holds no kg-dist model. Give the folder that `kg-dist run` or `train` wrote.")
        self.folder = folder
        self.config = stored_config(manifest, folder)
        self.path_splits: tuple[str, ...] = tuple(manifest["path_splits"])
        """The splits whose triples its paths go through when it answers."""
        self.graph = PreparedGraph(folder / _GRAPH, self.checked.under(_GRAPH))
        tables = {name: RowFiles(self.checked, name, starts) for name, starts in manifest["files"].items()}
        self.vector_files, self.row_files = tables[VECTORS], tables.get(ROWS, tables[VECTORS])

    @property
    def version(self) -> str:
        """The checksum of its manifest."""
        assert self.checked.manifest is not None
        return self.checked.manifest[1]

    def updates(self) -> Updates:
        """Those of a run's model belong to the run, whichever of its models this is."""
        for run in map(RunFolder, (self.folder.parent, self.folder.parent.parent)):
            if run.holds_model(self.folder):
                return run.updates()
        return Updates(self._top)

    def verify(self) -> None:
        """Refuses a model that has a damaged file."""
        self.checked.verify()

    def weights(self) -> dict[str, Tensors]:
        """Of the `scorer`, and of the `encoder` if it has any."""
        modules = ["scorer", "encoder"] if self.has_part("encoder") else ["scorer"]
        return {module: self.part(module) for module in modules}

    def part(self, name: str) -> Tensors:
        return read_tensors(self.checked, f"{name}.safetensors")

    def has_part(self, name: str) -> bool:
        return self.checked.has(f"{name}.safetensors")

    def fitted_parts(self) -> dict[str, Tensors]:
        names = [CALIBRATION, *[RERANKER, PRIOR_RERANKER, RULES_CALIBRATION] * self.config.rules.enabled]
        return {name: self.part(name) for name in names}
