"""What the benchmarks on generated graphs share."""

import statistics
from pathlib import Path

import numpy as np
import polars as pl

RELATIONS, ROWS_AT_ONCE = 500, 1_000_000


def generated(folder: Path, rows: int, rows_per_entity: int = 10, hub: bool = False) -> Path:
    """Every entity heads one row. Other ends follow a power law, under which a hundredth of them take a fifth.

    hub: instead, each row links one entity to another that no other row names.
    """
    file, entities = folder / f"{'hub' if hub else 'skewed'}-{rows}-{rows_per_entity}.tsv", rows // rows_per_entity
    if not file.exists():
        random = np.random.default_rng(0)
        with file.with_suffix(".partial").open("wb") as stream:
            for start in range(0, rows, ROWS_AT_ONCE):
                numbers = np.arange(start, start + ROWS_AT_ONCE)
                head, relation, tail = (
                    random.random((3, len(numbers))) ** 3 * [[entities], [RELATIONS], [entities]]
                ).astype(int)
                head = np.where(numbers % rows_per_entity, head, numbers // rows_per_entity)
                ids = pl.DataFrame({"h": numbers + 1 if hub else head, "r": relation, "t": tail * (not hub)})
                labels = ids.select(
                    h=pl.format("/entity/Q{}", "h"), r=pl.format("/relation/P{}", "r"), t=pl.format("/entity/Q{}", "t")
                )
                labels.write_csv(stream, include_header=False, separator="\t")
        file.with_suffix(".partial").rename(file)
    return file


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
