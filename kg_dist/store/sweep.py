"""The sweep folder.

A winner is finished in `finalists/`. One note in `run.json` then switches to it, and only after that does it take the
place of `best/`.
"""

from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from kg_dist.config.schema import Config
from kg_dist.core.errors import Damaged
from kg_dist.core.paths import AnyPath, files_under, remove_folder
from kg_dist.store.checksums import checksum_of_file
from kg_dist.store.files import MANIFEST, copy_file
from kg_dist.store.records import read_record, write_record
from kg_dist.store.results import SWEEP, ResultsFolder
from kg_dist.store.run import WRITE_AGAIN, RunFolder

_BEST = "best"
_TRIAL, _TRIAL_KIND = "trial.json", "kg-dist trial"


@dataclass
class Trial:
    number: int
    options: dict[str, Any]
    """The searched ones."""
    is_default: bool = False
    state: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    epochs: int = 0
    seconds: float = 0.0
    curve: list[list[float]] = field(default_factory=list)
    """At each validation, the share of its training that was done and the best `selection_mrr` until then."""
    failure: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state != "unfinished"

    @property
    def has_result(self) -> bool:
        return bool(self.curve) and not self.failure

    @property
    def selection_mrr(self) -> float | None:
        return self.curve[-1][1] if self.curve else None


class SweepFolder(ResultsFolder):
    kind = SWEEP

    def __init__(self, folder: AnyPath) -> None:
        super().__init__(folder)
        self.best_config = folder / "best.yaml"
        self.table = folder / "trials.parquet"
        self.plots = folder / "plots"
        self._best, self._finalists = folder / _BEST, folder / "finalists"

    @property
    def best(self) -> RunFolder:
        """`best/`, unless the winner has not been moved there."""
        return self._incoming() or RunFolder(self._best)

    def trial_run(self, number: int) -> RunFolder:
        return RunFolder(self.folder / "trials" / f"{number:04d}")

    def pretraining_run(self, key: str) -> RunFolder:
        return RunFolder(self.folder / "warm-starts" / key)

    def pretraining_runs(self) -> list[RunFolder]:
        return [RunFolder(folder) for folder in (self.folder / "warm-starts").glob("*")]

    def trials(self) -> list[Trial]:
        trials: list[Trial] = []
        while stored := read_record(self.trial_run(len(trials)).folder / _TRIAL, _TRIAL_KIND):
            trials.append(Trial(**stored["trial"]))
        return trials

    def record(self, trial: Trial) -> None:
        write_record(self.trial_run(trial.number).folder / _TRIAL, _TRIAL_KIND, {"trial": asdict(trial)})

    def forget_trials(self) -> None:
        self.settle()
        for name in ("trials", "warm-starts", self._finalists.name):
            remove_folder(self.folder / name)
        self.note(seconds=0.0, winner=None, decided_with=None, model_mrrs={})

    def model_mrrs(self) -> dict[int, float]:
        """By trial, the `selection_mrr` of its whole model, if that has been measured."""
        return {int(number): mrr for number, mrr in (self.noted("model_mrrs") or {}).items()}

    def finalist(self, number: int) -> RunFolder:
        return RunFolder(self._finalists / f"{number:04d}")

    def begin_finalist(self, number: int, config: Config) -> RunFolder:
        """A run that goes on from that trial's last checkpoints, if it has any."""
        if not (run := self.finalist(number)).exists():
            remove_folder(run.folder)
            sources = [self.best] * (number == self.noted("winner")) + [self.trial_run(number)]
            if source := next((source for source in sources if source.checkpoints.latest()), None):
                _copy_folder(source.folder / "checkpoints", run.folder / "checkpoints")
            run.begin(config, self.noted("graph"))
        return run

    def switch_to(self, number: int) -> None:
        """Make that finalist, which is finished, the winner. It takes over the earlier one's updates."""
        updates = self.best.updates()
        # In an object store the lock would lie in the folder that is replaced.
        with updates.locked() if isinstance(self.folder, Path) and self.best.exists() else nullcontext():
            updates.copy_to(self.finalist(number).model)
            self.note(winner=number, is_incoming=True, decided_with=None)
            self.settle()

    def settle(self) -> None:
        """Give the winner its usual place. It can be cut off, and repeated."""
        if not self.noted("is_incoming"):
            return
        if incoming := self._incoming():
            if isinstance(incoming.folder, Path) and isinstance(self._best, Path):
                remove_folder(outdated := incoming.folder.with_name("outdated"))
                with suppress(FileNotFoundError):
                    self._best.replace(outdated)
                incoming.folder.replace(self._best)
            else:
                remove_folder(self._best)
                _copy_folder(incoming.folder, self._best)
        self.note(is_incoming=False)

    def drop_finalists(self) -> None:
        remove_folder(self._finalists)

    def _incoming(self) -> RunFolder | None:
        notes = self._notes()
        return run if notes.get("is_incoming") and (run := self.finalist(notes["winner"])).exists() else None


def _copy_folder(source: AnyPath, target: AnyPath) -> None:
    """Each file is read back. Manifests come last, so that no part is taken for whole before it is."""
    names = files_under(source)
    for name in sorted(names, key=lambda name: (name.endswith(MANIFEST), -name.count("/"))):
        copy_file(source / name, target / name)
        if checksum_of_file(target / name) != checksum_of_file(source / name):
            raise Damaged(target / name, WRITE_AGAIN)
    # Removing a folder may fail without a word, and what is left of another run must not mix with this one.
    for name in set(files_under(target)).difference(names):
        (target / name).unlink(missing_ok=True)


def run_in(folder: AnyPath) -> RunFolder:
    """The folder itself, or the winner if it is a sweep, its `best/` or the model in that."""
    run = folder.parent if folder.name == "model" else folder
    if run.name == _BEST and (around := SweepFolder(run.parent)).exists():
        return around.best
    sweep = SweepFolder(folder)
    return sweep.best if sweep.exists() or (sweep.best_config.is_file() and sweep.best.exists()) else RunFolder(folder)
