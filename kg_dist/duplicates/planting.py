"""Known duplicates to learn from: some entities are split in two. The second halves follow all other entities."""

from typing import NamedTuple

import numpy as np
import polars as pl

from kg_dist.duplicates.pairs import Entities
from kg_dist.graph.queries import Ids

_MOST_PLANTED, _PLANTED_FRACTION, _MOST_SHARED, _MOST_PLANTINGS = 2000, 0.15, 0.8, 6


class Halves(NamedTuple):
    entities: Ids
    texts: pl.DataFrame
    """Of their second halves."""
    moved: pl.DataFrame
    """The edges that those get."""
    shared: pl.DataFrame
    """Of those, the ones that the first halves keep too."""
    are_real: bool = False


def random_plantings(entities: Entities, random: np.random.Generator) -> list[Halves]:
    """A small graph is planted several times over."""
    first = _random_halves(entities, random)
    more = min(_MOST_PLANTINGS, _MOST_PLANTED // max(1, len(first.entities))) - 1
    return [first, *(_random_halves(entities, random) for _ in range(more))]


def _random_halves(entities: Entities, random: np.random.Generator) -> Halves:
    """A half has some of the links, a name that is spelt otherwise, and some of the description's words or none."""
    degrees = np.bincount(entities.edges["entity"].to_numpy(), minlength=len(entities.texts))
    eligible = random.permutation(np.flatnonzero(degrees > 1))
    chosen = eligible[: min(_MOST_PLANTED, int(np.ceil(_PLANTED_FRACTION * len(eligible))))]
    edges, own = entities.edges.filter(pl.col("entity").is_in(chosen)), entities.texts[chosen]
    moving, sharing = random.random((2, len(degrees)))[:, edges["entity"].to_numpy()]
    moved = edges.filter(is_moved := random.random(len(edges)) < 0.2 + 0.6 * moving)
    # Half of the pairs share no link at all.
    shared = moved.filter(random.random(len(moved)) < _MOST_SHARED * (2 * sharing[is_moved] - 1))
    names = [name and _respelt(name, random) for name in own["name"]]
    names = [_respelt(name, random) if name and random.random() < 0.3 else name for name in names]
    texts = [
        text and " ".join(word for word in text.split() if random.random() < kept)
        for text, kept in zip(own["description"], random.uniform(-0.5, 0.7, len(own)), strict=True)
    ]
    return Halves(
        chosen,
        own.with_columns(name=pl.Series(names, dtype=pl.String), description=pl.Series(texts, dtype=pl.String)),
        moved,
        shared,
    )


def planted(entities: Entities, halves: Halves, inverses: Ids) -> Entities:
    """inverses: by relation id."""

    def with_reverse(edges: pl.DataFrame) -> pl.DataFrame:
        reverse = edges.select(entity="end", relation=pl.Series(inverses).gather(edges["relation"]), end="entity")
        return pl.concat([edges, reverse])

    columns, new_ids = entities.edges.columns, len(entities.texts) + np.arange(len(halves.entities))
    lost = with_reverse(halves.moved.join(halves.shared, columns, "anti"))
    gained = with_reverse(
        halves.moved.with_columns(pl.col("entity").replace_strict(halves.entities, new_ids, return_dtype=pl.Int64))
    )
    edges = pl.concat([entities.edges.join(lost, columns, "anti", maintain_order="left"), gained])
    return Entities(pl.concat([entities.texts, halves.texts]), edges)


def _respelt(name: str, random: np.random.Generator) -> str:
    parts, at = name.split() or [name], int(random.integers(len(name)))
    word = int(random.integers(len(parts)))
    spellings = [
        name,
        name[:at] + name[at + 1 :],
        name[:at] + name[at + 1 : at + 2] + name[at] + name[at + 2 :],
        name[: max(3, at)],
        name[:at] + name[at - 1] + name[at + 1 :],
        f"{name} {random.choice(['group', 'the', 'jr'])}",
        name[:at] + random.choice(list(name)) + name[at:],
    ]
    if len(parts) > 1:
        spellings += [
            " ".join([parts[0][0], *parts[1:]]),
            " ".join(parts[:word] + parts[word + 1 :]),
            " ".join([parts[-1], *parts[:-1]]),
            "".join(part[0] for part in parts) if len(parts) > 2 else parts[-1],
        ]
    return spellings[random.integers(len(spellings))]
