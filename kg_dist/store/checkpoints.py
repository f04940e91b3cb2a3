"""A run's checkpoints: one folder per epoch, whole once its manifest is written."""

import shutil
from pathlib import Path
from typing import Any

from kg_dist.errors import UserError
from kg_dist.store.files import read_manifest, write_manifest

_KIND = "kg-dist checkpoint"
_KEPT = 2


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def rows_folder(self, epoch: int) -> Path:
        return self._epoch_folder(epoch) / "entities"

    def relations_file(self, epoch: int) -> Path:
        return self._epoch_folder(epoch) / "relations.safetensors"

    def state(self, epoch: int) -> dict[str, Any]:
        """What `commit` recorded."""
        if state := read_manifest(self._manifest(epoch), _KIND):
            return state
        raise UserError(f"The checkpoint {self._epoch_folder(epoch)} is missing. Train again with another --out.")

    def latest(self) -> int | None:
        return max((epoch for epoch in self._epochs() if self._manifest(epoch).exists()), default=None)

    def commit(self, epoch: int, state: dict[str, Any], best_epoch: int | None) -> None:
        """Mark a checkpoint as whole, and only then drop all but the last few and the best."""
        write_manifest(self._manifest(epoch), _KIND, state)
        for old in self._epochs():
            if old <= epoch - _KEPT and old != best_epoch:
                shutil.rmtree(self._epoch_folder(old))

    def _epoch_folder(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch:05d}"

    def _manifest(self, epoch: int) -> Path:
        return self._epoch_folder(epoch) / "manifest.json"

    def _epochs(self) -> list[int]:
        return [int(folder.name.removeprefix("epoch-")) for folder in self._folder.glob("epoch-*[0-9]")]
