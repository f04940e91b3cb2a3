"""Signs that a source was read without error, but not as its owner meant."""

from collections.abc import Iterator

import polars as pl

_FEWEST_ROWS = 5
_YES_OR_NO = {"0", "1", "-1", "+1", "0.0", "1.0", "-1.0", "true", "false", "yes", "no"}


def row_doubts(rows: pl.DataFrame) -> Iterator[str]:
    """rows: the first of a source whose columns were taken in their order."""
    if len(rows) < _FEWEST_ROWS:
        return
    # The first may be the header of the numbers.
    if (rows["head"].tail(-1).cast(pl.Int64, strict=False).diff().tail(-1) == 1).fill_null(False).all():
        yield "its heads count upwards like row numbers. If they are, choose the columns with input.columns."
    relations, entities = rows["relation"].n_unique(), pl.concat([rows["head"], rows["tail"]]).n_unique()
    if relations >= _FEWEST_ROWS and 2 * relations > entities:
        yield (
            "it has about as many relations as entities, or more. If its columns are not head, relation and tail in "
            "that order, give their positions, such as input.columns=[0,2,1]."
        )


def first_row_stands_apart(rows: pl.DataFrame) -> bool:
    """Whether no later row has its relation or one of its entities."""
    head, relation, tail = rows.row(0)[:3]
    related = pl.any_horizontal(pl.col("relation") == relation, pl.col("head", "tail").is_in([head, tail]))
    return len(rows) >= _FEWEST_ROWS and not rows.tail(-1).select(related.any()).item()


def marks_truth(fourth_values: set[str]) -> bool:
    return bool(fourth_values) and fourth_values <= {"1", "+1", "-1", "1.0", "-1.0"}


def nearly_marks_truth(fourth_values: set[str]) -> bool:
    return 2 <= len(fourth_values) <= 3 and len({value.lower() for value in fourth_values} & _YES_OR_NO) >= 2
