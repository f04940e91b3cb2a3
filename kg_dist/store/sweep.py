"""The sweep folder."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kg_dist.core.paths import AnyPath, files_under, remove_folder
from kg_dist.store.files import copy_file, read_manifest, write_manifest
from kg_dist.store.results import SWEEP, ResultsFolder
from kg_dist.store.run import RunFolder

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
    """At each validation, the share of its training that was done and the best MRR until then."""
    failure: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state != "unfinished"

    @property
    def valid_mrr(self) -> float | None:
        return self.curve[-1][1] if self.curve else None


class SweepFolder(ResultsFolder):
    kind = SWEEP

    def __init__(self, folder: AnyPath) -> None:
        super().__init__(folder)
        self.best = RunFolder(folder / "best")
        self.best_config = folder / "best.yaml"
        self.table = folder / "trials.parquet"
        self.plots = folder / "plots"

    def trial_run(self, number: int) -> RunFolder:
        return RunFolder(self.folder / "trials" / f"{number:04d}")

    def pretraining_run(self, key: str) -> RunFolder:
        return RunFolder(self.folder / "warm-starts" / key)

    def trials(self) -> list[Trial]:
        trials: list[Trial] = []
        while stored := read_manifest(self.trial_run(len(trials)).folder / _TRIAL, _TRIAL_KIND):
            trials.append(Trial(**stored["trial"]))
        return trials

    def record(self, trial: Trial) -> None:
        write_manifest(self.trial_run(trial.number).folder / _TRIAL, _TRIAL_KIND, {"trial": asdict(trial)})

    def forget_trials(self) -> None:
        for name in ("trials", "warm-starts"):
            remove_folder(self.folder / name)

    def promote_best(self, number: int) -> None:
        """Make `best` a run that goes on from that trial's checkpoints, unless it is that already."""
        if self.noted("winner") == number:
            return
        self.note(winner=None)
        remove_folder(self.best.folder)
        source = self.trial_run(number).folder
        for name in files_under(source):
            if name != _TRIAL and not name.startswith("."):
                copy_file(source / name, self.best.folder / name)
        self.note(winner=number)


def run_in(folder: AnyPath) -> RunFolder:
    """The folder itself, or if it is a sweep, its winner."""
    sweep = SweepFolder(folder)
    return sweep.best if sweep.exists() or (sweep.best_config.is_file() and sweep.best.exists()) else RunFolder(folder)
