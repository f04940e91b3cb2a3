"""`query` beside scoring every entity for each fact and multiplying, on questions of two facts.

Usage: python benchmarks/questions.py RUN [QUESTIONS]   RUN has a test split of its own, as a run on codex-s does
One fact is a test triple, and the other is known. Either both are about the answer, or they form a chain to it.
Ranks leave out the other true answers, and one past 10 counts as a miss.
In a chain, every entity is scored from each of the 32 likeliest ones in between, among which are all the known ones.
"""

import random
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import kg_dist
from kg_dist.inference.answers.probabilities import judge
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import join_triples

SHOWN, MOST_TRUE, MOST_BETWEEN = 10, 30, 32
Step = tuple[int, int, bool]
"""An entity, a relation, and whether that entity is the head."""


def answers_by_step(triples: np.ndarray) -> dict[Step, set[int]]:
    found = defaultdict(set)
    for head, relation, tail in triples.tolist():
        found[head, relation, True].add(tail)
        found[tail, relation, False].add(head)
    return found


def main(run: Path, count: int) -> None:
    model, loaded, draw = kg_dist.load(run), LoadedModel(run), random.Random(0)
    test, rest = (join_triples(list(loaded.graph.triple_parts(*each))) for each in (["test"], ["train", "valid"]))
    given, true = answers_by_step(rest), answers_by_step(np.concatenate([rest, test]))
    reaching = defaultdict(list)
    for step, answers in given.items():
        for answer in answers:
            reaching[answer].append(step)
    labels = loaded.entities.of(everyone := np.arange(loaded.entities.count))

    def pattern(start: str, step: Step, end: str) -> tuple[str, str, str]:
        relation = loaded.relations.of([step[1]])[0]
        return (start, relation, end) if step[2] else (end, relation, start)

    def of_everyone(starts: Any, relation: int, are_heads: bool) -> np.ndarray:
        """[starts, entities]"""
        triples = np.stack(np.broadcast_arrays(np.reshape(starts, (-1, 1)), relation, everyone), -1).reshape(-1, 3)
        found = judge(loaded, loaded.predictor(), triples if are_heads else triples[:, ::-1]).probabilities
        return np.nan_to_num(found).reshape(-1, len(everyone))

    for is_chain in (False, True):
        ours: list[float] = []
        theirs, seconds = [], []
        while len(ours) < count:
            head, relation, tail = draw.choice(test).tolist()
            step, answer = draw.choice([((head, relation, True), tail), ((tail, relation, False), head)])
            other = draw.choice(reaching[step[0] if is_chain else answer])
            if is_chain:
                onward = [(between, *step[1:]) for between in given[other]]
                known = set().union(*(given[each] for each in onward))
                others = set().union(*(true[between, *step[1:]] for between in true[other])) - {answer}
                patterns = [pattern("?y", step, "?x"), pattern(labels[other[0]], other, "?y")]
            else:
                known, others = given[step] & given[other], (true[step] & true[other]) - {answer}
                patterns = [pattern(labels[each[0]], each, "?x") for each in (step, other)]
            if answer in known or len(others - known) > MOST_TRUE or (is_chain and len(onward) > MOST_BETWEEN):
                continue
            started = time.perf_counter()
            found = model.query(patterns, SHOWN + len(others - known), answer="?x", include_known=False)
            seconds.append(time.perf_counter() - started)
            listed = [each for each in loaded.entities.ids_of(found["x"]) if each not in others][:SHOWN]
            ours.append(1 / (1 + listed.index(answer)) if answer in listed else 0)
            if is_chain:
                between = np.argsort(-(first := of_everyone(*other)[0]))[:MOST_BETWEEN]
                products = (first[between, None] * of_everyone(between, *step[1:])).max(axis=0)
            else:
                products = (of_everyone(*step) * of_everyone(*other))[0]
            products[list(others)] = -1
            theirs.append(1 / rank if (rank := (products >= products[answer]).sum()) <= SHOWN else 0)
        kind = "Chains" if is_chain else "Both about the answer"
        print(f"{kind}: MRR {np.mean(ours):.3f}, and {np.mean(theirs):.3f} by scoring everyone.")
        print(f"Median {np.median(seconds):.3f} s, 95% within {np.quantile(seconds, 0.95):.3f} s.", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100)
