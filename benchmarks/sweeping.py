"""What a sweep costs, in runs with the default options, and what it gains over them.

Usage: python benchmarks/sweeping.py INPUT SPACE [KEY=VALUE...]
Both are timed as commands, from start-up to their results, with all of this machine's cores, and without rules.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl


def timed(*arguments: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "kg_dist", *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def mrrs(run: Path) -> str:
    metrics = json.loads((run / "metrics.json").read_text())
    return ", ".join(f"{split} MRR {metrics[split]['filtered']['mrr']:.4f}" for split in ("valid", "test"))


def main(folder: Path, source: str, space: str, *options: str) -> None:
    run = timed("run", source, *options, "--out", folder / "run")
    sweep = timed("tune", source, "--space", space, *options, "--out", folder / "sweep")
    trials = pl.read_parquet(folder / "sweep" / "trials.parquet")
    epochs = trials["epochs"].sum() / trials.filter(trial=0)["epochs"].item()
    print(f"{len(trials)} trials took {sweep / run:.1f} times a run's {run:.0f} s, and {epochs:.1f} times its epochs.")
    print(f"The defaults: {mrrs(folder / 'run')}. The winner: {mrrs(folder / 'sweep' / 'best')}.")
    print(trials.row(0, named=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:], "rules.enabled=false")
