"""How well `discover` and `audit` work, and what they cost.

Usage: python benchmarks/discovery.py discover FOLDER GRAPH...  against a tenth of the facts, which the run never sees
       python benchmarks/discovery.py scale FOLDER              on a generated graph of a million entities
       python benchmarks/discovery.py audit FOLDER GRAPH [N]    with N wrong triples added, beside a default run
FOLDER keeps the runs; `audit` needs a new one. GRAPH is the folder of a benchmark.
"""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import generated
from extra_columns import TRIPLE, read

import kg_dist

SMALL_EMBEDDING = {
    "model.encoder": "plain", "model.dim": 16, "train.epochs": 1, "train.negatives": 64, "eval.max_triples": 2000
}  # fmt: skip

WRONG_FRACTION, HIDDEN_FRACTION, BAND, BANDS = 0.03, 0.1, 500, 6


def true_triples(graph: Path, *splits: str) -> pl.DataFrame:
    parts = (read(graph, split) for split in splits)
    return pl.concat((part.filter(value="1") if "value" in part.columns else part).select(TRIPLE) for part in parts)


def discover(folder: Path, graph: Path) -> None:
    true = true_triples(graph, "train", "valid", "test").unique(maintain_order=True)
    is_hidden = pl.Series(np.random.default_rng(0).random(len(true)) < HIDDEN_FRACTION)
    model = kg_dist.load(kg_dist.run(true.filter(~is_hidden), out=folder / graph.name))
    started = time.perf_counter()
    found = model.discover(k=BAND * BANDS)
    print(f"{graph.name}: {len(found)} discoveries in {time.perf_counter() - started:.0f} s.")
    hidden = true.filter(is_hidden).with_columns(is_true=True)
    found = found.join(hidden, TRIPLE, "left", maintain_order="left").with_columns(pl.col("is_true").fill_null(False))
    bands = [band.select(pl.mean("probability", "is_true")).row(0) for band in found.iter_slices(BAND)]
    for number, (said, fraction) in enumerate(bands):
        print(f"{number * BAND + 1} to {(number + 1) * BAND}: probability {said:.3f}, true {fraction:.3f}.")
    print(f"They differ by {np.mean([abs(said - fraction) for said, fraction in bands]):.3f} on average.")


def scale(folder: Path) -> None:
    run = kg_dist.run(generated(folder, 10_000_000), out=folder / "run-10000000", options=SMALL_EMBEDDING)
    started = time.perf_counter()
    found = kg_dist.load(run).discover()
    print(f"{len(found)} triples in {time.perf_counter() - started:.0f} s.")


def audit(folder: Path, graph: Path, given: int = 0) -> None:
    """A wrong triple is a true one whose tail is drawn evenly from its relation's different tails."""
    true, random = true_triples(graph, "train", "valid", "test"), np.random.default_rng(0)
    count, tails = (
        given or round(WRONG_FRACTION * len(true)),
        dict(true.group_by("relation").agg(pl.col("tail").unique().sort()).rows()),
    )
    drawn = true[random.integers(len(true), size=5 * count)]
    swapped = [tails[relation][random.integers(len(tails[relation]))] for relation in drawn["relation"]]
    wrong = drawn.with_columns(tail=pl.Series(swapped)).unique(maintain_order=True)
    wrong = wrong.join(true, TRIPLE, "anti", maintain_order="left").head(count)
    mixed = pl.concat([true, wrong])
    started = time.perf_counter()
    kg_dist.run(mixed, out=folder / "run")
    run_seconds = time.perf_counter() - started
    judged = kg_dist.audit(mixed, out=folder / "audit")
    seconds = time.perf_counter() - started - run_seconds
    judged = judged.join(wrong.with_columns(is_wrong=True), TRIPLE, "left", maintain_order="left").fill_null(False)
    said = judged["suspicion"].head(100).mean(), judged["suspicion"].mean()
    print("The mean suspicion is {:.2f} in the first 100, and {:.3f} in all.".format(*said))
    ranks = judged["suspicion"].fill_null(0).rank().filter(judged["is_wrong"])
    area = (float(ranks.sum()) - count * (count + 1) / 2) / (count * len(true))
    found = [int(judged["is_wrong"].head(first).sum()) for first in (50, 100)]
    print(f"AUC {area:.3f}; {found[0]} of the first 50 are wrong, and {found[1]} of the first 100.")
    print(f"{seconds:.0f} s, which is {seconds / run_seconds:.2f} times a run's {run_seconds:.0f} s.")


if __name__ == "__main__":
    part, out, *graphs = sys.argv[1:]
    Path(out).mkdir(parents=True, exist_ok=True)
    if part == "scale":
        scale(Path(out))
    elif part == "audit":
        audit(Path(out), Path(graphs[0]), *map(int, graphs[1:]))
    else:
        for graph in graphs:
            discover(Path(out), Path(graph))
