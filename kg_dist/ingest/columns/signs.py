"""What a column's values say about its part. Each function takes a table's first rows, as text."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from kg_dist.ingest.columns.extra import NO, YES, numbers
from kg_dist.ingest.columns.names import EDGES, has_header_words

FEWEST_ROWS, FEWEST_IDS, _MANY_ROWS = 5, 8, 20_000
_DATE = r"^\d{4}[-/][\d#]\d?([-/ T]|$)|^\d\d?[./-]\d\d?[./-]\d\d(\d\d)?( |$)"
_NUMBER = r"^[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?%?$"
_FRACTION_OR_TIMESTAMP = r"^[-+]?\d*[.,]\d|^1\d{9}(\d{3})?$|^-\d"


OTHER_DATE = (
    r"^(\d\d?[-./]\d\d?[-./]\d{4}|\d{4}/\d\d?/\d\d?|(\d\d?[-. ]+\pL{3,9}[-. ]+|\pL{3,9}\.? \d\d?, )\d{4})( [\d:]+)?$"
)
"""One that is not written as ISO 8601 has it."""
NUMBER_OR_DATE = rf"^[-+]?\.?\d[-\d.,eE+: TZ]*$|{OTHER_DATE}"


def fraction(column: pl.Series, pattern: str) -> float:
    """Of its filled cells, those that match."""
    return int(column.str.contains(pattern).sum()) / max(1, column.count())


def is_numeric(column: pl.Series) -> bool:
    return fraction(column, _NUMBER) == 1


def are_dates(column: pl.Series) -> bool:
    return fraction(column, _DATE) > 0.9


def are_measures(column: pl.Series) -> bool:
    """Dates, or numbers that are no ids."""
    return are_dates(column) or (is_numeric(column) and fraction(column, _FRACTION_OR_TIMESTAMP) > 0.3)


def is_prose(column: pl.Series) -> bool:
    """Sentences or JSON, few of which recur."""
    return fraction(column, r"(\S+\s+){4}|^\{") > 0.5 and column.n_unique() > max(FEWEST_ROWS, 0.7 * column.count())


def are_truth_values(values: set[str]) -> bool:
    """A third value may stand for a row that was not judged."""
    words = {value.lower() for value in values} - {""}
    return len(words) <= 3 and not words.isdisjoint(YES) and not words.isdisjoint(NO)


def are_a_period(rows: pl.DataFrame, names: Sequence[str], ends: Sequence[int]) -> bool:
    """Whether columns that are called like an edge's ends hold dates, years or a range."""
    if len(names) < 4 or not {names[end].strip().lower() for end in ends} <= {"start", "end", "from", "to"}:
        return False
    first, last = map(rows.to_series, ends)
    is_range = len(rows) >= FEWEST_IDS and (numbers(first) < numbers(last)).fill_null(False).all()
    are_times = fraction(pl.concat([first, last]), rf"^(1[5-9]|20)\d\d$|{_DATE}") > 0.6
    return are_times or (is_range and not overlap(first, last))


def starts_with_header(rows: pl.DataFrame) -> bool:
    """Whether its first row cannot be data. It has words above numbers, words of headers, or numbers above words."""
    first, below = [name or "" for name in rows.row(0)], rows.tail(-1).get_columns()
    if not first[0] and all(first[1:]) and len(first) > 2 and below[0].count():
        return True  # A library has left the corner above its row names empty.
    if first == list(map(str, range(len(first)))):
        return any(column.count() and not numbers(column).count() for column in below)
    if any(name[:1].isdigit() for name in first):
        return False
    are_new = not any(name and name in column for name in first for column in below)
    return (are_new and (has_header_words(first) or bool(EDGES.recognise(first)))) or any(
        name and column.count() >= FEWEST_ROWS - 1 and (is_numeric(column) or are_dates(column))
        for name, column in zip(first, below, strict=True)
        if first[1:2] and (are_new or first[1] not in below[1])
    )


def stand_apart(rows: pl.DataFrame) -> pl.Series:
    """For each row, whether no other has any of its values."""
    is_single = pl.concat(rows.get_columns()).is_unique().to_numpy()
    return pl.Series(values=np.atleast_1d(is_single.reshape(rows.width, -1).all(axis=0)))


def are_row_ids(ids: pl.Series, others: list[pl.Series], wanted: int) -> bool:
    """others: the next columns. wanted: how many columns a row needs."""
    if len(ids) < 2 or len(others) < 2 or not ids.is_unique().all():
        return False
    if len(others) < wanted:
        is_counted = counts_upwards(ids) or (len(ids) >= FEWEST_IDS and not overlap(ids, pl.concat(others)))
        return is_counted and likeness(*others[:2]) > 0.3 and 3 * others[0].n_unique() > others[1].n_unique()
    *labels, last = others[:wanted]
    if all(pl.select(pl.lit(ids).str.contains(pl.lit(each), literal=True).all()).item() for each in (*labels, last)):
        return True
    if counts_upwards(ids):
        return not are_measures(last) and fraction(last, "^-?1$") < 1
    # Each head may well have one row. It is the last column that shows whether the triple starts one later.
    is_apart = len(ids) >= FEWEST_IDS and not overlap(ids, pl.concat(others))
    is_an_end = overlap(last, pl.concat(labels)) > 0.1 or labels[-1].n_unique() < labels[0].n_unique()
    return is_apart and is_an_end and not are_measures(last) and (is_numeric(labels[0]) or not is_numeric(last))


def counts_upwards(column: pl.Series) -> bool:
    steps = column.cast(pl.Int64, strict=False).diff().tail(-1)
    return len(column) >= FEWEST_ROWS and (steps == 1).fill_null(False).all()


def is_first_a_relation(first: pl.Series, second: pl.Series, third: pl.Series) -> bool:
    """A dump that is sorted by head starts with few heads too, but its relations are not its tails."""
    heads, relations, tails = (column.n_unique() for column in (first, second, third))
    if is_numeric(first) == is_numeric(second) and likeness(second, third) > max(0.3, 2 * likeness(first, third)):
        return 2 * heads < min(relations, tails) or not overlap(first, third)
    return relations >= 50 and relations > 10 * heads and not overlap(first, third) and 5 * relations > tails


def is_second_an_end(first: pl.Series, second: pl.Series, third: pl.Series) -> bool:
    """Whether the column in the relation's place holds entities."""
    heads, relations, tails = (column.n_unique() for column in (first, second, third))
    if not is_numeric(second):
        has_ids = fraction(second, r"\d") > 0.9
        is_large = 2 * relations > heads and relations >= (FEWEST_IDS if has_ids else 50)
        between = likeness(first, third)
        are_entities = overlap(second, first) > 0.5 and between < 0.1 and relations > 2
        is_lopsided = relations > max(FEWEST_ROWS, 2 * tails)
        are_entities |= is_numeric(third) and max(overlap(second, first), overlap(first, second)) > 0.1
        return are_entities or (between < 0.1 and (is_lopsided or (is_large and is_numeric(third))))
    # Numbered relations and numbered entities overlap by chance, above all at the start of a sorted dump.
    is_likelier = len(first) < _MANY_ROWS and likeness(first, second) > max(0.5, likeness(first, third))
    return relations >= FEWEST_ROWS and (
        are_measures(third) or is_likelier or (relations > tails and likeness(first, third) < 0.9)
    )


def likeliest_ends(rows: pl.DataFrame, among: Sequence[int]) -> list[int]:
    """The two columns that share the most labels, or else those of the first three that have the most."""
    columns = {at: rows.to_series(at) for at in among}
    labels = [at for at, column in columns.items() if not are_measures(column) and not is_prose(column)][:8]
    labels = labels if len(labels) > 1 else list(among)
    words = [at for at in labels if not is_numeric(columns[at]) and columns[at].n_unique() > 2]
    shared = {pair: likeness(*map(columns.__getitem__, pair)) for pair in itertools.combinations(words, 2)}
    if shared and max(shared.values()) > 0.1:
        return list(max(shared, key=shared.__getitem__))
    texts = [at for at in labels if not is_numeric(columns[at])]
    labels = texts if len(texts) > 1 and labels[0] in texts else labels
    return sorted(sorted(labels[:3], key=lambda at: (-columns[at].n_unique(), at == labels[1]))[:2])


def is_matrix(rows: pl.DataFrame, header: Sequence[str] | None) -> bool:
    """Numbers, under the rows' own names or else only 0 and 1. Without a header it must be square."""
    cells = pl.concat([pl.Series(dtype=pl.String), *rows.head(200).get_columns()[bool(header) :]])
    if rows.width < 4 or len(rows) < 3 or not is_numeric(cells):
        return False
    if not header:
        return rows.width == len(rows) >= FEWEST_ROWS and 2 * (numbers(cells) == 0).sum() > len(cells)
    names = rows.to_series(0)
    are_own = overlap(names, pl.Series(header[1:]).str.strip_chars()) == 1 and len(rows) < rows.width
    return names.is_unique().all() and (are_own or fraction(cells, r"^[01](\.0)?$") == 1)


def overlap(values: pl.Series, others: pl.Series) -> float:
    """Of the distinct values, those that are among the others."""
    values = values.drop_nulls().unique()
    return int(values.is_in(others.implode()).sum()) / max(1, len(values))


def likeness(one: pl.Series, other: pl.Series) -> float:
    return min(overlap(one, other), overlap(other, one))
