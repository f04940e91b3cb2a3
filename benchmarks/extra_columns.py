"""What weights, a split by time and false triples change, under default options.

Usage: python benchmarks/extra_columns.py FOLDER DATA [noise] [confidence] [time] [false]
FOLDER keeps the runs. DATA holds the folders umls, ppi5k, icews14 and codex-s, each with its split as TSV files.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import kg_dist

TRIPLE = ["head", "relation", "tail"]
CONFIDENT = 0.7


def file_of(graph: Path, split: str) -> Path:
    return next(graph.glob(f"{split}.tsv*"))


def read(graph: Path, split: str) -> pl.DataFrame:
    """The triples, and `value` if there is a fourth column."""
    rows = pl.read_csv(file_of(graph, split), separator="\t", has_header=False, infer_schema=False, quote_char=None)
    return rows.rename(dict(zip(rows.columns, [*TRIPLE, "value"], strict=False)))


def stages(figures: dict[str, Any]) -> str:
    alone = ", ".join(f"{stage} alone {found['mrr']:.3f}" for stage, found in figures["by_stage"].items())
    return f"MRR {figures['filtered']['mrr']:.3f} ({alone})"


def noise(folder: Path, data: Path) -> None:
    """As many random triples as true ones join UMLS's train."""
    splits = {split: read(data / "umls", split) for split in ("train", "valid", "test")}
    true, train, random = pl.concat(splits.values()), splits["train"], np.random.default_rng(0)
    entities = pl.concat([true["head"], true["tail"]]).unique().sort()
    pools = {"head": entities, "relation": true["relation"].unique().sort(), "tail": entities}
    drawn = pl.DataFrame({name: pool[random.integers(len(pool), size=2 * len(train))] for name, pool in pools.items()})
    wrong = drawn.unique(maintain_order=True).join(true, TRIPLE, "anti", maintain_order="left").head(len(train))
    noisy = pl.concat([train.with_columns(weight=1.0), wrong.with_columns(weight=0.01)])
    for name, rows, options in (("clean", train, {}), ("noisy", noisy, {}), ("weighted", noisy, {"input.weight": 3})):
        run = kg_dist.run(splits | {"train": rows}, out=folder / f"umls-{name}", options=options)
        print(f"UMLS, {name}: {stages(run.metrics['test'])}")


def confidence(folder: Path, data: Path) -> None:
    test = read(data / "ppi5k", "test").cast({"value": pl.Float64})
    for name, options in (("ppi", {}), ("ppi-w", {"input.weight": 3})):
        run = kg_dist.run(data / "ppi5k", out=folder / name, options=options)
        sure = kg_dist.evaluate(run, test.filter(pl.col("value") >= CONFIDENT).select(TRIPLE))
        scored = test.with_columns(kg_dist.load(run).score(test.select(TRIPLE))["score"])
        agreement = scored.select(pl.corr("score", "value", method="spearman")).item()
        print(f"{name}: {stages(run.metrics['test'])}; rank correlation of score and confidence {agreement:.3f}")
        print(f"{name}, {sure['triples']:,} confident triples: {stages(sure)}")


def time(folder: Path, data: Path) -> None:
    for name, by in (("random", "triple"), ("time", "time")):
        options = {"input.time": 3, "split.by": by}
        run = kg_dist.run(file_of(data / "icews14", "train"), out=folder / f"icews-{name}", options=options)
        test, tables = run.metrics["test"], Path(run) / "prepared/triples"
        latest, earliest = (
            pl.read_parquet(tables / "train")["time"].cast(pl.Date).max(),
            pl.read_parquet(tables / "valid")["time"].cast(pl.Date).min(),
        )
        print(f"ICEWS14, {name}: {stages(test)}; {test['unseen']} of {test['triples']} unseen")
        print(f"Train ends at {latest!s}, and valid starts at {earliest!s}.")


def false(folder: Path, data: Path) -> None:
    """Half of CoDEx-S's false validation triples move to train. The figures are for the rest of the validation."""
    splits = {split: read(data / "codex-s", split) for split in ("train", "valid", "test")}
    valid, train = (
        splits["valid"].sample(fraction=1, shuffle=True, seed=0),
        splits["train"].with_columns(value=pl.lit("1")),
    )
    moves = (pl.col("value") == "-1") & (pl.int_range(pl.len()) % 2 == 0)
    for name, rows in (("without", train), ("with", pl.concat([train, valid.filter(moves)]))):
        run = kg_dist.run(splits | {"train": rows, "valid": valid.filter(~moves)}, out=folder / f"codex-{name}")
        for split in ("valid", "test"):
            figures = run.metrics[split]
            accuracy = figures["classification"]["accuracy"]
            print(f"CoDEx-S, {name} false triples, {split}: {stages(figures)}, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    for part in (noise, confidence, time, false):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part(Path(sys.argv[1]), Path(sys.argv[2]))
