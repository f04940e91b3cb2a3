"""All that `kg-dist train` does besides training, in epochs' time: a million entities, 4M triples and 16 floats.

Usage: python benchmarks/overhead.py FOLDER [KEY=VALUE...]
FOLDER keeps the graph between runs. The run has one epoch, unless the options say otherwise.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import generated

import kg_dist
from kg_dist.store.run import RunFolder


def main(folder: Path, options: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    epochs = [] if any(option.startswith("train.epochs=") for option in options) else ["train.epochs=1"]
    graph = kg_dist.prepare(generated(folder, 4_000_000, 4), out=folder / "graph-1000000")
    command = [sys.executable, "-m", "kg_dist", "train", str(graph), "model.dim=16", *epochs, *options]
    with tempfile.TemporaryDirectory(dir=folder) as out:
        started = time.perf_counter()
        subprocess.run([*command, "--out", out], check=True, stdout=subprocess.DEVNULL)
        whole, run = time.perf_counter() - started, RunFolder(Path(out))
        metrics, training = run.metrics(), run.metrics()["speed"]["train_seconds"]
        epoch, rules = training / len(run.history()), metrics["rules"]["seconds"] if metrics["rules"] else 0
    print(
        f"An epoch takes {epoch:.0f} s, and all else {whole - training:.0f} s: {(whole - training) / epoch:.2f} epochs."
        f" The rules take {rules:.0f} s of that. Each split's sample has {metrics['test']['triples']:,} triples."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
