"""A table that does not fit in `cluster.memory_gb`, beside the same run with room for it. It needs Linux.

Usage: python benchmarks/scale.py FOLDER [KEY=VALUE...]    FOLDER keeps the graph, and needs 20 GB.

The graph is generated: 8M entities, each the head of one triple. Both runs train an epoch at the same time, on a thread
each. Memory is the peak of what no file backs, from start-up to the report.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import generated

from kg_dist.store.run import RunFolder

ENTITIES, MEMORY_GB = 8_000_000, 2
SAME = ["train.epochs=1", "cluster.threads=1", "eval.max_triples=500", "model.query_bias=false"]


def unmapped_bytes(process: subprocess.Popen[bytes]) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon:", "RssShmem:")))


def main(folder: Path, options: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    command, graph = [sys.executable, "-m", "kg_dist"], folder / f"graph-{ENTITIES}"
    subprocess.run([*command, "prepare", generated(folder, ENTITIES, 1), "--out", graph], check=True)
    with tempfile.TemporaryDirectory(dir=folder) as runs:
        limits = {"In memory": [], "In a file": [f"cluster.memory_gb={MEMORY_GB}"]}
        processes = {
            name: subprocess.Popen([*command, "train", graph, *SAME, *options, *limit, "--out", f"{runs}/{name}"])
            for name, limit in limits.items()
        }
        peaks = dict.fromkeys(limits, 0)
        while running := {name: process for name, process in processes.items() if process.poll() is None}:
            peaks |= {name: max(peaks[name], unmapped_bytes(process)) for name, process in running.items()}
            time.sleep(0.05)
        for name, peak in peaks.items():
            metrics = RunFolder(Path(runs) / name).metrics()
            speed, steps = metrics["speed"]["train_triples_per_second"], metrics["steps_per_round"]
            print(f"{name}: {speed:,.0f} triples/s, {peak / 1e9:.2f} GB unmapped, rounds of {steps} steps.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
