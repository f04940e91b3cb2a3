"""What the training triples say about each relation, the entities' degrees, and weights and times."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.text import spelt_time
from kg_dist.ops.sparsity import sparse_degrees
from kg_dist.preparation.kinds import TRAIN
from kg_dist.preparation.partitions import Stored, StoredEvents
from kg_dist.store.graph import SPLITS

_MANY = 1.5


def relation_table(labels: pl.Series, counts: NDArray[np.int64], theta_min: float) -> pl.DataFrame:
    """counts: [relations, 3] of distinct pairs, heads and tails. The category is null if train lacks the relation."""
    relations = pl.DataFrame(counts, schema=["pairs", "heads", "tails"], orient="row")
    category = pl.when(pl.col("pairs") > 0).then(pl.concat_str(_side("tails"), _side("heads"), separator="-"))
    thetas = pl.DataFrame(sparse_degrees(counts, theta_min), schema=["theta", "theta_head", "theta_tail"], orient="row")
    return relations.with_columns(label=labels, category=category).hstack(thetas).with_row_index("id")


def _side(other_side: str) -> pl.Expr:
    return pl.when(pl.col("pairs") >= _MANY * pl.col(other_side)).then(pl.lit("N")).otherwise(pl.lit("1"))


def degree_statistics(histogram: Counter[int]) -> dict[str, Any]:
    """histogram: the entities of each degree. The median of an even number is the lower of the middle two."""
    degrees, counts = np.array(sorted(histogram.items())).T
    return {
        "median": int(degrees[np.searchsorted(counts.cumsum(), counts.sum() / 2)]),
        "mean": float(degrees @ counts / counts.sum()),
        "largest": int(degrees[-1]),
        "none": histogram[0],
        "one": histogram[1],
    }


def weight_and_time_statistics(stored: Sequence[Stored], times: str | None) -> dict[str, Any]:
    """For the manifest: train's mean weight, and each split's first and last time. times: `numbers` or `dates`."""
    mean = math.fsum(bucket.weights[TRAIN] for bucket in stored) / sum(bucket.sizes[TRAIN] for bucket in stored)
    periods = {}
    for kind, split in enumerate(SPLITS):
        if ends := [end for bucket in stored for end in bucket.periods[kind] if not math.isnan(end)]:
            periods[split] = [spelt_time(end, times) for end in (min(ends), max(ends))]
    return {"mean_weight": float(np.float32(mean)) or None, "periods": periods}


def event_statistics(stored: Sequence[StoredEvents], periods: tuple[float, float] | None) -> dict[str, Any]:
    """For the manifest of a split by time: each split's events, and when the held-out ones start, or None for never."""
    if periods is None:
        return {}
    counts = np.sum([bucket.sizes for bucket in stored], axis=0).tolist()
    starts = [None if math.isinf(start) else start for start in periods]
    return {"events": {"counts": dict(zip(SPLITS, counts, strict=True)), "starts": starts}}
