"""Triples and queries that are put to a trained model. They are read whole, and keep their order."""

import logging
from collections.abc import Collection, Sized
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import Location, locate
from kg_dist.ingest.columns.extra import ACCEPTED, NO, REJECTED, YES, is_negation
from kg_dist.ingest.columns.names import QUERIES, TRIPLES
from kg_dist.ingest.formats.choice import open_reader
from kg_dist.ingest.formats.pieces import Tally
from kg_dist.ingest.reading import Dump, ignored_flags, kind_of_times
from kg_dist.ingest.sources.arrays import rows_as_frame
from kg_dist.ingest.sources.files import Source
from kg_dist.ingest.sources.inputs import RawInput, resolve_input
from kg_dist.store.checksums import checksum_of_file
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)

_LARGEST_HEADER = 2**14
_QUERY_FORM = "A query has two of head, relation and tail; leave the third empty, or write `?`."


class Layout(NamedTuple):
    options: InputOptions
    relations: pl.Series
    """The model's. A file that has them in the relation's place need not look like a graph."""


class Trial(NamedTuple):
    options: InputOptions
    rows: pl.DataFrame
    """`head`, `relation` and `tail`."""
    names_its_columns: bool
    """Whether those were found under just these names, which leaves no doubt."""


def try_layout(given: Any, layout: Layout, required: Collection[str], are_queries: bool) -> Trial:
    """Reads without warnings. A column of truths or weights that the files lack is dropped, unless it is `required`."""
    options = _for_queries(layout.options) if are_queries else layout.options
    # Like a held-out split's files, these need not have the columns that only training needs.
    sources = [replace(source, given_split="test") for source in _input(given, layout).sources]
    # A layout is chosen by the labels that it finds. Its faults are for the real reading to show, with advice.
    readers = [open_reader(each, options, QUERIES if are_queries else TRIPLES, is_checked=False) for each in sources]
    present = {name for reader in readers for name in reader.selection.extra_columns}
    absent = dict.fromkeys(options.extra_columns.keys() - present - set(required))
    absent |= {"time_format": None} if "time" in absent else {}
    parts = [
        rows.select(COLUMNS) for reader in readers for piece in reader.pieces() for rows in reader.read(piece, Tally())
    ]
    rows = pl.concat([pl.DataFrame(schema=dict.fromkeys(COLUMNS, pl.String)), *parts])
    is_named = all(
        at is None or reader.column_name(at).strip().lower() == name
        for reader in readers
        for name, at in zip(COLUMNS, reader.selection.positions, strict=False)
    )
    return Trial(options.model_copy(update=absent), rows, is_named)


def are_plain_tuples(given: Any) -> bool:
    """Their order is no guess."""
    return (frame := rows_as_frame(given)) is not given and list(frame.columns) == ["0", "1", "2"]


def read_triples(given: Any, layout: Layout, has_truth: bool = True) -> pl.DataFrame:
    """`head`, `relation`, `tail` and `true`. has_truth: whether that matters."""
    options = layout.options if has_truth else layout.options.model_copy(update={"marks": False})
    return _read(_input(given, layout._replace(options=options))).rows.drop("split", "weight", "time")


def read_facts(given: Any, layout: Layout) -> pl.DataFrame:
    """As `read_triples`, without the true ones of weight 0. `weight` and `time` follow, null if there are none."""
    return _as_facts(_read(_input(given, layout)), layout.options)


def read_facts_to_store(given: Any, layout: Layout) -> tuple[pl.DataFrame, str | None]:
    """As `read_facts`, but stricter. Also returns whether their times are `numbers` or `dates`."""
    dump, against = _read(_input(given, layout)), {*NO, *REJECTED}
    for reader, tallies in dump.findings.items() if layout.options.marks else ():
        for at, values in ignored_flags(reader, tallies).items():
            words, name = {value.lower() for value in values} - {""}, reader.column_name(at)
            is_verdict = words & against and words <= {*YES, *against, *ACCEPTED}
            if is_verdict or (is_negation(name) and words & {*YES}):
                raise UserError(
                    f"{reader.source.name}: column {name} says that some rows are no facts. If it holds true and "
                    f"false, set input.truth={name}. Give removals with --remove. To add all, set input.marks=false."
                )
    return _as_facts(dump, layout.options), kind_of_times(dump.findings)


def is_empty(given: Any) -> bool:
    """Whether it has no rows, whatever its layout."""
    if isinstance(given, list | tuple) and not given:
        return True
    try:
        sources = _input(given, Layout(InputOptions(), pl.Series(dtype=pl.String))).sources
        if all(source.frame is None and source.size <= _LARGEST_HEADER for source in sources):
            readers = [open_reader(source, InputOptions(), is_checked=False) for source in sources]
            tally = Tally()
            has_rows = any(len(rows) for each in readers for piece in each.pieces() for rows in each.read(piece, tally))
            return not has_rows and not tally.left_out
    except UserError:  # Its own layout will show what is wrong, if anything is.
        return False
    return all(isinstance(source.frame, Sized) and not len(source.frame) for source in sources)


def _as_facts(dump: Dump, options: InputOptions) -> pl.DataFrame:
    rows = dump.rows.drop("split").filter((pl.col("weight") > 0) | ~pl.col("true"))
    return rows if options.weight is not None else rows.with_columns(weight=pl.lit(None, pl.Float32))


def _read(raw: RawInput) -> Dump:
    if count := (dump := raw.read()).left_out["skipped"]:
        log.warning("Bad rows skipped: %d.", count)
    return dump


def read_queries(given: Any, layout: Layout) -> pl.DataFrame:
    """`head`, `relation` and `tail`, with one null in each row."""
    raw = replace(_input(given, layout._replace(options=_for_queries(layout.options))), roles=QUERIES)
    asked = _read(raw).rows.select(COLUMNS)
    cells = pl.col(COLUMNS)
    rows = asked.select(pl.when(cells.str.strip_chars() != "").then(cells))
    # Beside an empty cell, `?` is a label.
    rows = rows.select(pl.when(pl.any_horizontal(cells.is_null()) | (cells != "?")).then(cells))
    if len(odd := rows.with_row_index().filter(pl.sum_horizontal(cells.is_null()) != 1)):
        place, *labels = odd.row(0)
        raise UserError(f"Query {place + 1} is {tuple(label or '?' for label in labels)}. {_QUERY_FORM}")
    return rows


def _for_queries(options: InputOptions) -> InputOptions:
    """Without what describes the facts that may come with the queries."""
    only_for_facts = (
        *options.extra_columns,
        "time_format",
        "relation",
        "typed_ids",
        "types",
        *["columns"] * bool(options.relation),
    )
    return options.model_copy(update=dict.fromkeys(only_for_facts))


def read_labels(file: Location) -> list[str]:
    """One on each line."""
    try:
        lines = locate(file).read_bytes().decode("utf-8-sig").replace("\r", "\n").split("\n")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as that, with one label on each line.") from None
    if labels := [line.strip() for line in lines if line.strip()]:
        return labels
    raise UserError(f"{file} is empty. Give one label on each line.")


def _input(given: Any, layout: Layout) -> RawInput:
    options = layout.options
    if isinstance(given, list | tuple) and not given:
        raise UserError("Give at least one triple, as (head, relation, tail).")
    # A few triples that are put to a model need not look like a graph.
    if are_plain_tuples(given) and not options.relation:
        given = rows_as_frame(given).rename(dict(zip("012", COLUMNS, strict=True)))
    source = resolve_input(given, options)
    if not isinstance(source, RawInput):
        raise UserError(f"{source.folder} is a prepared graph. Give a file of triples by their labels.")
    # The blank nodes of a file are never those of another, or those that the model was trained on.
    return replace(
        source, sources=[replace(each, scope=_scope_of(each), known=layout.relations) for each in source.sources]
    )


def _scope_of(source: Source) -> str:
    """It follows the content, so that repeating an update changes nothing."""
    return checksum_of_file(source.file) if source.frame is None else "frame"
