"""A large model's queries, loading and updates. It needs Linux.

Usage: python benchmarks/large_models.py sizes FOLDER [ENTITIES...]  generated graphs, by default of 300,000 and 10M
       python benchmarks/large_models.py index RUN                   the test MRR with the vector index, and without
       python benchmarks/large_models.py updates RUN                 on a copy of the model, beside RUN
FOLDER keeps the runs, and needs 30 GB.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import generated, spread

import kg_dist
from kg_dist.evaluation.samples import sample_split
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.model import Model

TURNS, QUERIES, UPDATED = 5, 60, 1000
BRIEF = {"train.epochs": 1, "eval.max_triples": 1000, "eval.monitor_triples": 100}


def held_out(run: Path, count: int) -> pl.DataFrame:
    model = LoadedModel(run)
    triples = sample_split(model.graph, "test", 2 * count, 0)
    return labels_of_triples(model.entities, model.relations, triples[model.is_trained(triples)][:count])


def query_times(asked: list[tuple[Model, pl.DataFrame]]) -> list[list[float]]:
    """[models, turns]: the milliseconds of ten answers with their probabilities and reasons."""

    def once(model: Model, queries: pl.DataFrame) -> float:
        started = time.perf_counter()
        for head, relation, _ in queries.rows():
            model.predict(head=head, relation=relation, why=True)
        return (time.perf_counter() - started) * 1000 / len(queries)

    return np.transpose([[once(*each) for each in asked] for _ in range(1 + TURNS)][1:]).tolist()


def beside_the_first(names: list[str], times: list[list[float]]) -> None:
    for name, own in zip(names, times, strict=True):
        ratios = [b / a for a, b in zip(times[0], own, strict=True)]
        print(f"{name}: a query takes {statistics.median(own):.1f} ms, {spread(ratios)} times the first's.", flush=True)


def sizes(folder: Path, counts: list[int]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    runs = [Path(kg_dist.run(generated(folder, 2 * n, 2), out=folder / f"run-{n}", options=BRIEF)) for n in counts]
    times = query_times([(kg_dist.load(run), held_out(run, QUERIES)) for run in runs])
    beside_the_first([f"{count:,} entities" for count in counts], times)
    for run in runs:
        subprocess.run([sys.executable, __file__, "load", run, *held_out(run, 1).row(0)[:2]], check=True)


def load(run: Path, head: str, relation: str) -> None:
    """In a process of its own. Loading is lazy, so the first answer counts too."""
    started = time.perf_counter()
    kg_dist.load(run).predict(head=head, relation=relation, why=True)
    seconds, lines = time.perf_counter() - started, Path("/proc/self/status").read_text().splitlines()
    unmapped = 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon:", "RssShmem:")))
    print(f"{run.name}: loading and a first answer take {seconds:.1f} s, and {unmapped / 1e9:.2f} GB unmapped.")


def index(run: Path) -> None:
    for name in ("Through the index", "Exact"):
        model, started = kg_dist.load(run), time.perf_counter()
        if name == "Exact":
            model._loaded.parts.vector_index = None
        figures = kg_dist.evaluate(model)
        whole, embedding = figures["filtered"]["mrr"], figures["by_stage"]["embedding"]["mrr"]
        print(f"{name}: MRR {whole:.4f}, the embedding's {embedding:.4f}; {time.perf_counter() - started:.0f} s.")


def updates(run: Path) -> None:
    """Half of the added facts bring a new entity."""
    queries, facts = held_out(run, QUERIES), held_out(run, UPDATED)
    new = pl.when(pl.int_range(pl.len()) % 2 == 0).then("new " + pl.col("head")).otherwise(pl.col("head").reverse())
    added = facts.with_columns(head=new)
    with tempfile.TemporaryDirectory(dir=run.parent) as folder:
        copy = shutil.copytree(run / "model", Path(folder) / "model")
        for add, remove in ((added, None), (None, added), (None, facts), (facts, None)):
            started = time.perf_counter()
            kg_dist.update(copy, add=add, remove=remove)
            seconds = time.perf_counter() - started
            print(f"To {'remove' if add is None else 'add'} {len(added):,} facts takes {seconds:.2f} s.")
        for triple in added.rows():
            kg_dist.update(copy, add=[triple])
        times = query_times([(kg_dist.load(each), queries) for each in (run, copy)])
        beside_the_first(["As trained", f"After {len(added):,} single updates"], times)


if __name__ == "__main__":
    task, place, *rest = sys.argv[1:]
    if task == "sizes":
        sizes(Path(place).absolute(), list(map(int, rest)) or [300_000, 10_000_000])
    elif task == "load":
        load(Path(place), *rest)
    else:
        {"index": index, "updates": updates}[task](Path(place).absolute())
