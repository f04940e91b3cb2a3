"""The unit of reading, and what reading one finds besides its rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl


class Piece(NamedTuple):
    """A part of a source that can be read by itself: a range of bytes, of row groups or of rows."""

    start: int
    stop: int | None
    """None for the whole source."""


WHOLE = Piece(0, None)


@dataclass
class Tally:
    bytes_read: int = 0
    """Of the source as it is stored."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Rows by cause: `skipped`, `literals`, `comments`, `triple_terms`."""
    flag_values: dict[int, set[str]] = field(default_factory=dict)
    """By position, enough of an ignored column's values to tell whether it marks true and false."""
    spellings: dict[str, str] = field(default_factory=dict)
    """An example of each way in which weights and times are spelt."""
    weighted: set[str] = field(default_factory=set)
    unweighted: set[str] = field(default_factory=set)
    """The relations of the rows with a weight, and of those without one."""
    statement_parts: list[tuple[str, str, str | None]] = field(default_factory=list)
    """An RDF node that may stand for a statement, a part such as `head`, and its value."""
    statement_hashes: list[pl.Series] = field(default_factory=list)
    """Of the ids of rows."""
    links_of_merged: list[pl.DataFrame] = field(default_factory=list)
    """Of the labels in `input.same_as`: `alias`, `relation`, `other` and `outgoing`."""
    first_triple: tuple[str, ...] | None = None
    descriptions: list[pl.DataFrame] = field(default_factory=list)
    """Of entities. They pile up until whoever reads takes them out."""
    widest_row: int = 0
    """Its fields up to the last filled one."""
