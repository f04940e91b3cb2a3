"""What the folders of runs, sweeps and audits share: a manifest that marks them, and one writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from kg_dist.core.errors import Damaged, UserError
from kg_dist.core.paths import AnyPath
from kg_dist.store.files import RUN_MANIFEST, entry_names, is_vacant
from kg_dist.store.locks import LOCK, locked
from kg_dist.store.records import read_record, remove_record, write_record

RUN, SWEEP, AUDIT = "run", "sweep", "audit"


def kind_of_results(folder: AnyPath) -> str | None:
    return next((kind for kind in (RUN, SWEEP, AUDIT) if read_record(folder / RUN_MANIFEST, f"kg-dist {kind}")), None)


class ResultsFolder:
    kind: ClassVar[str]

    def __init__(self, folder: AnyPath) -> None:
        self.folder = folder
        self.prepared = folder / "prepared"
        self.scratch = folder / ".scratch"
        self._manifest = folder / RUN_MANIFEST

    def exists(self) -> bool:
        return kind_of_results(self.folder) == self.kind

    def refuse_if_foreign(self) -> None:
        if not self.exists() and not is_vacant(self.folder):
            if kind_of_results(self.folder) is None and self.has_results():
                raise Damaged(self._manifest, "Restore it from a copy, or choose another --out.")
            raise UserError(
                f"{self.folder} already holds something that is not a kg-dist {self.kind}. Choose another --out."
            )

    def has_results(self) -> bool:
        return not entry_names(self.folder).isdisjoint({"checkpoints", "model", "trials", "folds"})

    def refuse_other_graph(self, fingerprint: str) -> None:
        if self.noted("graph") != fingerprint:
            raise UserError(f"The {self.kind} in {self.folder} was trained on another graph. Choose another --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make this a folder of its kind that only this process writes. A claim that stored nothing is undone."""
        self.refuse_if_foreign()
        created = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder):
            if not self.exists():
                self.note(graph=None)
            try:
                yield
            finally:
                with suppress(OSError):
                    self._undo_if_unused(created)

    def note(self, **entries: Any) -> None:
        """Set those entries of the manifest."""
        write_record(self._manifest, f"kg-dist {self.kind}", self._notes() | entries)

    def noted(self, name: str) -> Any:
        return self._notes().get(name)

    def _notes(self) -> dict[str, Any]:
        return read_record(self._manifest, f"kg-dist {self.kind}") or {}

    def _undo_if_unused(self, created: bool) -> None:
        # The notes are asked first, so that a store's incomplete listing cannot cost a run its manifest.
        if self.noted("graph") is None and entry_names(self.folder) <= {self._manifest.name}:
            remove_record(self._manifest)
            (self.folder / LOCK).unlink(missing_ok=True)
            if created and isinstance(self.folder, Path):
                self.folder.rmdir()
