"""How well `discover` and `audit` work, and what they cost.

Usage: python benchmarks/discovery.py discover FOLDER CODEX   against the valid and test files, which the run never sees
       python benchmarks/discovery.py scale FOLDER            on a generated graph of a million entities
       python benchmarks/discovery.py audit FOLDER CODEX      with wrong triples added, beside a default run
FOLDER keeps the runs; `audit` needs a new one. CODEX is the folder of CoDEx-S.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import generated
from extra_columns import TRIPLE, file_of, read
from rules_cost import SMALL_EMBEDDING

import kg_dist

WRONG_FRACTION = 0.03


def true_triples(graph: Path, *splits: str) -> pl.DataFrame:
    parts = (read(graph, split) for split in splits)
    return pl.concat((part.filter(value="1") if "value" in part.columns else part).select(TRIPLE) for part in parts)


def discover(folder: Path, graph: Path) -> None:
    model = kg_dist.load(kg_dist.run(file_of(graph, "train"), out=folder / "codex-train"))
    started = time.perf_counter()
    found = model.discover(k=3000)
    print(f"{time.perf_counter() - started:.0f} s.")
    unseen = set(true_triples(graph, "valid", "test").rows())
    found = found.with_columns(is_true=pl.Series([row in unseen for row in found.select(TRIPLE).rows()]))
    for first, stop in [(0, 300), *itertools.pairwise([0, 100, 300, 600, 1000, 3000])]:
        said, fraction = found[first:stop].select(pl.mean("probability", "is_true")).row(0)
        print(f"{first + 1} to {stop}: probability {said:.2f}, found {fraction:.2f}.")


def scale(folder: Path) -> None:
    run = kg_dist.run(generated(folder, 10_000_000), out=folder / "run-10000000", options=SMALL_EMBEDDING)
    started = time.perf_counter()
    found = kg_dist.load(run).discover()
    print(f"{len(found)} triples in {time.perf_counter() - started:.0f} s.")


def audit(folder: Path, graph: Path) -> None:
    """A wrong triple is a true one whose tail is drawn evenly from its relation's different tails."""
    true, random = true_triples(graph, "train", "valid", "test"), np.random.default_rng(0)
    count, tails = (
        round(WRONG_FRACTION * len(true)),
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
    ranks = judged["suspicion"].rank().filter(judged["is_wrong"])
    area = (float(ranks.sum()) - count * (count + 1) / 2) / (count * len(true))
    print(f"AUC {area:.3f}; {int(judged['is_wrong'].head(100).sum())} of the first 100 are wrong.")
    print(f"{seconds:.0f} s, which is {seconds / run_seconds:.2f} times a run's {run_seconds:.0f} s.")


if __name__ == "__main__":
    part, out, *graphs = sys.argv[1:]
    Path(out).mkdir(parents=True, exist_ok=True)
    scale(Path(out)) if part == "scale" else {"discover": discover, "audit": audit}[part](Path(out), Path(graphs[0]))
