"""How usual a candidate's number is among a relation's answers, and how usual its difference from the anchor's.

Both are logarithms of how much more often the value's bin occurs in the relation's triples than by chance.
"""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.graph.queries import Ids, Queries

Floats = NDArray[np.float32]

MOST_ATTRIBUTES = 128
_KEPT, _BINS, _FEWEST, _MOST_EXAMPLES, _MOST_TRIED = 6, 10, 30, 2000, 8


def attributes_of(texts: pl.DataFrame) -> list[str]:
    """The most frequent."""
    counts = texts["numbers"].explode().drop_nulls().struct.field("attribute").value_counts()
    return counts.sort(-pl.col("count").cast(pl.Int64), "attribute")["attribute"].head(MOST_ATTRIBUTES).to_list()


def values_of(texts: pl.DataFrame, attributes: list[str]) -> NDArray[np.float64]:
    """[entities, attributes + 1], with NaN for none. The last column is 0, as what a value by itself differs from."""
    rows = texts.select("numbers").with_row_index().explode("numbers").drop_nulls().unnest("numbers")
    rows = rows.filter(pl.col("attribute").is_in(attributes))
    values = np.full((len(texts), len(attributes) + 1), np.nan)
    columns = rows["attribute"].replace_strict(attributes, range(len(attributes)), return_dtype=pl.Int64)
    values[rows["index"].to_numpy(), columns.cast(pl.Int64).to_numpy()] = rows["value"].to_numpy()
    values[:, -1] = 0
    return values


class NumberModel(NamedTuple):
    """Each relation id has some differences of a candidate's attribute and an anchor's. The first half are values."""

    pairs: Ids
    """[relation ids, 2 * kept, 2]: the anchor's column and the candidate's."""
    edges: NDArray[np.float64]
    """[relation ids, 2 * kept, bins - 1]"""
    ratios: Floats
    """[relation ids, 2 * kept, bins], and 0 where there is no such pair."""

    @classmethod
    def fitted(cls, values: NDArray[np.float64], examples: Queries, relation_id_count: int) -> Self:
        """examples: in random order."""
        shape = relation_id_count, 2 * _KEPT
        model = cls(np.full((*shape, 2), -1), np.zeros((*shape, _BINS - 1)), np.zeros((*shape, _BINS), np.float32))
        order = np.argsort(examples.relation_ids, kind="stable")
        starts = examples.relation_ids[order].searchsorted(np.arange(relation_id_count + 1))
        for relation_id in np.flatnonzero(np.diff(starts) >= _FEWEST):
            some = examples.take(order[slice(*starts[relation_id : relation_id + 2])][:_MOST_EXAMPLES])
            anchors, answers = values[some.anchors], values[some.answers]
            own, theirs = (
                np.argsort(np.isnan(each[:, :-1]).sum(axis=0), kind="stable")[:_MOST_TRIED]
                for each in (anchors, answers)
            )
            by_value = [((-1, at), _histogram(answers[:, at], values[: 10 * _MOST_EXAMPLES, at])) for at in theirs]
            by_difference = [
                (
                    (mine, at),
                    _histogram(
                        answers[:, at] - anchors[:, mine], np.roll(answers[:, at], len(answers) // 2) - anchors[:, mine]
                    ),
                )
                for mine in own
                for at in theirs
            ]
            for first, tried in ((0, by_value), (_KEPT, by_difference)):
                found = sorted(((pair, each) for pair, each in tried if each), key=lambda each: -each[1][0])
                for place, (pair, (_, edges, ratios)) in enumerate(found[:_KEPT], first):
                    model.pairs[relation_id, place], model.edges[relation_id, place] = pair, edges
                    model.ratios[relation_id, place] = ratios
        return model

    def log_ratios(self, values: NDArray[np.float64], queries: Queries, candidates: Ids) -> Floats:
        """candidates: [queries, n]. Returns [queries, n, 2, kept], with NaN where a value is missing."""
        these = queries.relation_ids[:, None]
        pairs, edges, ratios = self.pairs[these], self.edges[these], self.ratios[these]
        differences = (
            values[candidates[..., None], pairs[..., 1]] - values[queries.anchors[:, None, None], pairs[..., 0]]
        )
        bins = np.zeros(differences.shape, np.intp)
        for at in range(_BINS - 1):
            bins += differences > edges[..., at]
        found = np.take_along_axis(ratios, bins[..., None], axis=-1)[..., 0]
        return np.where(np.isnan(differences) | (pairs[..., 1] < 0), np.nan, found).reshape(*candidates.shape, 2, _KEPT)


def _histogram(
    real: NDArray[np.float64], by_chance: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64], Floats] | None:
    """What it is worth, its bins' edges, and their log-ratios. None for too few values."""
    real, by_chance = real[~np.isnan(real)], by_chance[~np.isnan(by_chance)]
    if min(len(real), len(by_chance)) < _FEWEST:
        return None
    both = np.concatenate([real, by_chance[: len(real)]])
    edges = np.quantile(both, [0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98])
    own, other = (
        (np.bincount(edges.searchsorted(each), minlength=_BINS) + 1) / (len(each) + _BINS) for each in (real, by_chance)
    )
    ratios = np.log(own / other)
    return len(real) * float(own @ ratios), edges, ratios.astype(np.float32)
