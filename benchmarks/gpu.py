"""One GPU: its share of a step, a default run, and a table of 86M entities. Needs neither Ray, Polars nor DGL.

Usage: python benchmarks/gpu.py steps PREPARED [KEY=VALUE...]   captured steps beside those that the host plans
       python benchmarks/gpu.py run PREPARED [KEY=VALUE...]     a run; recipe=NAME starts from a recipe
       python benchmarks/gpu.py large ENTITIES [KEY=VALUE...]   a generated graph; 86M entities need 40 GB
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from kg_dist.config import defaults
from kg_dist.config.parsing import build_config, gathered_options, parse_assignments, with_values
from kg_dist.config.schema import Config
from kg_dist.distributed.group import Group
from kg_dist.graph.options import adopt_graph_options, resolve_for_graph
from kg_dist.store.graph import PreparedGraph, WeightedTriples, shard_range
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.pace import measure_pace
from kg_dist.training.epochs import Epochs
from kg_dist.training.job import TrainingJob
from kg_dist.training.step import Trainer
from kg_dist.training.worker import work_alone

# The work for which GE2 publishes its speed on Freebase.
LARGE = {"model.encoder": "plain", "train.negatives": 1000, "train.batch_size": 50_000}


class GeneratedGraph:
    """What training asks of a prepared graph. Four triples per entity, skewed as in `common.generated`."""

    relation_count, mean_weight = 500, None

    def __init__(self, entities: int) -> None:
        self.entity_count, self.partitions = entities, -(-4 * entities // defaults.TRIPLES_PER_PARTITION)

    def triple_count(self, split: str, true: bool = True) -> int:
        return 4 * self.entity_count * (split == "train" and true)

    def relation_counts(self) -> np.ndarray:
        return np.ones((self.relation_count, 3), np.int64)

    def features(self) -> np.ndarray:
        return np.empty((self.entity_count, 0), np.float32)

    def sampled_parts(self) -> range:
        return range(self.partitions)[:2]

    def training_part(self, part: int) -> WeightedTriples:
        first, stop = shard_range(self.triple_count("train"), part, self.partitions)
        even = np.random.default_rng(part).random((stop - first, 3))
        skewed = even * even * even  # A power would take longer than reading a real part does.
        return WeightedTriples((skewed * [self.entity_count, self.relation_count, self.entity_count]).astype(np.int64))


def steps(config: Config, graph: PreparedGraph, with_planned: bool) -> None:
    trainer = Trainer(config, graph, Group(device=torch.device("cuda:0" if config.cluster.gpu else "cpu")))
    trainer.table.rows.normal_(0, 0.1)
    for capture in (True, False)[: 1 + with_planned]:
        epochs = Epochs(with_values(config, {"cluster.capture": capture}), graph, trainer)
        pace = measure_pace(config, graph, trainer, epochs)
        print(f"Batches of {config.train.batch_size:,}, captured {trainer.is_captured}: {pace}.", flush=True)


def run(config: Config, graph: PreparedGraph) -> None:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        work_alone(TrainingJob(config, graph.folder, Path(folder), "local"), lambda event: None)
        metrics = RunFolder(Path(folder)).metrics()
    print(f"{time.perf_counter() - started:.0f} s, captured {metrics['captured']}.", metrics["speed"])
    print({split: metrics[split]["filtered"]["mrr"] for split in ("valid", "test")})


def main(part: str, source: str, options: dict[str, Any]) -> None:
    if build_config(options).cluster.gpu:
        print(torch.cuda.get_device_name(0))
    if part == "large":
        graph = cast(PreparedGraph, GeneratedGraph(int(source)))
        config = defaults.for_training(build_config(LARGE | options), graph.entity_count, graph.triple_count("train"))
    else:
        graph = PreparedGraph(Path(source).absolute())
        config = resolve_for_graph(adopt_graph_options(build_config(options), graph), graph)
    run(config, graph) if part == "run" else steps(config, graph, with_planned=part == "steps")


if __name__ == "__main__":
    given: dict[str, Any] = {"cluster.gpu": True} | parse_assignments(sys.argv[3:])
    main(sys.argv[1], sys.argv[2], gathered_options(given.pop("recipe", None), given))
