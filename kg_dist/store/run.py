"""The run folder.

A run's model, metrics, history and options change together. Their successors are written under names of their own,
one note in `run.json` then switches to them, and only after that are they moved to their usual names.
"""

import json
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from kg_dist.config.parsing import as_stored, as_yaml, stored_config
from kg_dist.config.schema import Config
from kg_dist.core.errors import Damaged, UserError
from kg_dist.core.paths import AnyPath, remove_folder
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.checksums import CheckedFiles, checksum
from kg_dist.store.files import MANIFEST, as_json, encoded, read_manifest, withdraw, write_manifest, write_text
from kg_dist.store.migrations import FORMAT_VERSION, OLD_MODEL_DRAFT, upgraded_history, upgraded_metrics
from kg_dist.store.results import RUN, ResultsFolder
from kg_dist.store.updates import UPDATES, Updates

INHERITED = "inherited.safetensors"
MODEL_KIND = "kg-dist model"
SUBFOLDER = "subfolder"
"""The only entry of a `model/manifest.json` that points to the model, which then lies in a folder beside it."""
WRITE_AGAIN = "It was just written, so check the storage. Then repeat the command."
_CONFIG, _HISTORY, _METRICS = "config.yaml", "history.jsonl", "metrics.json"
_RESULTS, _STAGE_KIND = ".results-", "kg-dist stage"


class RunFolder(ResultsFolder):
    kind = RUN

    def __init__(self, folder: AnyPath) -> None:
        super().__init__(folder)
        self.model = folder / "model"
        self.report = folder / "report.html"
        self.tensorboard = folder / "tensorboard"
        self.checkpoints = Checkpoints(folder / "checkpoints")

    def begin(self, config: Config, graph_fingerprint: str) -> None:
        """Record what is about to be trained. A finished run stays as it is until `finish`."""
        self.settle()
        if not self.is_finished():
            self.note(graph=graph_fingerprint, **as_stored(config), checksums=None)
            write_text(self.folder / _CONFIG, as_yaml(config))

    def config(self) -> Config:
        """From the manifest, since users edit `config.yaml` to repeat the run."""
        if (notes := self._notes()).get("options") is None:
            raise CheckedFiles(self.folder, None).fault(_CONFIG)
        return stored_config(notes, self.folder)

    def inherited(self) -> CheckedFiles | None:
        """Holds `INHERITED`: what a final model keeps of the run that it started from."""
        checksums = self.noted("inherited")
        return checksums and CheckedFiles(self.folder, checksums, "Restore it from a copy, or choose another --out.")

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        """Unless the run has been finished: then its history belongs to its model."""
        if not self.is_finished():
            write_text(self.folder / _HISTORY, _as_lines(epochs))

    def history(self) -> list[dict[str, Any]]:
        if not self.is_finished() and not (self.folder / _HISTORY).exists():
            return []
        return upgraded_history(self._parsed(_HISTORY))

    def version(self) -> int:
        """How often the run has been finished."""
        return self.noted("version") or 0

    def current_model(self) -> AnyPath:
        """`model`, unless the model has not been moved there."""
        return self._model_of(self.version())

    def holds_model(self, folder: AnyPath) -> bool:
        return (folder == self.model or folder in self._places_of_model(self.version())) and self.exists()

    def updates(self) -> Updates:
        """`model` is absent between the two renamings that replace it, and by then its successor has them."""
        return Updates(self.model if self.model.is_dir() else self.current_model(), self.folder)

    def next_model(self) -> AnyPath:
        """Where to write the model that `finish` will switch to."""
        movable, nested = self._places_of_model(self.version() + 1)
        if isinstance(self.folder, Path):
            return movable
        # An object store cannot rename, so there a model is written where it will stay.
        return nested if (self.current_model() / MANIFEST).exists() else self.model

    def finish(self, metrics: dict[str, Any]) -> None:
        """Switch to the model in `next_model`, its options, those metrics and the last checkpoint's history."""
        version = self.version() + 1
        if (manifest := read_manifest((model := self._model_of(version)) / MANIFEST, MODEL_KIND)) is None:
            raise Damaged(model / MANIFEST, WRITE_AGAIN)
        config, state = stored_config(manifest, model), self.checkpoints.state(self.checkpoints.latest() or 0)
        texts = {
            _HISTORY: _as_lines(state["progress"]["history"]),
            _METRICS: as_json({"format_version": FORMAT_VERSION, **metrics}),
        }
        for name, text in (texts | {_CONFIG: as_yaml(config)}).items():
            write_text(self._results(version) / name, text)
        checksums = {name: checksum(encoded(text)) for name, text in texts.items()}
        CheckedFiles(self._results(version), checksums, WRITE_AGAIN).verify()
        self.note(version=version, **as_stored(config), checksums=checksums)
        self.settle()

    def settle(self) -> None:
        """Give the current results their usual names, and remove all others. It can be cut off, and repeated."""
        results = self._results(version := self.version())
        self._move_model(version)
        if (results / _CONFIG).exists():  # That is moved last, so the report is of the results before.
            self.report.unlink(missing_ok=True)
        for name in (_HISTORY, _METRICS, _CONFIG):
            if (results / name).exists():
                _move_record(results / name, self.folder / name)
        if self.model.is_dir():
            withdraw(self._places_of_model(version + 1)[1])
        for folder in [*self.folder.glob(f"{_RESULTS}*"), *self.folder.glob(OLD_MODEL_DRAFT)]:
            if folder != results or isinstance(folder, Path):
                remove_folder(folder)

    def keep_stage_notes(self, stage: str, notes: dict[str, Any]) -> None:
        """For the same command's later stages, which may run in other processes."""
        write_manifest(self.scratch / f"{stage}.json", _STAGE_KIND, {"notes": notes})

    def stage_notes(self, stage: str) -> dict[str, Any]:
        if (manifest := read_manifest(file := self.scratch / f"{stage}.json", _STAGE_KIND)) is None:
            raise Damaged(file, WRITE_AGAIN)
        return manifest["notes"]

    def free_space(self) -> None:
        """After a write has failed: half-written results may be what fills the disk."""
        if isinstance(self.folder, Path):
            with suppress(UserError, OSError):
                self.settle()

    def is_finished(self) -> bool:
        return (self.folder / _METRICS).exists() or (self._results(self.version()) / _METRICS).exists()

    def metrics(self) -> dict[str, Any]:
        return upgraded_metrics(self._parsed(_METRICS))

    def _results(self, version: int) -> AnyPath:
        return self.folder / f"{_RESULTS}{version}"

    def _places_of_model(self, version: int) -> tuple[AnyPath, AnyPath]:
        """Where it is written on a disk, and where in an object store if `model` is taken."""
        return self._results(version) / self.model.name, self.model / f"version-{version}"

    def _model_of(self, version: int) -> AnyPath:
        return next((place for place in self._places_of_model(version) if (place / MANIFEST).exists()), self.model)

    def _move_model(self, version: int) -> None:
        if (model := self._model_of(version)).parent == self.model:
            if (read_manifest(self.model / MANIFEST, MODEL_KIND) or {}).get(SUBFOLDER) != model.name:
                write_manifest(self.model / MANIFEST, MODEL_KIND, {SUBFOLDER: model.name})
            entries: list[AnyPath] = [*self.model.iterdir()]
            for entry in entries:
                if entry.name not in (MANIFEST, UPDATES, model.name):
                    entry.unlink(missing_ok=True) if entry.is_file() else remove_folder(entry)
        elif model != self.model:
            assert isinstance(model, Path) and isinstance(self.model, Path)
            updates = Updates(self.model, self.folder)
            with updates.locked() if self.model.exists() else nullcontext():
                updates.copy_to(model)
                with suppress(FileNotFoundError):
                    self.model.replace(model.with_name("outdated"))
                model.replace(self.model)

    def _parsed(self, name: str) -> Any:
        way_out = "Repeat the run's command, which writes it again from the checkpoint."
        checksums, content = (notes := self._notes()).get("checksums"), None
        files = CheckedFiles(self.folder, checksums, way_out)
        with suppress(Damaged):  # It is there until it has been moved, and in an object store for good.
            content = checksums and CheckedFiles(self._results(notes.get("version", 0)), checksums).read(name)
        try:
            content = content or files.read(name)
            return [json.loads(line) for line in content.splitlines()] if name == _HISTORY else json.loads(content)
        except ValueError:
            raise files.fault(name) from None


def _as_lines(epochs: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(epoch) + "\n" for epoch in epochs)


def _move_record(source: AnyPath, target: AnyPath) -> None:
    """An object store keeps the source too, which no late request for the target can revert."""
    if isinstance(source, Path) and isinstance(target, Path):
        source.replace(target)
        return
    content = source.read_bytes()
    if not target.exists() or target.read_bytes() != content:
        write_text(target, content.decode())
    if source.name == _CONFIG:  # The target is the user's to edit.
        source.unlink(missing_ok=True)
