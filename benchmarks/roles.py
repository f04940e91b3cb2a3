"""How well routing's components match the roles that are planted in the built-in graph.

Usage: python benchmarks/roles.py [KEY=VALUE...]

Every link comes from one role. For each person with links of several roles, each neighbour goes to its strongest
component. Chance is the same figure after shuffling the roles among each person's neighbours.
"""

import itertools
import statistics
import sys
import tempfile
from collections.abc import Callable

import numpy as np
import polars as pl
from common import spread
from numpy.typing import NDArray

import kg_dist
from kg_dist.config.parsing import parse_assignments
from kg_dist.inference.explain.explanations import routing_weights
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ingest.sources.builtin import ROLES, builtin_links

Person = NDArray[np.int64]
"""[2, neighbours]: their roles, and their strongest components."""
SEEDS, SHUFFLES = (0, 1, 2), 20


def routed_people(model: LoadedModel) -> list[Person]:
    names = [role.name for role in ROLES]
    roles = {link.relation: names.index(link.role) for link in builtin_links()}
    memberships, people = {role.membership for role in ROLES}, []
    for label in sorted({link.head for link in builtin_links() if link.relation in memberships}):
        weights = routing_weights(model, model.entities.id_of(label))
        strongest = weights.sort("weight").group_by("neighbour").last()
        pairs = (
            strongest.select(pl.col("relation").replace_strict(roles, return_dtype=pl.Int64), "component").to_numpy().T
        )
        people += [pairs] if len(set(pairs[0])) > 1 else []
    return people


def overall_match(people: list[Person]) -> float:
    """The share of neighbours in their role's component, under the best one-to-one choice for all people."""
    roles, components = np.concatenate(people, axis=1)
    choices = itertools.permutations(range(max(len(ROLES), components.max() + 1)), len(ROLES))
    return max(float((np.array(choice)[roles] == components).mean()) for choice in choices)


def personal_match(people: list[Person]) -> float:
    """The same, with a choice for each person: nothing makes a component mean one thing for everybody."""
    return statistics.fmean([overall_match([person]) for person in people], [person.shape[1] for person in people])


def beside_chance(match: Callable[[list[Person]], float], runs: list[list[Person]]) -> str:
    random = np.random.default_rng(0)
    shuffled = ([np.stack([random.permutation(roles), parts]) for roles, parts in people] for people in runs * SHUFFLES)
    return f"{spread(list(map(match, runs)))}, and {statistics.mean(map(match, shuffled)):.2f} by chance"


if __name__ == "__main__":
    runs, mrrs = [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            run = kg_dist.run(
                out=folder, options={"seed": seed, "rules.enabled": False} | parse_assignments(sys.argv[1:])
            )
            runs.append(routed_people(LoadedModel(run.folder)))
            mrrs.append(run.metrics["valid"]["filtered"]["mrr"])
    print(f"Validation MRR: {spread(mrrs)}.")
    print(f"One component per role, for everybody: {beside_chance(overall_match, runs)}.")
    print(f"One component per role, for each person: {beside_chance(personal_match, runs)}.")
