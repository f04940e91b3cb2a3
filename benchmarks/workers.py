"""Two workers beside one, each of one thread: the training time of the real command under Ray.

Usage: python benchmarks/workers.py FOLDER GRAPH EPOCHS TURNS [KEY=VALUE...]    FOLDER keeps the prepared graph.

The limit is what the machine allows: the speed of two processes that train separate models at the same time.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

from common import spread

import kg_dist
from kg_dist.store.run import RunFolder

BRIEF_ENDING = ["rules.enabled=false", "eval.max_triples=100", "eval.monitor_triples=100"]


def train_seconds(arguments: list[str], at_once: int = 1) -> float:
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run" for _ in range(at_once)]
        commands = ([sys.executable, "-m", "kg_dist", "train", *arguments, "--out", str(run)] for run in folders)
        quiet = subprocess.DEVNULL
        processes = [stack.enter_context(subprocess.Popen(each, stdout=quiet, stderr=quiet)) for each in commands]
        if any(process.wait() for process in processes):
            sys.exit(f"This failed: kg-dist train {' '.join(arguments)}")
        return mean(RunFolder(run).metrics()["speed"]["train_seconds"] for run in folders)


def main(folder: Path, source: str, epochs: int, turns: int, options: list[str]) -> None:
    graph = kg_dist.prepare(source, out=folder / Path(source).name)
    same = [str(graph), f"train.epochs={epochs}", f"eval.every={epochs}", "cluster.threads=1", *BRIEF_ENDING, *options]
    times = [
        (
            train_seconds([*same, "cluster.engine=ray"]),
            train_seconds([*same, "cluster.workers=2"]),
            train_seconds(same, 2),
        )
        for _ in range(turns)
    ]
    print(f"One worker takes {spread([one for one, _, _ in times])} s.")
    print(f"The speed of two over one's: {spread([one / two for one, two, _ in times])}.")
    print(f"The limit: {spread([2 * one / separate for one, _, separate in times])}.")
    print(f"Two workers' share of it: {spread([separate / 2 / two for _, two, separate in times])}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
