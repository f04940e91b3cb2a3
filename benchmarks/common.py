"""What the benchmarks on generated graphs share."""

import statistics
from pathlib import Path

import numpy as np
import polars as pl

RELATIONS, ROWS_AT_ONCE = 500, 1_000_000


def generated(
    folder: Path, rows: int, rows_per_entity: int = 10, hub: bool = False, has_extra_columns: bool = False
) -> Path:
    """Every entity heads one row. Other ends follow a power law, under which a hundredth of them take a fifth.

    hub: instead, each row links one entity to another that no other row names.
    has_extra_columns: a weight, a date within ten years, and a truth value follow each triple.
    """
    kind = ("hub" if hub else "skewed") + "-attributes" * has_extra_columns
    file, entities = folder / f"{kind}-{rows}-{rows_per_entity}.tsv", rows // rows_per_entity
    if not file.exists():
        random = np.random.default_rng(0)
        with file.with_suffix(".partial").open("wb") as stream:
            for start in range(0, rows, ROWS_AT_ONCE):
                numbers = np.arange(start, min(start + ROWS_AT_ONCE, rows))
                head, relation, tail = (
                    random.random((3, len(numbers))) ** 3 * [[entities], [RELATIONS], [entities]]
                ).astype(int)
                head = np.where(numbers % rows_per_entity, head, numbers // rows_per_entity)
                ids = pl.DataFrame({"h": numbers + 1 if hub else head, "r": relation, "t": tail * (not hub)})
                labels = ids.select(
                    h=pl.format("/entity/Q{}", "h"), r=pl.format("/relation/P{}", "r"), t=pl.format("/entity/Q{}", "t")
                )
                if has_extra_columns:
                    weight, day, truth = np.random.default_rng(start).random((3, len(numbers)))
                    dates = np.datetime64("2010-01-01") + (3650 * day).astype(int)
                    labels = labels.with_columns(weight=(0.1 + weight).round(3), date=dates, truth=truth > 0.02)
                labels.write_csv(stream, include_header=False, separator="\t")
        file.with_suffix(".partial").rename(file)
    return file


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
