"""A run's checkpoints: a folder for each, named by its step, and whole once its manifest is written."""

from typing import Any

from kg_dist.core.paths import AnyPath
from kg_dist.store.checksums import CheckedFiles, checksum
from kg_dist.store.files import MANIFEST, durable, open_manifest, read_manifest, withdraw, write_manifest

_KIND = "kg-dist checkpoint"
_KEPT = 2
_WAY_OUT = "Restore it from a copy, or train with another --out."
ENTITY_ROWS, WEIGHTS = "entities", "relations.safetensors"


def moments_file(rank: int) -> str:
    """Each worker has its own moments for the shared weights. Rank zero's are in `WEIGHTS`."""
    return f"moments-{rank:05d}.safetensors"


class Checkpoints:
    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def folder(self, step: int) -> AnyPath:
        return self._folder / f"step-{step:09d}"

    def files(self, step: int) -> CheckedFiles:
        return self._open(step)[1]

    def state(self, step: int) -> dict[str, Any]:
        """What `commit` recorded."""
        return self._open(step)[0]

    def mined_rules(self, step: int, settings: str) -> bytes | None:
        """What `keep_mined_rules` was given, if it is still whole."""
        for file in self.folder(step).glob(f"rules-{settings}-*.safetensors"):
            if file.stem.endswith(checksum(content := file.read_bytes())):
                return content
        return None

    def keep_mined_rules(self, step: int, settings: str, content: bytes) -> None:
        """So that a run that is cut off does not mine again. No manifest lists them, so the name has the checksum."""
        with durable(self.folder(step) / f"rules-{settings}-{checksum(content)}.safetensors") as stream:
            stream.write(content)

    def committed(self) -> list[int]:
        """The steps that have a manifest, even a damaged one, from the last on."""
        return [step for step in reversed(self._steps()) if (self.folder(step) / MANIFEST).exists()]

    def latest(self) -> int | None:
        return next(filter(self._is_whole, reversed(self._steps())), None)

    def commit(self, step: int, state: dict[str, Any]) -> None:
        write_manifest(self.folder(step) / MANIFEST, _KIND, state)

    def discard(self, step: int) -> None:
        withdraw(self.folder(step))

    def discard_all(self) -> None:
        for step in self._steps():
            self.discard(step)

    def tidy(self) -> None:
        """Drop all but the last few and their best epochs. None may be in the writing."""
        steps = self._steps()
        kept = list(filter(self._is_whole, steps))[-_KEPT:]
        kept += [self.state(step)["progress"]["best_step"] for step in kept]
        for step in steps:
            if step not in kept:
                self.discard(step)

    def _open(self, step: int) -> tuple[dict[str, Any], CheckedFiles]:
        state, files = open_manifest(self.folder(step) / MANIFEST, _KIND, _WAY_OUT)
        if state is None:
            raise files.fault(MANIFEST)
        return state, files

    def _is_whole(self, step: int) -> bool:
        return read_manifest(self.folder(step) / MANIFEST, _KIND) is not None

    def _steps(self) -> list[int]:
        numbers = (folder.name.removeprefix("step-") for folder in self._folder.glob("step-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())
