"""kg-dist beside PyTorch-BigGraph and PyKEEN: the same graph, work and cores, in alternating turns.

Usage: make bench [ARGS='PART...']
The parts are training, ranking, transparse, shared and quality, which run by default, and search.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import spread
from contenders import BATCH_SIZE, DIM, NEGATIVES, BigGraph, Ours, Peer, prepared, split

from kg_dist.distributed.group import Group
from kg_dist.evaluation.ranks import RankingTask

GRAPH, TURNS, PEER_EPOCHS = "fb15k-237", 5, 60
PEER_RATES = (0.03, 0.1, 0.3)
# The bound on norms is the peer's one regulariser. Under it, only the relations can sharpen the softmax.
PEER_BOUNDS: list[dict[str, float]] = [{}, {"max_norm": 2.0}, {"max_norm": 1.0}]
PEER_BOUNDS += [{"max_norm": 1.0, "relation_lr": rate} for rate in (1.0, 4.0)]
PEER_BEST = {"lr": 0.03, "max_norm": 1.0, "relation_lr": 1 / 3}
"""What `search` found."""
# PyKEEN would take minutes for a whole split, so its time is worked out from this many triples.
PYKEEN_RANKS, PYKEEN_TRAINS = 1024, 16 * BATCH_SIZE
SHARED_STEPS = 64


def speeds(turns: Sequence[tuple[int, Callable[[], float]]]) -> list[list[float]]:
    """turns: a number of triples, and what gives the seconds for them. The first round warms up, and does not count."""
    rounds = [[triples / turn() for triples, turn in turns] for _ in range(1 + TURNS)]
    return [list(column) for column in zip(*rounds[1:], strict=True)]


def compare(name: str, ours: list[float], other_name: str, others: list[float]) -> None:
    ratio = spread([a / b for a, b in zip(ours, others, strict=True)])
    medians = f"{statistics.median(ours):,.0f} and {statistics.median(others):,.0f} triples/s"
    print(f"{name} over {other_name}: {ratio}; {medians}.", flush=True)


def product_seconds(candidates: int, with_gradients: bool, repeats: int) -> float:
    """For the matrix products of that many batches, and nothing else."""
    queries, vectors = torch.randn(2 * BATCH_SIZE, DIM), torch.randn(candidates, DIM)
    scores = queries @ vectors.T
    started = time.perf_counter()
    for _ in range(repeats):
        torch.mm(queries, vectors.T, out=scores)
        if with_gradients:
            torch.mm(scores, vectors)
            torch.mm(queries.T, scores)
    return time.perf_counter() - started


def training(python: str, folder: Path) -> None:
    graph = prepared(GRAPH, folder)
    count, limit = graph.triple_count("train"), (200 * BATCH_SIZE, partial(product_seconds, NEGATIVES, True, 200))
    # Without a bound on the norms the peer is at its fastest.
    with closing(BigGraph(python, graph, 1 + TURNS, {"lr": 0.1})) as peer:
        turns = [(count, run.turn) for run in (Ours(graph, {"model.encoder": "plain"}), peer, Ours(graph, {}))]
        plain, biggraph, router, products = speeds([*turns, limit])
    for name, ours in (("Training, plain", plain), ("Training, router", router)):
        compare(name, ours, "PyTorch-BigGraph", biggraph)
        compare(name, ours, "its matrix products alone", products)
    subprocess.run([sys.executable, "-m", "kg_dist", "self-check", str(graph.folder), "cluster.gpu=false"], check=True)


def ranking(python: str, folder: Path) -> None:
    graph = prepared(GRAPH, folder)
    (run := Ours(graph, {})).turn()
    options = {"task": "ranking", "triples": PYKEEN_RANKS, "dim": DIM, "batch_size": 16}  # Its fastest.
    limit = (10 * BATCH_SIZE, partial(product_seconds, graph.entity_count, False, 10))
    with closing(Peer(python, "keen.py", graph, options | {"threads": torch.get_num_threads()})) as peer:
        count = graph.triple_count("test")
        whole = (count + graph.triple_count("valid"), run.evaluation_seconds)
        ours, pykeen, evaluation, products = speeds([(count, run.ranking_seconds), (count, peer.turn), whole, limit])
    compare("The whole evaluation", evaluation, "PyKEEN's ranking", pykeen)
    compare("Filtered ranking", ours, "PyKEEN", pykeen)
    compare("Filtered ranking", ours, "its matrix products alone", products)


def transparse(python: str, folder: Path) -> None:
    """The same work as TransR: one matrix per relation, L1, and a margin against one corrupted triple."""
    graph = prepared(GRAPH, folder)
    model = {"model.encoder": "plain", "model.scorer": "transparse", "transparse.warm_epochs": 0}
    work = model | {"transparse.matrices": "share", "train.negatives": 1, "train.own_negative": False}
    runs = {f"θ_min={theta}": Ours(graph, work | {"transparse.theta_min": theta}) for theta in (0.7, 0)}
    options = {"task": "transr", "triples": PYKEEN_TRAINS, "dim": DIM, "batch_size": BATCH_SIZE, "negatives": 1}
    with closing(Peer(python, "keen.py", graph, options | {"threads": torch.get_num_threads()})) as peer:
        count = graph.triple_count("train")
        pykeen, *ours = speeds([(count, peer.turn), *((count, run.turn) for run in runs.values())])
    for name, speed in zip(runs, ours, strict=True):
        compare(f"Training, TranSparse at {name}", speed, "PyKEEN's TransR", pykeen)
    large = prepared("fb15k", folder)
    (run := Ours(large, model | {"transparse.theta_min": 0})).turn()
    print(f"TranSparse ranks FB15k's {large.triple_count('test'):,} test triples in {run.ranking_seconds():.0f} s.")


def shared(python: str, folder: Path) -> None:
    """TranSparse beside TransE on FB15k, under shared negatives. A turn is the start of an epoch."""
    graph = prepared("fb15k", folder)
    work = {"model.encoder": "plain", "train.corruption": "shared", "transparse.warm_epochs": 0}
    for loss in ("margin", "softmax"):
        runs = [Ours(graph, work | {"train.loss": loss, "model.scorer": name}) for name in ("transe", "transparse")]
        transe, sparse = speeds([(SHARED_STEPS * BATCH_SIZE, partial(run.turn, SHARED_STEPS)) for run in runs])
        compare(f"Shared negatives and the {loss} loss, TransE", transe, "TranSparse", sparse)


def quality(python: str, folder: Path) -> None:
    """The time to the peer's best MRR. Each is validated after every epoch, and that time counts for neither."""
    graph = prepared(GRAPH, folder)
    task, ours = RankingTask(graph, split(graph, "valid"), Group()), Ours(graph, {})
    our_epochs: list[tuple[float, float]] = []
    peer_epochs: list[tuple[float, float]] = []
    with closing(BigGraph(python, graph, PEER_EPOCHS, PEER_BEST)) as peer:
        for epoch in range(1, 1 + PEER_EPOCHS):
            peer_epochs.append((peer.turn(), peer.mrr(task)))
            if len(our_epochs) < epoch * ours.config.train.epochs // PEER_EPOCHS:
                our_epochs.append((ours.turn(), ours.mrr(task)))
    peer_epochs[0] = (peer_epochs[1][0], peer_epochs[0][1])  # Its first holds the start of its workers.
    best, whole = max(mrr for _, mrr in peer_epochs), sum(seconds for seconds, _ in peer_epochs)
    for name, epochs in (("PyTorch-BigGraph", peer_epochs), ("kg-dist", our_epochs)):
        print(f"{name}, validation MRR by epoch: {' '.join(f'{mrr:.3f}' for _, mrr in epochs)}")
        reached = next((epoch for epoch, (_, mrr) in enumerate(epochs, start=1) if mrr >= best), None)
        seconds = sum(seconds for seconds, _ in epochs[:reached])
        outcome = f"reaches {best:.4f} in epoch {reached}," if reached else f"has not reached {best:.4f}"
        print(f"{name} {outcome} after {seconds:.0f} s: {seconds / whole:.2f} of the peer's {PEER_EPOCHS} epochs.")
    print(
        f"kg-dist ends at a test MRR of {ours.mrr(RankingTask(graph, split(graph, 'test'), Group())):.4f}.", flush=True
    )


def search(python: str, folder: Path) -> None:
    """On validation data: the peer's settings for 6 epochs, then the best for 60, at lower rates while they help."""
    graph = prepared(GRAPH, folder)
    task = RankingTask(graph, split(graph, "valid"), Group())

    def best_mrr(epochs: int, options: dict[str, Any]) -> float:
        mrrs = []
        with closing(BigGraph(python, graph, epochs, options)) as peer:
            for epoch in range(1, 1 + epochs):
                peer.turn()
                mrrs += [] if epoch % 3 else [peer.mrr(task)]
                if len(mrrs) > 3 and max(mrrs[-3:]) < max(mrrs):  # It has begun to overfit.
                    break
        print(f"{options}, every third epoch: {' '.join(f'{mrr:.4f}' for mrr in mrrs)}", flush=True)
        return max(mrrs)

    settings = [{"lr": rate} | bound for rate in PEER_RATES for bound in PEER_BOUNDS]
    best = max(settings, key=partial(best_mrr, 6))
    record = best_mrr(PEER_EPOCHS, best)
    # A short run favours high rates.
    for rate in sorted({"lr", "relation_lr"} & best.keys()):
        while (mrr := best_mrr(PEER_EPOCHS, slower := best | {rate: best[rate] / 3})) > record:
            best, record = slower, mrr
    print(f"The best is {best}.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (training, ranking, transparse, shared, quality, search)}
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in [parts[name] for name in sys.argv[2:] or list(parts)[:-1]]:
            chosen(sys.argv[1], Path(scratch))
