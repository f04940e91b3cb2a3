"""Signs that a file was read without error, but not as its owner meant."""

from collections.abc import Iterator

import polars as pl

from kg_dist.config import InputOptions
from kg_dist.ingest.tab_separated import TabSeparatedReader

_FEWEST_ROWS = 5
_YES_OR_NO = ("0", "1", "-1", "+1", "0.0", "1.0", "-1.0", "true", "false", "yes", "no")


def suspicions(rows: pl.DataFrame, reader: TabSeparatedReader, options: InputOptions, marked: bool) -> Iterator[str]:
    """rows: all that `reader` gave; marked: whether their fourth column was taken for true and false."""
    if reader.layout is None or rows.is_empty():
        return
    if not marked and rows["fourth"].str.to_lowercase().is_in(_YES_OR_NO).any() and rows["fourth"].n_unique() in (2, 3):
        yield "every row was read as true. A fourth column marks false rows only if it holds nothing but 1 and -1."
    if reader.layout.has_header and reader.widest_row > reader.header_width:
        yield "some rows have more fields than the header. If a label holds a tab, their columns are shifted."
    if options.columns is None and not reader.layout.has_header and reader.widest_row > 3 + marked:
        ignored = ", ".join(map(str, range(3 + marked, reader.widest_row)))
        yield f"ignored column {ignored} (counting from 0). Choose other columns with input.columns."
    if len(rows) < _FEWEST_ROWS:
        return
    if options.header is None and not reader.layout.has_header and _first_row_stands_apart(rows):
        yield f"its first row {rows.row(0)[:3]} was read as a triple. If it is a header, set input.header=true."
    if options.columns is None:
        if (rows["head"].cast(pl.Int64, strict=False).diff().tail(-1) == 1).fill_null(False).all():
            yield "its heads count upwards like row numbers. If they are, choose the columns with input.columns."
        relations, entities = rows["relation"].n_unique(), pl.concat([rows["head"], rows["tail"]]).n_unique()
        if relations >= _FEWEST_ROWS and 2 * relations > entities:
            yield (
                f"it has {relations:,} relations for {entities:,} entities. If its columns are not head, relation "
                "and tail in that order, give their positions, such as input.columns=[0,2,1]."
            )


def _first_row_stands_apart(rows: pl.DataFrame) -> bool:
    head, relation, tail = rows.row(0)[:3]
    related = pl.any_horizontal(pl.col("relation") == relation, pl.col("head", "tail").is_in([head, tail]))
    return not rows.tail(-1).select(related.any()).item()
