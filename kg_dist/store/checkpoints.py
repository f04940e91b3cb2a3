"""A run's checkpoints: a folder for each, named by its step, and whole once its manifest is written."""

from collections.abc import Collection
from typing import Any

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.store.files import MANIFEST, read_manifest, withdraw, write_manifest

_KIND = "kg-dist checkpoint"
_KEPT = 2


class Checkpoints:
    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def folder(self, step: int) -> AnyPath:
        return self._folder / f"step-{step:09d}"

    def rows_folder(self, step: int) -> AnyPath:
        return self.folder(step) / "entities"

    def relations_file(self, step: int) -> AnyPath:
        return self.folder(step) / "relations.safetensors"

    def rules_file(self, step: int, length: int, budget: int) -> AnyPath:
        """The rules that were mined after that step, so that a run that is cut off later does not mine again."""
        return self.folder(step) / f"rules-{length}-{budget}.safetensors"

    def state(self, step: int) -> dict[str, Any]:
        """What `commit` recorded."""
        if state := read_manifest(self.folder(step) / MANIFEST, _KIND):
            return state
        raise UserError(f"The checkpoint {self.folder(step)} is missing. Train again with another --out.")

    def latest(self) -> int | None:
        return next(filter(self._is_whole, reversed(self._steps())), None)

    def commit(self, step: int, state: dict[str, Any]) -> None:
        write_manifest(self.folder(step) / MANIFEST, _KIND, state)

    def discard(self, step: int) -> None:
        withdraw(self.folder(step))

    def discard_all(self) -> None:
        for step in self._steps():
            self.discard(step)

    def tidy(self, spared: Collection[int | None]) -> None:
        """Drop the half-written ones, and all but the last few and the `spared`. None may be in the writing."""
        steps = self._steps()
        kept = [*list(filter(self._is_whole, steps))[-_KEPT:], *spared]
        for step in steps:
            if step not in kept:
                self.discard(step)

    def _is_whole(self, step: int) -> bool:
        return read_manifest(self.folder(step) / MANIFEST, _KIND) is not None

    def _steps(self) -> list[int]:
        numbers = (folder.name.removeprefix("step-") for folder in self._folder.glob("step-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())
