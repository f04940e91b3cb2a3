"""Times `kg-dist prepare` on generated, skewed tab-separated files, each run a process of its own.

Usage: python benchmarks/prepare.py FOLDER [speed] [scale] [hub] [line] [extra_columns]
FOLDER keeps the generated files between runs, and needs 40 GB.
"""

import gzip
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from common import generated, spread

TURNS = 3


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident set."""
    status: int


def measure(*command: str | Path, before: Callable[[], None] | None = None) -> Measured:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL, preexec_fn=before)
    _, status, usage = os.wait4(process.pid, 0)
    return Measured(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, os.waitstatus_to_exitcode(status))


def run(program: list[str | Path], file: Path, *options: str) -> Measured:
    out = file.with_name("out")
    shutil.rmtree(out, ignore_errors=True)
    os.sync()  # Or this run pays for the writes of the last.
    if (measured := measure(*program, file, *options, "--out", out)).status:
        sys.exit(f"{program} failed on {file}.")
    return measured


def prepare(file: Path, *options: str) -> Measured:
    return run(["-m", "kg_dist", "prepare"], file, *options)


def describe(name: str, runs: tuple[Measured, ...]) -> str:
    return f"{name} {statistics.median(r.seconds for r in runs):.1f} s, {max(r.gigabytes for r in runs):.2f} GB"


def compare(title: str, first: tuple[str, Callable[[], Measured]], second: tuple[str, Callable[[], Measured]]) -> None:
    turns = [(first[1](), second[1]()) for _ in range(TURNS)]
    sides = "; ".join(
        describe(side[0], runs) for side, runs in zip((first, second), zip(*turns, strict=True), strict=True)
    )
    print(f"{title}: {spread([a.seconds / b.seconds for a, b in turns])}. {sides}.", flush=True)


def speed(folder: Path) -> None:
    file, peer = generated(folder, 20_000_000), Path(__file__).with_name("minimal_polars.py")
    compare(
        "Speed on 20M rows, over the script's",
        ("script", lambda: run([peer], file)),
        ("kg-dist", lambda: prepare(file)),
    )


def scale(folder: Path) -> None:
    large, small = generated(folder, 100_000_000), generated(folder, 10_000_000)
    compare("Time of 100M rows over 10M", ("100M", lambda: prepare(large)), ("10M", lambda: prepare(small)))


def hub(folder: Path) -> None:
    star, usual = generated(folder, 10_000_000, hub=True), generated(folder, 10_000_000)
    compare(
        "Time of 10M rows on one hub over 10M usual", ("hub", lambda: prepare(star)), ("usual", lambda: prepare(usual))
    )


def extra_columns(folder: Path) -> None:
    plain, marked = generated(folder, 100_000_000), generated(folder, 100_000_000, has_extra_columns=True)
    options = "input.weight=3", "input.time=4", "input.truth=5", "split.by=time"
    with_them, without = prepare(marked, *options), prepare(plain)
    sides = f"{describe('with', (with_them,))}; {describe('without', (without,))}"
    print(f"Time of 100M rows with weights, dates and truth: {with_them.seconds / without.seconds:.2f}. {sides}.")


def line(folder: Path) -> None:
    file, cap = folder / "line.tsv.gz", 3 * 10**9
    file.write_bytes(gzip.compress(b"x" * 10**8) * 40)
    command = ("-m", "kg_dist", "prepare", file, "--out", folder / "refused")
    measured = measure(*command, before=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)))
    print(f"{describe('One line of 4 GB, in 3 GB of address space:', (measured,))}, exit status {measured.status}.")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for part in (speed, scale, hub, line, extra_columns):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(Path(sys.argv[1]))
