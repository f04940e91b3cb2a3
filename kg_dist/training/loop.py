"""Epoch after epoch: train, validate, checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import closing

import torch

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.events import EpochEnded, Note, Report, Steps, Unsaved, Validated, stage_progress
from kg_dist.core.paths import AnyPath
from kg_dist.evaluation.metrics import mean_reciprocal_rank
from kg_dist.evaluation.ranks import RankingTask
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.scope import EvaluationScope
from kg_dist.sampling.triples import steps_per_epoch
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.store.tensorboard import write_events
from kg_dist.training.checkpoints import Progress, restore_checkpoint, restore_latest, save_checkpoint
from kg_dist.training.earlier_train import find_earlier_train
from kg_dist.training.epochs import Epochs
from kg_dist.training.job import Stopped
from kg_dist.training.rounds import Rounds
from kg_dist.training.step import Trainer
from kg_dist.training.warm_start import warm_start


class TrainingLoop:
    """All workers run it together. Rank zero's clock and `is_stopping` decide for them all."""

    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        run: RunFolder,
        trainer: Trainer,
        report: Report,
        is_stopping: Callable[[], bool],
        pretrained: AnyPath | None = None,
    ) -> None:
        self._config, self._graph, self._run, self._trainer, self._report = config, graph, run, trainer, report
        self._group, self._is_stopping = trainer.group, is_stopping
        self._steps_per_epoch = steps_per_epoch(graph, config.train.batch_size)
        self.earlier_train = find_earlier_train(config, graph, run, self._group)
        scope = EvaluationScope(graph, config.eval, self.earlier_train.triples)
        monitored = sample_split(graph, "valid", config.eval.monitor_triples, config.seed, scope=scope)
        self._monitor = RankingTask(graph, monitored, self._group, scope=scope) if len(monitored) else None
        self.progress = self._start(pretrained)
        self.resumed_from = {"epoch": len(self.progress.history), "step": self.progress.step}
        self._saved_at = time.monotonic()

    def run(self, rounds: Rounds | None, last_epoch: int | None = None) -> None:
        """Train the remaining steps."""
        self._write_history(is_all=True)
        self._report(Unsaved(True))
        if self._config.train.patience and self._monitor is None:
            self._warn("There are no validation triples, so train.patience does nothing.")
        self._report_best()
        epochs = Epochs(self._config, self._graph, self._trainer, rounds, self._warn, self._report_step)
        self._train_until(last_epoch or self._config.train.epochs, epochs)
        self._report(Unsaved(False))

    def _train_until(self, last_epoch: int, epochs: Epochs) -> None:
        progress = self.progress
        for epoch in range(len(progress.history) + 1, last_epoch + 1):
            if self._is_out_of_patience():
                count = self._config.train.patience
                self._report(Note(f"Stopping after epoch {epoch - 1}: no gain in train.patience={count} validations."))
                break
            progress.epoch = epoch
            self._trainer.begin_epoch(epoch)
            self._train_epoch(epochs)
            self._refuse_broken_parameters()
            self._close_epoch()
            self._save()
            self._write_history()
            self._report(EpochEnded(dict(progress.history[-1])))
            self._report_best()
            if self._agreed(self._is_stopping())[0]:
                raise Stopped

    def _warn(self, text: str) -> None:
        self._report(Note(text, is_warning=True))

    def go_back_to_best(self) -> int:
        """Leaves the trainer at the best epoch, and returns that epoch."""
        progress = self.progress
        if progress.best_step not in (None, progress.step):
            restore_checkpoint(self._trainer, self._run.checkpoints, progress.best_step or 0)
        return progress.best_epoch or self._config.train.epochs

    def _is_out_of_patience(self) -> bool:
        """It follows from the history alone, so all workers agree, and so does a resumed run."""
        lines, patience = self.progress.history[self._config.pretraining_epochs :], self._config.train.patience
        figures = [line["selection_mrr"] for line in lines if "valid_mrr" in line]
        return bool(patience and figures and len(figures) - 1 - figures.index(max(figures)) >= patience)

    def _report_best(self) -> None:
        history, best_epoch = self.progress.history, self.progress.best_epoch
        if best_epoch and "valid_mrr" in history[-1]:
            self._report(Validated(len(history), history[best_epoch - 1]["selection_mrr"]))

    def _start(self, pretrained: AnyPath | None) -> Progress:
        progress = restore_latest(self._trainer, self._run, self._warn)
        if progress:
            where = "after" if progress.epoch == len(progress.history) else "in"
            self._report(Note(f"Resuming {where} epoch {progress.epoch}, at step {progress.step:,}."))
        elif pretrained:
            step = self._config.transparse.warm_epochs * self._steps_per_epoch
            progress = restore_checkpoint(self._trainer, RunFolder(pretrained).checkpoints, step, is_pretrained=True)
        else:
            self._trainer.initialise()
            if self._config.train.init_from:
                self._report(Note(warm_start(self._trainer, self._config, self._graph)))
            progress = Progress()
        if self._group.is_rank_zero:
            self._run.checkpoints.tidy()
        self._group.wait_for_all()
        return progress

    def _train_epoch(self, epochs: Epochs) -> None:
        progress, started = self.progress, time.perf_counter()
        with closing(epochs.train(progress.epoch, progress.step)) as checks:
            for step, loss in checks:
                progress.step = step
                progress.loss += self._finite(self._group.sum(loss).item(), "The loss")
                progress.seconds += time.perf_counter() - started
                self._report_step(step)
                if progress.step % self._steps_per_epoch:
                    self._save_if_due()
                started = time.perf_counter()

    def _report_step(self, step: int) -> None:
        epochs = self._config.train.epochs
        self._report(Steps(self.progress.epoch, epochs, step, epochs * self._steps_per_epoch))

    def _save_if_due(self) -> None:
        is_late = time.monotonic() - self._saved_at >= 60 * self._config.train.checkpoint_minutes
        is_due, is_stopping = self._agreed(is_late, self._is_stopping())
        if is_due or is_stopping:
            self._refuse_broken_parameters()
            self._save()
        if is_stopping:
            raise Stopped

    def _save(self) -> None:
        save_checkpoint(self._trainer, self._run.checkpoints, self.progress)
        self._saved_at = time.monotonic()

    def _close_epoch(self) -> None:
        progress, epoch, epochs = self.progress, self.progress.epoch, self._config.train.epochs
        loss = progress.loss / (self._graph.triple_count("train") * (self._graph.mean_weight or 1))
        record = {"epoch": epoch, "loss": loss, "seconds": progress.seconds}
        progress.history.append(record)
        progress.loss = progress.seconds = 0.0
        if epoch % self._config.eval.every and epoch != epochs:
            return
        simpler = self._trainer.model.scorer.pretrains_as if epoch <= self._config.pretraining_epochs else None
        line = f"Epoch {epoch}/{epochs}{f' (as {simpler.__name__})' if simpler else ''}: loss {loss:.4f}"
        if self._monitor is not None:
            on_progress = stage_progress(self._report, f"Validating epoch {epoch}")
            ranks = self._monitor.with_and_without_test(self._trainer.predictor(), on_progress)
            record["valid_mrr"], record["selection_mrr"] = map(mean_reciprocal_rank, ranks)
            line += f", validation MRR {record['valid_mrr']:.4f}"
            best = progress.history[progress.best_epoch - 1] if progress.best_epoch else record
            if not simpler and record["selection_mrr"] >= best["selection_mrr"]:
                progress.best_epoch, progress.best_step = epoch, progress.step
        self._report(Note(line))

    def _agreed(self, *flags: bool) -> list[bool]:
        mine = torch.tensor([flag and self._group.is_rank_zero for flag in flags], device=self._group.device)
        return self._group.sum(mine.float()).bool().tolist()

    def _refuse_broken_parameters(self) -> None:
        """The last step's damage shows in no loss, and must not reach a checkpoint."""
        parameters = (self._trainer.table.rows, *self._trainer.model.parameters())
        total = torch.stack([tensor.detach().sum().to(self._group.device) for tensor in parameters]).sum()
        self._finite(self._group.sum(total).item(), "A parameter")

    def _finite(self, value: float, what: str) -> float:
        if not math.isfinite(value):
            raise UserError(
                f"{what} became NaN or infinite in epoch {self.progress.epoch}: training diverged at "
                f"train.lr={self._config.train.lr:g} and model.scale={self._config.model.scale:g}. Train again with a "
                f"lower train.lr or model.scale{', and another --out' if self._run.checkpoints.latest() else ''}."
            )
        return value

    def _write_history(self, is_all: bool = False) -> None:
        if self._group.is_rank_zero:
            self._run.write_history(self.progress.history)
            if self._config.train.tensorboard:
                write_events(self._run.tensorboard, self.progress.history[:-1] * is_all, replace=False)
                write_events(self._run.tensorboard, self.progress.history[-1:], replace=True)
