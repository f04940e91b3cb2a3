"""What rules cost, in a run's time and in a query's.

Usage: python benchmarks/rules_cost.py run FOLDER INPUT   a default run beside one without rules, and a query of each
       python benchmarks/rules_cost.py dense FOLDER       mining and fitting beside an epoch, on a very dense graph
       python benchmarks/rules_cost.py stages FOLDER      each stage of a default run, on 20,000 and 200,000 triples
FOLDER must be new.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from common import generated, spread

import kg_dist
from kg_dist.config.parsing import build_config
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.options import resolve_for_graph
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import PreparedGraph
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work_alone

TURNS, QUERIES = 5, 200
Work = Callable[[], object]


def milliseconds(works: list[Work]) -> list[list[float]]:
    """[works, turns], for one query. They take turns, of which the first is not counted."""

    def once(work: Work) -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1000 / QUERIES

    return np.transpose([list(map(once, works)) for _ in range(1 + TURNS)][1:]).tolist()


def predicting(run: Path, **arguments: Any) -> Work:
    model, loaded = kg_dist.load(run), LoadedModel(run)
    asked = labels_of_triples(loaded.entities, loaded.relations, sample_split(loaded.graph, "test", QUERIES, 0))
    return lambda: [model.predict(head=head, relation=relation, **arguments) for head, relation, _ in asked.rows()]


def beside_no_rules(folder: Path, source: str) -> None:
    seconds = []
    for name, options in (("without", ["rules.enabled=false"]), ("with", [])):
        started = time.perf_counter()
        command = [sys.executable, "-m", "kg_dist", "run", source, *options, "--out", str(folder / name)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - started)
    print(f"{seconds[1]:.0f} s with rules and {seconds[0]:.0f} s without: {seconds[1] / seconds[0] - 1:.0%} more.")
    works = {
        "without rules": predicting(folder / "without"),
        "with rules": predicting(folder / "with"),
        "with its best answer's reason": predicting(folder / "with", k=1, why=True),
        "with ten reasons": predicting(folder / "with", why=True),
    }
    for name, times in zip(works, milliseconds(list(works.values())), strict=True):
        print(f"One query {name}: {spread(times)} ms.")


def dense(folder: Path) -> None:
    """5M triples of 1,000 relations. All but one in a hundred are among 650 entities."""
    random = np.random.default_rng(0)
    ids = random.integers(0, [650, 1000, 650], (5_000_000, 3))
    ids[::100, 0] = random.integers(650, 20_000, 50_000)
    rows = pl.DataFrame(ids, schema=["head", "relation", "tail"]).cast(pl.String)
    metrics = kg_dist.run(rows, out=folder / "dense", options={"train.epochs": 1, "eval.max_triples": 20_000}).metrics
    rules, epoch = metrics["rules"]["seconds"], metrics["speed"]["train_seconds"]
    print(f"Mining and fitting take {rules:.0f} s, and an epoch {epoch:.0f} s: {rules / epoch:.2f} epochs.")


def stage_seconds(folder: Path, rows: int) -> dict[str, float]:
    dump, started = generated(folder, rows), time.perf_counter()
    graph = PreparedGraph(kg_dist.prepare(dump, out=folder / f"graph-{rows}"))
    seconds, config = {"prepare": time.perf_counter() - started}, resolve_for_graph(build_config({}), graph)
    for stage in ("train", "mine", "fit", "evaluate"):
        started = time.perf_counter()
        work_alone(TrainingJob(config, graph.folder, folder / f"run-{rows}", "local", stages=(stage,)), lambda _: None)
        seconds[stage] = time.perf_counter() - started
    return seconds


def stages(folder: Path) -> None:
    """The first run only loads the kernels."""
    _, small, large = (stage_seconds(folder, rows) for rows in (5000, 20_000, 200_000))
    for stage in small:
        print(f"{stage}: {small[stage]:.1f} and {large[stage]:.1f} s, {large[stage] / small[stage]:.1f} times.")


if __name__ == "__main__":
    (out := Path(sys.argv[2]).absolute()).mkdir(parents=True)
    if sys.argv[1] == "run":
        beside_no_rules(out, sys.argv[3])
    else:
        {"dense": dense, "stages": stages}[sys.argv[1]](out)
