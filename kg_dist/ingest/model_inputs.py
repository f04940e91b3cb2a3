"""Triples and queries that are put to a trained model. They are read whole, and keep their order."""

import logging
from dataclasses import replace
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import Location, locate
from kg_dist.core.text import require_decoded
from kg_dist.ingest.columns import QUERIES
from kg_dist.ingest.formats import open_reader
from kg_dist.ingest.inputs import RawInput, resolve_input
from kg_dist.ingest.pieces import Tally
from kg_dist.ingest.reading import Findings, count_left_out, warn_of_doubts
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)

_QUERY_FORM = "A query has two of head, relation and tail; leave the third empty, or write `?`."


def read_triples(given: Any, options: InputOptions, true_only: bool = False) -> pl.DataFrame:
    """`head`, `relation`, `tail` and `true`."""
    dump = _input(given, options).read()
    _warn_of_skipped(dump.left_out["skipped"])
    rows = dump.rows.drop("split")
    return rows.filter("true") if true_only else rows


def read_queries(given: Any, options: InputOptions) -> pl.DataFrame:
    """`head`, `relation` and `tail`, with one null in each row."""
    findings: Findings = {}
    parts = []
    for source in _input(given, options).sources:
        reader = open_reader(source, options, QUERIES)
        findings[reader] = [tally := Tally()]
        parts += [rows.select(COLUMNS) for piece in reader.pieces() for rows in reader.read(piece, tally)]
    if not parts:
        raise UserError(f"There are no queries in the input. {_QUERY_FORM}")
    warn_of_doubts(findings)
    _warn_of_skipped(count_left_out(findings)["skipped"])
    cells = pl.col(COLUMNS)
    rows = pl.concat(parts).select(pl.when(cells.str.strip_chars() != "").then(cells))
    # Beside an empty cell, `?` is a label.
    rows = rows.select(pl.when(pl.any_horizontal(cells.is_null()) | (cells != "?")).then(cells))
    if len(odd := rows.with_row_index().filter(pl.sum_horizontal(cells.is_null()) != 1)):
        place, *labels = odd.row(0)
        raise UserError(f"Query {place + 1} is {tuple(label or '?' for label in labels)}. {_QUERY_FORM}")
    return rows


def read_labels(file: Location) -> list[str]:
    """One on each line."""
    try:
        lines = locate(file).read_bytes().decode("utf-8-sig").replace("\r", "\n").split("\n")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as that, with one label on each line.") from None
    if labels := [line.strip() for line in lines if line.strip()]:
        return labels
    raise UserError(f"{file} is empty. Give one label on each line.")


def _input(given: Any, options: InputOptions) -> RawInput:
    if isinstance(given, list | tuple) and all(isinstance(row, list | tuple) for row in given):
        if not given or any(len(row) != 3 or not set(map(type, row)) <= {str, type(None)} for row in given):
            raise UserError("Give at least one triple, and each as (head, relation, tail) in text.")
        require_decoded(*(label for row in given for label in row if label))
        given = pl.DataFrame(given, schema=dict.fromkeys(COLUMNS, pl.String), orient="row")
    source = resolve_input(given, options)
    if not isinstance(source, RawInput):
        raise UserError(f"{source.folder} is a prepared graph. Give a file of triples by their labels.")
    # The blank nodes of these files are never those that the model was trained on.
    return replace(source, sources=[replace(file, scope=f"evaluated/{file.scope}") for file in source.sources])


def _warn_of_skipped(count: int) -> None:
    if count:
        log.warning("Bad rows skipped: %d.", count)
