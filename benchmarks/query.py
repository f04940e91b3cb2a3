"""A loaded model's answers beside the bare product and top-k that they need, in alternating turns.

Usage: python benchmarks/query.py RUN
RUN is a finished run of a product scorer, such as `kg-dist run fb15k-237 rules.enabled=false`.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from common import spread

import kg_dist
from kg_dist.evaluation.samples import sample_split
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel

TURNS, SINGLE, K = 9, 200, 10


def milliseconds_each(work: Callable[[], object], count: int) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000 / count


def main(run: Path) -> None:
    model, loaded = kg_dist.load(run), LoadedModel(run)
    triples = sample_split(loaded.graph, "test", 4000, 0)
    queries = labels_of_triples(loaded.entities, loaded.relations, triples).drop("tail")
    vectors = loaded.vectors.gather(list(range(loaded.entities.count)))
    asking = vectors[triples[:, 0]]
    works: list[tuple[Callable[[], object], int]] = [
        (
            lambda: [model.predict(head=head, relation=relation, k=K) for head, relation in queries[:SINGLE].rows()],
            SINGLE,
        ),
        (lambda: [torch.mv(vectors, query).topk(K) for query in asking[:SINGLE]], SINGLE),
        (lambda: model.predict_many(queries, k=K), len(queries)),
        (lambda: [(part @ vectors.T).topk(K) for part in asking.split(256)], len(queries)),
    ]
    one, bare, batch, bare_batch = zip(
        *[[milliseconds_each(*work) for work in works] for _ in range(1 + TURNS)][1:], strict=True
    )
    print(f"One query: {statistics.median(one):.2f} ms; the bare product and top-k: {statistics.median(bare):.2f} ms.")
    print(
        f"Its share of three times that plus 1 ms: {spread([a / (3 * b + 1) for a, b in zip(one, bare, strict=True)])}."
    )
    ratios = [a / b for a, b in zip(batch, bare_batch, strict=True)]
    print(f"A batch: {1000 / statistics.median(batch):,.0f} queries/s, in {spread(ratios)} times the bare time.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
