"""PyKEEN, one turn for each line that it reads. Runs in the peers' environment.

Usage: python keen.py FOLDER OPTIONS_AS_JSON
FOLDER holds graph.npz. A turn ranks `triples` test triples under DistMult, or trains TransR on as many of train.
It prints the seconds for the whole split, from the times for one batch and for those, so that set-up counts once.
"""

import itertools
import json
import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import DistMult, TransR
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory


def factory(graph: Any, triples: torch.Tensor) -> Any:
    return CoreTriplesFactory.create(triples, int(graph["entities"]), int(graph["relations"]))


def ranking(graph: Any, triples: int, dim: int, batch_size: int) -> Callable[[], object]:
    train, valid, test = (torch.from_numpy(graph[split]) for split in ("train", "valid", "test"))
    model = DistMult(triples_factory=factory(graph, train), embedding_dim=dim, random_seed=0)
    filters = [train, valid, test[triples:]]
    rank = RankBasedEvaluator(filtered=True).evaluate
    return partial(rank, model, test[:triples], batch_size, additional_filter_triples=filters, use_tqdm=False)


def transr(graph: Any, triples: int, dim: int, batch_size: int, negatives: int) -> Callable[[], object]:
    train = factory(graph, torch.from_numpy(graph["train"][:triples]))
    model = TransR(triples_factory=train, embedding_dim=dim, relation_dim=dim, scoring_fct_norm=1, random_seed=0)
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer="adam",
        negative_sampler="bernoulli",
        negative_sampler_kwargs={"num_negs_per_pos": negatives},
        automatic_memory_optimization=False,
    )
    loop.train(train, 1, batch_size, use_tqdm=False, pin_memory=False)
    epochs = itertools.count(2)
    return lambda: loop.train(train, next(epochs), batch_size, continue_training=True, use_tqdm=False, pin_memory=False)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main(folder: Path, options: dict[str, Any]) -> None:
    logging.disable(logging.WARNING)
    torch.set_num_threads(options.pop("threads"))
    graph, few, many = np.load(folder / "graph.npz"), options["batch_size"], options.pop("triples")
    task, split = (ranking, "test") if options.pop("task") == "ranking" else (transr, "train")
    turns = [task(graph, triples, **options) for triples in (few, many)]
    for _ in sys.stdin:
        short, long = map(seconds, turns)
        print(short + (long - short) * (len(graph[split]) - few) / (many - few), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
