"""Epoch after epoch: train, validate, checkpoint."""

import math
import time

import torch
from torch import Tensor

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.evaluation.metrics import rank_metrics
from kg_dist.evaluation.ranking import Ranker
from kg_dist.evaluation.samples import sample_split
from kg_dist.events import Note, Report, Steps
from kg_dist.sampling.triples import shuffled_batches, steps_per_epoch
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.checkpoints import History, restore_checkpoint, save_checkpoint
from kg_dist.training.learner import Learner
from kg_dist.training.optimisers import rate_factor

# Looking at the loss makes every worker and device wait, so it is not done at each step.
_STEPS_BETWEEN_CHECKS = 32


class TrainingLoop:
    def __init__(self, config: Config, graph: PreparedGraph, run: RunFolder, learner: Learner, report: Report) -> None:
        self._config, self._graph, self._run, self._learner, self._report = config, graph, run, learner, report
        self._group = learner.group
        self._steps_per_epoch = steps_per_epoch(graph, config.train.batch_size)
        monitored = sample_split(graph, "valid", config.eval.monitor_triples, config.seed)
        self._monitor = Ranker(graph, monitored, self._group) if len(monitored) else None
        self.history: History = []
        self._best_epoch: int | None = None
        self.resumed_from = run.checkpoints.latest()
        if self.resumed_from is not None:
            self.history, self._best_epoch = restore_checkpoint(learner, run.checkpoints, self.resumed_from)
            report(Note(f"Resuming after epoch {self.resumed_from}."))

    def run(self) -> int:
        """Train the remaining epochs, then leave the learner at the best one, and return that epoch."""
        epochs = self._config.train.epochs
        self._write_history()
        for epoch in range(len(self.history) + 1, epochs + 1):
            self._finish_epoch(epoch)
            save_checkpoint(self._learner, self._run.checkpoints, self.history, self._best_epoch)
            self._write_history()
        kept = self._best_epoch or epochs
        if kept != epochs:
            restore_checkpoint(self._learner, self._run.checkpoints, kept)
        return kept

    def _finish_epoch(self, epoch: int) -> None:
        epochs = self._config.train.epochs
        past_warm_start = self._learner.begin_epoch(epoch)
        started = time.perf_counter()
        loss = self._train_epoch(epoch)
        record = {"epoch": epoch, "loss": loss, "seconds": time.perf_counter() - started}
        self.history.append(record)
        if epoch % self._config.eval.every and epoch != epochs:
            return
        line = f"Epoch {epoch}/{epochs}{'' if past_warm_start else ' (as TransE)'}: loss {loss:.4f}"
        if self._monitor is not None:
            ranks = self._monitor.rank(self._learner.scorer, self._learner.encode_all())
            record["valid_mrr"] = rank_metrics(ranks.filtered)["mrr"]
            line += f", validation MRR {record['valid_mrr']:.4f}"
            best = self.history[self._best_epoch - 1]["valid_mrr"] if self._best_epoch else 0.0
            if past_warm_start and record["valid_mrr"] >= best:
                self._best_epoch = epoch
        self._report(Note(line))

    def _train_epoch(self, epoch: int) -> float:
        """Returns the mean loss per triple."""
        options = self._config.train
        total_steps = options.epochs * self._steps_per_epoch
        batches = shuffled_batches(self._graph, options.batch_size, self._config.seed, epoch)
        loss = torch.zeros((), dtype=torch.float64, device=self._group.device)
        for step, triples in enumerate(batches, start=(epoch - 1) * self._steps_per_epoch):
            loss += self._learner.step(triples, step, options.lr * rate_factor(step / total_steps, options.lr_decay))
            if (step + 1) % _STEPS_BETWEEN_CHECKS == 0:
                self._finite_sum(loss, "The loss", epoch)
                self._report(Steps(epoch, options.epochs, step + 1, total_steps))
        mean_loss = self._finite_sum(loss, "The loss", epoch) / self._graph.triple_count("train")
        # The last step's damage shows in no loss, and must not reach a checkpoint.
        parameters = (self._learner.table.rows, *self._learner.scorer.parameters())
        self._finite_sum(torch.stack([tensor.detach().sum() for tensor in parameters]).sum(), "A parameter", epoch)
        return mean_loss

    def _finite_sum(self, value: Tensor, what: str, epoch: int) -> float:
        total = self._group.sum(value.clone()).item()
        if not math.isfinite(total):
            options = self._config.train
            raise UserError(
                f"{what} became NaN or infinite in epoch {epoch}: training diverged at train.lr={options.lr:g} and "
                f"model.scale={self._config.model.scale:g}. Train again with a lower train.lr or model.scale"
                f"{', and another --out' if self.history else ''}."
            )
        return total

    def _write_history(self) -> None:
        if self._group.leads:
            self._run.write_history(self.history)
