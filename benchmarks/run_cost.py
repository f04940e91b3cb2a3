"""A run's time with rules and without, and its peak memory beside the estimate.

Usage: python benchmarks/run_cost.py INPUT TURNS [OPTION=VALUE ...]   such as `nations 3`, or `wn18rr 1 train.epochs=1`
With several turns, one more comes first and is not counted, since a first run compiles the kernels.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from common import spread

from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.memory import estimate


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: int
    estimated: int


def cost_of(*arguments: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        started, run = time.perf_counter(), RunFolder(Path(folder) / "run")
        command = [sys.executable, "-m", "kg_dist", "run", *arguments, "--out", str(run.folder)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            sys.exit(f"This failed: {' '.join(command)}")
        estimated = estimate(PreparedGraph(run.prepared), run.config()).peak(1)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak, estimated)


def main(source: str, turns: int, options: list[str]) -> None:
    pairs = [
        [cost_of(source, *options, f"rules.enabled={enabled}") for enabled in ("false", "true")]
        for _ in range(turns + (turns > 1))
    ][-turns:]
    for name, costs in zip(("Without rules", "With rules"), zip(*pairs, strict=True), strict=True):
        seconds, cpu_seconds, peak, estimated = map(statistics.median, zip(*costs, strict=True))
        print(
            f"{name}: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU; peak {peak / 1e9:.2f} GB, "
            f"estimated {estimated / 1e9:.2f} GB ({estimated / peak - 1:+.0%})."
        )
    print(f"Ratio of times: {spread([b.seconds / a.seconds for a, b in pairs])}.")
    print(f"Ratio of CPU times: {spread([b.cpu_seconds / a.cpu_seconds for a, b in pairs])}.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
