"""kg-dist and its peers as runs that take turns on the same prepared graph."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kg_dist
from kg_dist.config.parsing import build_config
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.evaluation.metrics import mean_reciprocal_rank
from kg_dist.evaluation.ranks import RankingTask
from kg_dist.graph.options import resolve_for_graph
from kg_dist.models.base import ModelContext
from kg_dist.models.products import DistMult
from kg_dist.ops.catalogue import cpu_kernels
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.sampling.triples import steps_per_epoch
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples, join_triples
from kg_dist.training.epochs import Epochs
from kg_dist.training.step import Trainer

DIM, BATCH_SIZE, NEGATIVES = 100, 1024, 512


def prepared(benchmark: str, folder: Path) -> PreparedGraph:
    return PreparedGraph(kg_dist.prepare(benchmark, out=folder / benchmark))


def split(graph: PreparedGraph, name: str) -> Triples:
    return join_triples(list(graph.triple_parts(name)))


class Ours:
    """The steps of `kg-dist train` in this process, without its checkpoints."""

    def __init__(self, graph: PreparedGraph, options: dict[str, Any]) -> None:
        self.config = resolve_for_graph(build_config(options), graph)
        self._graph, self._trainer, self._epoch = graph, Trainer(self.config, graph, Group()), 0
        self._trainer.initialise()

    def turn(self, steps: int | None = None) -> float:
        """Trains an epoch or its first steps, and returns its seconds: reading, shuffling and sampling too."""
        started, self._epoch = time.perf_counter(), self._epoch + 1
        self._trainer.begin_epoch(self._epoch)
        first = (self._epoch - 1) * steps_per_epoch(self._graph, self.config.train.batch_size)
        for step, _ in Epochs(self.config, self._graph, self._trainer).train(self._epoch, first):
            if steps and step - first >= steps:
                return (time.perf_counter() - started) * steps / (step - first)
        return time.perf_counter() - started

    def mrr(self, task: RankingTask) -> float:
        return mean_reciprocal_rank(task.rank(self._trainer.predictor()).filtered)

    def ranking_seconds(self) -> float:
        """For the whole test split: reading it, encoding the entities, finding the filter and ranking."""
        started = time.perf_counter()
        self.mrr(RankingTask(self._graph, split(self._graph, "test"), Group()))
        return time.perf_counter() - started

    def evaluation_seconds(self) -> float:
        """What `eval_triples_per_second` counts: all the figures of valid and test, with the entities' encoding."""
        started = time.perf_counter()
        predictor = self._trainer.predictor()
        evaluator = Evaluator(self.config, self._graph, lambda splits: predictor)
        for name in ("valid", "test"):
            evaluator.split(name)
        return time.perf_counter() - started


class Peer:
    """A script of `peers/`, which waits between its turns."""

    def __init__(self, python: str, script: str, graph: PreparedGraph, options: dict[str, Any]) -> None:
        self._graph, self._folder = graph, tempfile.TemporaryDirectory()
        arrays: dict[str, Any] = {name: split(graph, name) for name in SPLITS}
        np.savez(f"{self._folder.name}/graph", entities=graph.entity_count, relations=graph.relation_count, **arrays)
        self._process = subprocess.Popen(
            [python, "-W", "ignore", Path(__file__).parent / "peers" / script, self._folder.name, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1", "PYSTOW_HOME": self._folder.name},
            text=True,
        )

    def turn(self) -> float:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()
        self._folder.cleanup()


class BigGraph(Peer):
    def __init__(self, python: str, graph: PreparedGraph, epochs: int, options: dict[str, Any]) -> None:
        work = {"dimension": DIM, "batch_size": BATCH_SIZE, "num_uniform_negs": NEGATIVES, "num_epochs": epochs}
        super().__init__(python, "biggraph.py", graph, work | {"workers": torch.get_num_threads()} | options)

    def mrr(self, task: RankingTask) -> float:
        """Its model is DistMult with reciprocal relations, so the same code ranks for both."""
        stored, counts = np.load(f"{self._folder.name}/vectors.npz"), self._graph.relation_counts()
        scorer = DistMult(
            ModelContext(build_config({"model.dim": DIM, "model.reciprocal": True}), counts, cpu_kernels())
        )
        scorer.load_state_dict({"relations": torch.from_numpy(stored["relations"])})
        vectors = ShardedTable(Group(), self._graph.entity_count, torch.from_numpy(stored["entities"]))
        return mean_reciprocal_rank(task.rank(Predictor(EmbeddingRanker(scorer.eval(), vectors))).filtered)
