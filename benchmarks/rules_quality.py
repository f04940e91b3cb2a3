"""What rules gain, where `kg-dist run` alone does not show it.

Usage: python benchmarks/rules_quality.py tutorial FOLDER FILE   the tutorial's question on five splits of its FILE
       python benchmarks/rules_quality.py unseen RUN FOLDER      on FOLDER's graph of other entities
       python benchmarks/rules_quality.py reversed RUN RELATION  how many of its triples pass when they are reversed
       python benchmarks/rules_quality.py reasons FOLDER GRAPH   how many first answers have a reason: codex-s or films
"""

import statistics
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import kg_dist
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import SPLITS, join_triples

TUTORIAL = {
    "split.relations": "CtD", "split.valid": 0.15, "split.test": 0.15,
    "eval.relations": "CtD", "eval.side": "head", "eval.candidate_type": "Compound",
    "train.typed_negatives": 0.5, "train.question_weight": 4,
}  # fmt: skip


def triples_of(run: Path, *splits: str) -> pl.DataFrame:
    model = LoadedModel(run)
    return labels_of_triples(model.entities, model.relations, join_triples(list(model.graph.triple_parts(*splits))))


def same_class_mrr(run: Path) -> float:
    """Ranks a compound by its paths to the disease, through a pharmacologic class and a drug that treats it in train.

    Many compounds tie, and then the one that treats more diseases goes first.
    """
    train, everything = triples_of(run, "train"), triples_of(run, *SPLITS)
    compounds = {
        label for label in pl.concat([everything["head"], everything["tail"]]) if label.startswith("Compound::")
    }
    members = train.filter(relation="PCiC").select(group="head", compound="tail")
    alike, popularity = (
        members.join(members, on="group", suffix="_alike"),
        Counter(train.filter(relation="CtD")["head"]),
    )
    reciprocals = []
    for answer, _, disease in triples_of(run, "test").rows():
        treating, known = (set(each.filter(relation="CtD", tail=disease)["head"]) for each in (train, everything))
        paths = Counter(alike.filter(pl.col("compound").is_in(treating))["compound_alike"])
        own, others = (paths[answer], popularity[answer]), [(paths[c], popularity[c]) for c in compounds - known]
        reciprocals.append(1 / (1 + sum((other > own) + (other == own) / 2 for other in others)))
    return statistics.mean(reciprocals)


def tutorial(folder: Path, file: str) -> None:
    print("| Seed | Same class | Embedding | Rules | Whole model |\n" + "|---" * 5 + "|")
    rows = []
    for seed in range(5):
        run = kg_dist.run(file, out=folder / f"seed-{seed}", options=TUTORIAL | {"seed": seed, "prepare.seed": seed})
        test = run.metrics["test"]
        stages = [test["by_stage"]["embedding"], test["by_stage"]["rules"], test["filtered"]]
        rows.append([same_class_mrr(Path(run)), *(stage["mrr"] for stage in stages)])
        print(f"| {seed} | {' | '.join(f'{mrr:.3f}' for mrr in rows[-1])} |", flush=True)
    print(f"| Mean | {' | '.join(f'{statistics.mean(column):.3f}' for column in zip(*rows, strict=True))} |")


def unseen(run: Path, folder: str) -> None:
    """The folder's train file has the facts, and its other two the triples to predict."""
    facts, *asked = (next(Path(folder).glob(f"{split}.*")) for split in SPLITS)
    figures = kg_dist.evaluate(run, asked, graph=facts)
    print(f"MRR {figures['filtered']['mrr']:.3f}; by the strongest rule {figures['by_stage']['rules']['mrr']:.3f}.")


def reversed_triples(run: Path, relation: str) -> None:
    model = kg_dist.load(run)
    for split in ("train", "test"):
        true = triples_of(run, split).filter(relation=relation)
        fractions = [
            model.score(each)["above_threshold"].sum() / len(true)
            for each in (true, [row[::-1] for row in true.rows()])
        ]
        print(f"Of {len(true):,} in {split}, {fractions[0]:.1%} pass as they are, and {fractions[1]:.1%} reversed.")


def reasons(folder: Path, graph: str) -> None:
    """For the occupations of CoDEx-S's people, or for 900 users who each like 50 of 600 films, mostly of one genre."""
    relation, random = "P106", np.random.default_rng(0)
    if graph == "films":
        chances = [np.where(np.arange(600) % 12 == genre, 20, 1) / (20 * 50 + 550) for genre in range(12)]
        liked = (random.choice(600, 50, replace=False, p=chances[user % 12]) for user in range(900))
        rows = [(f"U{user}", relation := "likes", f"F{film}") for user, films in enumerate(liked) for film in films]
    run = kg_dist.run(rows if graph == "films" else graph, out=folder)
    heads = triples_of(Path(run), "train").filter(relation=relation)["head"].unique()
    found = kg_dist.load(run).predict_many([(head, relation, "?") for head in heads], k=1, why=True)["reason"]
    counted = found.str.contains("others with that link").sum()
    print(f"{found.count() / len(found):.1%} of {len(found):,} have a reason; {counted / len(found):.1%} by constants.")
    print(f"Test MRR {run.metrics['test']['filtered']['mrr']:.4f}. For example: {found[0]}")


if __name__ == "__main__":
    tasks = {"tutorial": tutorial, "unseen": unseen, "reversed": reversed_triples, "reasons": reasons}
    tasks[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
