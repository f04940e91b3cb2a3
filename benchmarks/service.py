"""The service under load, beside the same calls in Python, also while its folder is trained again.

Usage: python benchmarks/service.py RUN
RUN is copied first, and must hold its prepared graph. The load generator shares the machine with the service.
"""

import asyncio
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

import psutil
from common import spread

import kg_dist
from kg_dist.evaluation.samples import sample_split
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.model import Model

CLIENTS, TURNS, SECONDS, RETRAININGS = 32, 5, 6, 2
KG_DIST = [sys.executable, "-m", "kg_dist"]
Queries = list[dict[str, str]]


def for_a_turn() -> Callable[[], bool]:
    end = time.perf_counter() + SECONDS
    return lambda: time.perf_counter() < end


def python_rate(model: Model, queries: Queries, goes_on: Callable[[], bool]) -> float:
    started, count = time.perf_counter(), 0
    for query in itertools.takewhile(lambda _: goes_on(), itertools.cycle(queries)):
        model.predict(head=query["head"], relation=query["relation"])
        count += 1
    return count / (time.perf_counter() - started)


def service_rate(port: int, queries: Queries, goes_on: Callable[[], bool], seen: Counter[tuple[str, str]]) -> float:
    """seen: counts each pair of a status and a model's version."""
    asked, before, started = itertools.cycle(queries), seen.total(), time.perf_counter()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while goes_on():
            writer.write(f"GET /predict?{urlencode(next(asked))} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = dict(line.split(": ", 1) for line in lines)
            await reader.readexactly(int(headers["content-length"]))
            seen[status.split()[1], headers.get("x-model-version", "")] += 1
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    asyncio.run(everyone())
    return (seen.total() - before) / (time.perf_counter() - started)


def measure(run: Path, service: subprocess.Popen[str]) -> None:
    assert service.stderr is not None
    port = next(int(found[1]) for line in service.stderr if (found := re.search(r":(\d+)/", line)))
    loaded, process, seen = LoadedModel(run), psutil.Process(service.pid), Counter[tuple[str, str]]()
    triples = labels_of_triples(loaded.entities, loaded.relations, sample_split(loaded.graph, "test", 1000, 0))
    queries, model = triples.drop("tail").to_dicts(), kg_dist.load(run)
    python_rate(model, queries, for_a_turn())
    rates, memory = [], []
    for _ in range(TURNS):
        rates.append((service_rate(port, queries, for_a_turn(), seen), python_rate(model, queries, for_a_turn())))
        memory.append(process.memory_info().rss // 10**6)
    print(f"{spread([own for own, _ in rates])} a second, {spread([own / peer for own, peer in rates])} of Python's.")
    print(f"MB after each turn: {memory}")
    for more in range(1, RETRAININGS + 1):
        epochs = f"train.epochs={loaded.config.train.epochs + 10 * more}"
        command = [*KG_DIST, "train", str(run / "prepared"), "--config", str(run / "config.yaml"), "--out", str(run)]
        quiet = subprocess.DEVNULL
        with subprocess.Popen([*command, epochs, "cluster.threads=1"], stdout=quiet, stderr=quiet) as training:
            rates = []
            while training.poll() is None:
                rates.append(
                    (service_rate(port, queries, for_a_turn(), seen), python_rate(model, queries, for_a_turn()))
                )
        service_rate(port, queries, for_a_turn(), seen)
        size = process.memory_info().rss // 10**6
        print(f"While retraining: {spread([own / peer for own, peer in rates])} of Python's. Afterwards {size} MB.")
    print(f"Answers by status and version: {dict(seen)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(sys.argv[1], Path(scratch) / "run")
        with subprocess.Popen(
            [*KG_DIST, "serve", str(copy), "--port", "0"], stderr=subprocess.PIPE, text=True
        ) as served:
            try:
                measure(copy, served)
            finally:
                served.terminate()
