"""What rules cost, in a run's time and in a query's.

Usage: python benchmarks/rules_cost.py run FOLDER INPUT   a default run beside one without rules, and a query of each
       python benchmarks/rules_cost.py scale FOLDER       a query on generated graphs, and a run on a very dense one
FOLDER keeps the runs. `run` needs a new one.
"""

import statistics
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
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.queries import Queries
from kg_dist.inference.explain.reasons import reasons_for
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel

TURNS, QUERIES = 5, 200
SMALL_EMBEDDING = {
    "model.encoder": "plain", "model.dim": 16, "train.epochs": 1, "train.negatives": 64, "eval.max_triples": 2000
}  # fmt: skip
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


def reasoning(run: Path) -> Work:
    """All that a query does on the graph: the evidence for its shortlist, and one reason."""
    model = LoadedModel(run)
    triples = sample_split(model.graph, "test", QUERIES, 0)
    queries, length = Queries.one_side(triples, model.relations.count, ask_head=False), model.config.rules.shortlist
    listed = model.predictor().first.top_answers(queries, length - length // 3, None).ids.reshape(QUERIES, -1)

    def work() -> None:
        for one in (slice(at, at + 1) for at in range(QUERIES)):
            model.rule_features.features(queries.take(one), listed[one], length // 3, lambda _: None)
            reasons_for(model, triples[one], 1)

    return work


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


def at_scale(folder: Path) -> None:
    runs = [
        kg_dist.run(generated(folder, rows), out=folder / f"run-{rows}", options=SMALL_EMBEDDING)
        for rows in (1_000_000, 10_000_000)
    ]
    for run in runs:
        print(f"{run.folder.name}: the rules took {run.metrics['rules']['seconds']:.0f} s.")
    for name, work in (("paths", reasoning), ("whole", lambda run: predicting(run, k=1, why=True))):
        small, large = milliseconds([work(Path(run)) for run in runs])
        ratios = [b / a for a, b in zip(small, large, strict=True)]
        print(f"{name}: {statistics.median(small):.1f} and {statistics.median(large):.1f} ms, ratio {spread(ratios)}.")

    ids = np.random.default_rng(0).integers(0, [600, 1000, 600], (4_000_000, 3))
    dense = pl.DataFrame(ids, schema=["head", "relation", "tail"]).cast(pl.String)
    run = kg_dist.run(dense, out=folder / "dense", options=SMALL_EMBEDDING)
    (times,) = milliseconds([predicting(Path(run), k=1, why=True)])
    print(f"Dense: the rules took {run.metrics['rules']['seconds']:.0f} s, and a query {spread(times)} ms.")


if __name__ == "__main__":
    (out := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    if sys.argv[1] == "scale":
        at_scale(out)
    else:
        beside_no_rules(out, sys.argv[3])
