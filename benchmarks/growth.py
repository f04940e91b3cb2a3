"""Continuing on a graph that has grown, beside training again.

Usage: python benchmarks/growth.py FOLDER [KEY=VALUE...]

On CoDEx-S, the earlier model lacks a seeded tenth of the heads, with all their triples. A second one has no
validation split either. FOLDER keeps the runs, which have no rules unless the options say so.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import kg_dist
from kg_dist.config.parsing import parse_assignments
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.sources.inputs import RawInput, resolve_input
from kg_dist.store.graph import COLUMNS

GRAPH, LONG, SHORT = "codex-s", 30, 6


def main(folder: Path, options: dict[str, Any]) -> None:
    source = resolve_input(GRAPH, InputOptions())
    assert isinstance(source, RawInput)
    rows = source.read().rows
    heads = np.sort(rows.filter(split="train")["head"].unique().to_numpy())
    added = np.random.default_rng(0).choice(heads, len(heads) // 10, replace=False).tolist()
    kept = rows.filter("true", ~pl.col("head").is_in(added), ~pl.col("tail").is_in(added))
    splits = {split: kept.filter(split=split).select(COLUMNS) for split in ("train", "valid", "test")}
    earlier = kg_dist.run(splits, out=folder / "earlier", options=options | {"train.epochs": LONG})
    nothing_held_out = {"train.epochs": LONG, "split.valid": 0, "split.test": 0, "split.fitting": 0}
    unvalidated = kg_dist.run(splits["train"], out=folder / "unvalidated", options=options | nothing_held_out)
    cases: dict[str, dict[str, Any]] = {
        "continued": {"train.epochs": SHORT, "train.init_from": earlier},
        "continued-unvalidated": {"train.epochs": SHORT, "train.init_from": unvalidated},
        "short": {"train.epochs": SHORT},
        "long": {"train.epochs": LONG},
    }
    for name, case in cases.items():
        run = kg_dist.run(GRAPH, out=folder / name, options=options | case)
        valid, test = (run.metrics[split]["filtered"]["mrr"] for split in ("valid", "test"))
        print(f"{name}, {case['train.epochs']} epochs: MRR {valid:.4f} on valid and {test:.4f} on test.", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), {"rules.enabled": False} | parse_assignments(sys.argv[2:]))
