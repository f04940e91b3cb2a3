"""Signs that a source was read without error, but not as its owner meant."""

from collections.abc import Iterator, Sequence

import polars as pl

from kg_dist.config.parsing import spell
from kg_dist.ingest.columns.extra import NO, YES, numbers

FEWEST_ROWS = 5


def row_doubts(rows: pl.DataFrame, positions: Sequence[int | None]) -> Iterator[str]:
    """rows: the first of a source whose columns, at those positions, were taken in their order."""
    if len(rows) < FEWEST_ROWS:
        return
    if counts_upwards(rows["head"]):
        yield "its heads count upwards like row numbers. If they are, choose the columns with input.columns."
    if len(positions) < 3:
        return
    heads, relations, tails = (rows[role].unique() for role in ("head", "relation", "tail"))
    are_many = len(relations) >= FEWEST_ROWS and 2 * len(relations) > pl.concat([heads, tails]).n_unique()
    # Numbered relations and numbered entities overlap by chance.
    are_entities = overlap(relations, heads) > max(0.5, overlap(tails, heads)) and not numbers(relations).count()
    # In an edge list, the third column is numbers that are no heads.
    are_measures = numbers(tails).count() >= max(1, len(tails) - 1)
    may_be_ends = overlap(relations, heads) > 0.1 or 20 * len(relations) > len(rows)
    is_edge_list = are_measures and may_be_ends and len(relations) >= FEWEST_ROWS and overlap(tails, heads) < 0.1
    as_edges = f"If they are two ends and a weight or a time, give input.relation=NAME input.weight={positions[2]}"
    if are_many or are_entities or len(relations) > max(FEWEST_ROWS, 2 * len(tails)):
        sign = (
            "its relations are also entities" if are_entities else "it has about as many relations as entities, or more"
        )
        order = likeliest_order(rows, [0, 1, 2])
        example = spell([positions[at] for at in ([0, 2, 1] if order == [0, 1, 2] else order)])
        advice = f"If its columns are not head, relation and tail in that order, give input.columns={example}."
        yield f"{sign}. {advice}{f' {as_edges} (or input.time).' * are_measures}"
    elif is_edge_list:
        yield f"its three columns were read as triples, but the last holds numbers. {as_edges} (or input.time)."


def are_a_period(rows: pl.DataFrame, names: Sequence[str], positions: Sequence[int | None]) -> bool:
    """Whether the first and the last of those columns are called like an edge's ends, but hold dates or years."""
    ends = [positions[0] or 0, positions[-1] or 0]
    if not {names[end].strip().lower() for end in ends} <= {"start", "end", "from", "to"}:
        return False
    values = pl.concat([rows.to_series(end) for end in ends]).drop_nulls()
    return len(values) > 0 and values.str.contains(r"^(1[5-9]|20)\d\d($|[-/]\d)|^\d\d?[./]\d\d?[./]\d\d").all()


def bracket_doubts(rows: pl.DataFrame) -> Iterator[str]:
    """rows: the first of a table."""
    ends = pl.concat_str(pl.col("head").str.head(1), pl.col("tail").str.tail(1))
    is_wrapped = ends.is_in(["()", "[]", "{}", "<>", "''"]) | pl.col("head").str.contains(r"^[(\[]('|\d+$)")
    if rows.head(200).select(is_wrapped.mean()).item() > 0.5:
        yield "its labels are wrapped in brackets or quotes, which were kept. To take them off, set input.unwrap=true."


def likeliest_order(rows: pl.DataFrame, positions: list[int]) -> list[int]:
    """Of three columns, the relation is the one that shares least with the others, and then has the fewest values."""
    values = {position: rows.to_series(position).tail(-1).unique() for position in positions}

    def likeness_to_entities(position: int) -> tuple[float, int]:
        others = pl.concat([column for other, column in values.items() if other != position])
        is_numbered = numbers(values[position]).count()
        return 0 if is_numbered else round(overlap(values[position], others), 1), len(values[position])

    relation = min(positions, key=likeness_to_entities)
    head, tail = (position for position in positions if position != relation)
    return [head, relation, tail]


def counts_upwards(column: pl.Series) -> bool:
    """The first value is passed over, since it may be the header of the numbers."""
    steps = column.tail(-1).cast(pl.Int64, strict=False).diff().tail(-1)
    return len(column) >= FEWEST_ROWS and (steps == 1).fill_null(False).all()


def first_row_stands_apart(rows: pl.DataFrame, roles: Sequence[str]) -> bool:
    """Whether no later row has its relation or one of its entities."""
    head, relation, tail = rows.row(0)[:3]
    related = pl.any_horizontal(pl.col("head", "tail").is_in([head, tail]))
    related |= (pl.col("relation") == relation) & ("relation" in roles)
    return len(rows) >= FEWEST_ROWS and not rows.tail(-1).select(related.any()).item()


def marks_truth(fourth_values: set[str]) -> bool:
    return bool(fourth_values) and fourth_values <= {"1", "+1", "-1", "1.0", "-1.0"}


def are_truth_values(values: set[str]) -> bool:
    """A third value may stand for a row that was not judged."""
    words = {value.lower() for value in values} - {""}
    return len(words) <= 3 and not words.isdisjoint(YES) and not words.isdisjoint(NO)


def overlap(values: pl.Series, others: pl.Series) -> float:
    return int(values.is_in(others.implode()).sum()) / max(1, len(values))
