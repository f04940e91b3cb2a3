"""Trains the papers' recipes, and prints tables that set their figures beside the papers'.

Usage: python benchmarks/papers.py train RUNS PATTERN [KEY=VALUE...]    such as 'router-*-wikidata*' seed=1
       python benchmarks/papers.py page RUNS

RUNS has a folder for each case, with a run for each seed. Training resumes, and skips what is finished.
"""

import fnmatch
import functools
import itertools
import operator
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import kg_dist
from kg_dist.cli.messages import show_messages
from kg_dist.config.parsing import parse_assignments
from kg_dist.store.run import RunFolder

MRR, NOVEL, HITS, ACCURACY = (
    ("filtered", "mrr"),
    ("novel", "mrr"),
    ("filtered", "hits@10"),
    ("classification", "accuracy"),
)
ROUTER_PAPER = {
    "fb15k-237": {"distmult": 0.275, "simple": 0.273, "quate": 0.322},
    "wikidata": {"distmult": 0.888, "simple": 0.898, "quate": 0.900},
    "icews14": {"distmult": 0.544, "simple": 0.588, "quate": 0.688},
    "icews05-15": {"distmult": 0.611, "simple": 0.639, "quate": 0.797},
}
TRANSPARSE_PAPER = {
    "wn11": (ACCURACY, 0.868),
    "fb13": (ACCURACY, 0.882),
    "fb15k-classification": (ACCURACY, 0.885),
    "wn18": (HITS, 0.939),
    "fb15k": (HITS, 0.799),
}
VARIANTS = list(itertools.product(("share", "separate"), ("structured", "unstructured"), ("unif", "bern")))
WN11_PAPER = dict(zip(VARIANTS, (0.862, 0.863, 0.863, 0.863, 0.862, 0.864, 0.868, 0.868), strict=True))
CATEGORIES_PAPER = {"1-1": (0.871, 0.875), "1-N": (0.958, 0.570), "N-1": (0.444, 0.945), "N-N": (0.812, 0.837)}
"""Hits@10 of the head and of the tail."""
PLAIN = {"model.encoder": "plain"}
ABLATIONS: dict[str, dict[str, Any]] = {
    "routing": {},
    # More rounds, or more neighbours of no weight, would give the same vectors.
    "averaging": {"router.sharpness": 0, "router.iterations": 1},
    "no-neighbours": {"router.neighbour_weight": 0, "router.iterations": 1, "router.neighbours": 1},
    "plain": PLAIN,
}
DEFAULT_GRAPHS = ("fb15k-237", "codex-s", "wn18rr", "hetionet-edges.sif.gz")
"""The last is the tutorial's file, which must lie in the working folder."""


class Case(NamedTuple):
    graph: str
    recipe: str | None
    options: dict[str, Any]


def cases() -> Iterator[tuple[str, Case]]:
    for graph, scorers in ROUTER_PAPER.items():
        for recipe in (f"router-{scorer}-{graph}" for scorer in scorers):
            yield from ((recipe, Case(graph, recipe, {})), (f"{recipe}.plain", Case(graph, recipe, PLAIN)))
    for task in TRANSPARSE_PAPER:
        graph, recipe = task.partition("-")[0], f"transparse-{task}"
        yield from (
            (recipe, Case(graph, recipe, {})),
            (f"{recipe}.transe", Case(graph, recipe, {"model.scorer": "transe"})),
        )
    yield "transparse-wn11.router", Case("wn11", "transparse-wn11", {"model.encoder": "router"})
    for variant in VARIANTS:
        options = dict(zip(("transparse.matrices", "transparse.pattern", "train.corruption"), variant, strict=True))
        yield ".".join(("transparse-wn11", *variant)), Case("wn11", "transparse-wn11", options)
    yield "paper-router", Case("icews14", "paper-router", {})
    yield "paper-transparse", Case("wn11", "paper-transparse", {})
    for name, changes in ABLATIONS.items():
        yield f"best-fb15k-237.{name}", Case("fb15k-237", "best-fb15k-237", changes)
    for graph in DEFAULT_GRAPHS:
        yield from ((f"default-{graph}", Case(graph, None, {})), (f"default-{graph}.plain", Case(graph, None, PLAIN)))


def train(runs: Path, pattern: str, options: dict[str, Any]) -> None:
    show_messages()
    for name, case in cases():
        if fnmatch.fnmatch(name, pattern):
            out = runs / name / f"seed-{options.get('seed', 0)}"
            kg_dist.run(
                case.graph, out=out, config=case.recipe, options={"rules.enabled": False} | case.options | options
            )


def figure(runs: Path, name: str, keys: Sequence[str], paper: float = 0) -> str:
    """The mean over a case's finished runs, and their number."""
    tests = [run.metrics()["test"] for run in map(RunFolder, (runs / name).glob("seed-*")) if run.is_finished()]
    if not tests:
        return "not run"
    mean = statistics.mean(float(functools.reduce(operator.getitem, keys, test)) for test in tests)
    return f"{mean:.3f} ({len(tests)}){', **short**' * (round(mean, 3) < paper)}"


def section(title: str, text: str, header: str, rows: Iterator[Sequence[Any]]) -> None:
    print(f"\n## {title}\n\n{text}\n\n| {header} |\n{'|---' * len(header.split('|'))}|")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else cell for cell in row)} |")


def page(runs: Path) -> None:
    ours = functools.partial(figure, runs)
    print(
        "# The papers\n\n`kg-dist run GRAPH --config RECIPE` repeats a row; a recipe's name ends in its graph. "
        "`benchmarks/papers.py` trains them all,\nand makes this page from their run folders. "
        "Figures are means on test "
        "data, with the number of seeds in brackets. **Short** marks\none below the paper's. The options were chosen "
        "on validation data. Every run had one thread of an AMD EPYC and\n`cluster.precision=bfloat16`."
    )
    section(
        "Knowledge Router",
        "Filtered MRR. The plain encoder has the same recipe and budget. Without their dates, the last three graphs "
        "have many test\ntriples in train, so the MRR of the novel ones stands beside it.",
        "Recipe | Paper | Ours | Plain | Ours, novel | Plain, novel",
        (
            [f"`{name}`", paper, ours(name, MRR, paper), ours(f"{name}.plain", MRR)]
            + [ours(each, NOVEL) if graph != "fb15k-237" else "" for each in (name, f"{name}.plain")]
            for graph, scorers in ROUTER_PAPER.items()
            for name, paper in ((f"router-{scorer}-{graph}", paper) for scorer, paper in scorers.items())
        ),
    )
    section(
        "TranSparse",
        "TransE has the same recipe and budget. FB15k's false triples are generated, here and in the paper, so they "
        f"differ.\nWith the router under it, WN11's accuracy is: {ours('transparse-wn11.router', ACCURACY)}.",
        "Recipe | Figure | Paper | Ours | TransE",
        (
            (
                f"`transparse-{task}`",
                keys[1],
                paper,
                ours(f"transparse-{task}", keys, paper),
                ours(f"transparse-{task}.transe", keys),
            )
            for task, (keys, paper) in TRANSPARSE_PAPER.items()
        ),
    )
    section(
        "TranSparse's variants on WN11",
        "Accuracy, under `transparse-wn11`.",
        "Matrices | Pattern | Corruption | Paper | Ours",
        (
            (*each, paper, ours(".".join(("transparse-wn11", *each)), ACCURACY, paper))
            for each, paper in WN11_PAPER.items()
        ),
    )
    section(
        "FB15k by relation category",
        "Filtered Hits@10, under `transparse-fb15k`.",
        "Category | Asked for | Paper | Ours",
        (
            (category, side, paper, ours("transparse-fb15k", ("by_category", category, side, "hits@10"), paper))
            for category, both in CATEGORIES_PAPER.items()
            for side, paper in zip(("head", "tail"), both, strict=True)
        ),
    )
    printed = (
        ("paper-router", "DistMult's MRR on ICEWS14", MRR, 0.544),
        ("paper-transparse", "Accuracy on WN11", ACCURACY, 0.868),
    )
    section(
        "The training as printed",
        "The recipes above keep the papers' models, but train them differently. These keep the training too.",
        "Recipe | Figure | Paper | Ours",
        ((f"`{name}`", title, paper, ours(name, keys, paper)) for name, title, keys, paper in printed),
    )
    section(
        "What routing adds",
        "Filtered MRR under `best-fb15k-237`. Without neighbours, a vector still has its parts of unit length.",
        "Encoder | MRR",
        ((name.replace("-", " "), ours(f"best-fb15k-237.{name}", MRR)) for name in ABLATIONS),
    )
    section(
        "Default options",
        "Filtered MRR of the embedding alone, with `rules.enabled=false`.",
        "Graph | Router | Plain",
        ((graph, ours(f"default-{graph}", MRR), ours(f"default-{graph}.plain", MRR)) for graph in DEFAULT_GRAPHS),
    )


if __name__ == "__main__":
    if sys.argv[1] == "page":
        page(Path(sys.argv[2]))
    else:
        train(Path(sys.argv[2]), sys.argv[3], parse_assignments(sys.argv[4:]))
