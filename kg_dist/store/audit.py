"""The audit folder."""

from kg_dist.core.paths import AnyPath
from kg_dist.store.results import AUDIT, ResultsFolder
from kg_dist.store.run import RunFolder


class AuditFolder(ResultsFolder):
    kind = AUDIT

    def __init__(self, folder: AnyPath) -> None:
        super().__init__(folder)
        self.table = folder / "audit.parquet"
        self.report = folder / "report.html"

    def fold_input(self, fold: int) -> AnyPath:
        return self.folder / "folds" / f"{fold}-input"

    def fold_run(self, fold: int) -> RunFolder:
        return RunFolder(self.folder / "folds" / str(fold))

    def fold_table(self, fold: int) -> AnyPath:
        """It is written last, so a fold that has one is finished."""
        return self.folder / "folds" / f"{fold}.parquet"
