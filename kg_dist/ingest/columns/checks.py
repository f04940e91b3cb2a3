"""Refuses to take a table's first columns for its triples where that is nearly always wrong."""

from collections.abc import Callable, Sequence

import polars as pl

from kg_dist.config.parsing import spell
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns.names import EDGES, TRIPLES, Roles, has_header_words, quoted
from kg_dist.ingest.columns.extra import numbers
from kg_dist.ingest.columns.signs import FEWEST_ROWS, are_a_period, counts_upwards, likeliest_order, overlap

# A few rows raise a suspicion, and many confirm it: in a large graph, the first few may all have different heads.
_SAMPLES = 200, 50_000
_FEWEST_IDS = 8


def refuse_unlikely_guess(
    source: str,
    roles: Roles,
    names: Sequence[str],
    free: list[int],
    is_named: bool,
    may_be_header: bool,
    sampler: Callable[[int], pl.DataFrame],
) -> None:
    """names: the header if `is_named`. free: the columns without a part. may_be_header: of the sample's first row."""
    for size in _SAMPLES:
        rows, header = sampler(size), names if is_named else None
        if may_be_header and len(rows) and _starts_with_header(rows):
            rows, header = rows.tail(-1), [name or "" for name in rows.row(0)]
        if not (fault := _fault(roles, rows, header, free, may_be_header)):
            return
    raise UserError(f"{source} {fault}")


def _fault(
    roles: Roles, rows: pl.DataFrame, header: Sequence[str] | None, free: list[int], may_be_header: bool
) -> str | None:
    wanted, filled = len(roles.names), [position for position in free if rows.to_series(position).count()]
    listing = f"has the columns {quoted(header, 20)}" if header else f"has {len(free)} column{'s' * (len(free) != 1)}"
    if len(filled) >= 3 and _are_row_ids(rows, filled, wanted, header):
        are_ends = roles == EDGES or len(filled) == 3
        order = filled[1:3] if are_ends else likeliest_order(rows, filled[1:4])
        has_header = may_be_header and (header or not rows.item(0, filled[0]) or _starts_apart(rows, filled[0]))
        more = " input.header=true" * bool(has_header) + " input.relation=NAME" * (are_ends and roles == TRIPLES)
        return (
            f"{listing}, and the first looks like row ids. Choose the columns, probably with "
            f"input.columns={spell(order)}{more}. If those are the heads, give input.columns={spell(free[:wanted])}."
        )
    if roles == TRIPLES and len(free) == 2:
        return f"{listing}, which are two ends without a relation. Name one for all rows with input.relation=NAME."
    if len(free) < wanted:
        hint = " If it has more, set input.delimiter." if may_be_header else ""
        return f"{listing} to take a triple from, which is too few. Give a head, a relation and a tail.{hint}"
    if roles == TRIPLES and header and (ends := EDGES.recognise(header)) and not are_a_period(rows, header, ends):
        is_in_order = len(free) == 3 and ends == (free[0], free[2]) and not _is_numeric(rows.to_series(free[1]))
        if not is_in_order:
            head, tail = (header[end or 0] for end in ends)
            return (
                f"{listing}: two ends, but no relation. Name one for all rows with input.relation=NAME, "
                f"or its column with input.columns=[{head},COLUMN,{tail}]."
            )
    if header and len(filled) > wanted:
        if_data = " If that row is data, set input.header=false." * may_be_header
        return (
            f"{listing}, and their names do not say which hold the triple. Choose them with "
            f"input.columns=[{','.join(roles.names).upper()}].{if_data}"
        )
    return None


def _starts_with_header(rows: pl.DataFrame) -> bool:
    """Its first row is words that no later row has, above columns of numbers or of few values."""
    first, below = [name or "" for name in rows.row(0)], rows.tail(-1).get_columns()
    if any(name[:1].isdigit() or (name and name in column) for name in first for column in below):
        return False
    if has_header_words(first) or EDGES.recognise(first):
        return True
    return len(rows) >= FEWEST_ROWS and any(
        name and (_is_numeric(column) or 2 * column.n_unique() <= len(column))
        for name, column in zip(first, below, strict=True)
    )


def _are_row_ids(rows: pl.DataFrame, columns: list[int], wanted: int, header: Sequence[str] | None) -> bool:
    """wanted: the columns that the rows need besides."""
    ids, *others = (rows.to_series(position) for position in columns)
    # pandas writes nothing above its index.
    if len(rows) > 1 and not (header[columns[0]] if header else ids[0]) and _is_numeric(ids):
        return ids.null_count() <= 1 and (bool(header) or all(column[0] for column in others))
    if len(others) < wanted:
        return False
    *labels, last = others[:wanted]
    if counts_upwards(ids):
        return not (last.str.contains(r"^-?1$|^[-+]?\d*[.-]\d").all() and last.count())
    # Each head may well have one row. It is the last column that shows whether the triple starts one later.
    is_apart = len(ids) >= _FEWEST_IDS and ids.is_unique().all() and not overlap(ids, pl.concat(others))
    is_an_end = overlap(last.unique(), pl.concat(labels)) > 0.1 or labels[-1].n_unique() < labels[0].n_unique()
    return is_apart and is_an_end and not last.str.contains(r"^[-+.]?\d").all()


def _starts_apart(rows: pl.DataFrame, position: int) -> bool:
    """Whether a column of row numbers has something else on top."""
    ids = rows.to_series(position)
    return counts_upwards(ids) and numbers(ids.head(2)).diff()[1] != 1


def _is_numeric(column: pl.Series) -> bool:
    return 0 < column.count() == numbers(column).count()
