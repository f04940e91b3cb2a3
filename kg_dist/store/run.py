"""The run folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.options import load_config
from kg_dist.store.checkpoints import Checkpoints
from kg_dist.store.files import (
    FORMAT_VERSION,
    RUN_MANIFEST,
    entry_names,
    is_vacant,
    read_manifest,
    write_json,
    write_manifest,
    write_text,
)
from kg_dist.store.locks import LOCK, locked
from kg_dist.store.places import Place

_KIND = "kg-dist run"


class RunFolder:
    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self.prepared = folder / "prepared"
        self.model = folder / "model"
        self.scratch = folder / ".scratch"
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self._manifest = folder / RUN_MANIFEST
        self._config = folder / "config.yaml"
        self._history = folder / "history.jsonl"
        self._metrics = folder / "metrics.json"

    def exists(self) -> bool:
        return read_manifest(self._manifest, _KIND) is not None

    def refuse_if_foreign(self) -> None:
        if not self.exists() and not is_vacant(self.folder):
            raise UserError(f"{self.folder} already holds something that is not a kg-dist run. Choose another --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make this a run folder that only this process writes. A claim that stored nothing is undone."""
        self.refuse_if_foreign()
        created = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder):
            try:
                if not self.exists():
                    write_manifest(self._manifest, _KIND, {"graph": None})
                yield
            finally:
                with suppress(OSError):
                    self._undo_if_unused(created)

    def _undo_if_unused(self, created: bool) -> None:
        if entry_names(self.folder) <= {self._manifest.name}:
            self._manifest.unlink(missing_ok=True)
            (self.folder / LOCK).unlink(missing_ok=True)
            if created and isinstance(self.folder, Path):
                self.folder.rmdir()

    def begin(self, config: Config, graph_fingerprint: str) -> None:
        """Record what is about to be trained; the run counts as unfinished from here on."""
        self._metrics.unlink(missing_ok=True)
        write_manifest(self._manifest, _KIND, {"graph": graph_fingerprint})
        write_text(self._config, yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True))

    def graph_fingerprint(self) -> str | None:
        return (read_manifest(self._manifest, _KIND) or {}).get("graph")

    def config(self) -> Config:
        return load_config(self._config)

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        write_text(self._history, "".join(json.dumps(epoch) + "\n" for epoch in epochs))

    def finish(self, metrics: dict[str, Any]) -> None:
        write_json(self._metrics, {"format_version": FORMAT_VERSION, **metrics})

    def is_finished(self) -> bool:
        return self._metrics.exists()

    def metrics(self) -> dict[str, Any]:
        return json.loads(self._metrics.read_bytes())
