"""Opens a set of sources, and judges what reading all their pieces found."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.advice import Misreading, shown
from kg_dist.ingest.columns import extra
from kg_dist.ingest.columns.checks import refuse_truth_values
from kg_dist.ingest.columns.names import EDGES, ENTITIES, TRIPLES, Roles, quoted
from kg_dist.ingest.columns.selection import is_unnamed
from kg_dist.ingest.formats.choice import open_reader
from kg_dist.ingest.formats.pieces import Tally
from kg_dist.ingest.formats.reader import Reader, options_for_entities
from kg_dist.ingest.formats.statements import find_statements
from kg_dist.ingest.sources.files import Source
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)

_MARKS = {"1", "+1", "-1", "1.0", "-1.0"}

Findings = dict[Reader, list[Tally]]
"""A tally for each piece of each source."""


class Dump(NamedTuple):
    rows: pl.DataFrame
    """`head`, `relation` and `tail` as text, `true`, `split` or null if none is given, `weight` and `time`."""
    left_out: Counter[str]
    findings: Findings


def open_readers(
    sources: Sequence[Source], options: InputOptions, roles: Roles = TRIPLES, is_checked: bool = True
) -> list[Reader]:
    if options.time_format and options.time is None:
        raise UserError("input.time_format is for the column that input.time names. Give that too.")
    try:
        readers = [open_reader(source, options, roles, is_checked) for source in sources]
    except UserError:
        _refuse_other_tables(sources, options)
        raise
    if any(reader.selection.is_guessed and reader.header for reader in readers):
        _refuse_other_tables(sources, options)
    for extra_column, column in options.extra_columns.items():
        if not any(extra_column in reader.selection.extra_columns or not reader.selection.width for reader in readers):
            listed = f" {readers[0].source.name} has {quoted(readers[0].header, 20)}." if readers[0].header else ""
            raise UserError(f"No file has the column {column!r}. Check input.{extra_column}.{listed}")
    orders = {r.source.file.suffix: r.selection.positions for r in readers if r.header and not r.selection.is_guessed}
    for reader in (reader for reader in readers if reader.selection.is_guessed and not reader.header):
        if (order := orders.get(reader.source.file.suffix)) not in (None, reader.selection.positions):
            cause = f"{reader.source.name} has no header, and another file's gives another order of columns"
            raise Misreading(
                cause, {"columns": list(order or ())}, "If they are no parts of one table, give it a header"
            )
    return readers


def _refuse_other_tables(sources: Sequence[Source], options: InputOptions) -> None:
    """A table of nodes often lies beside that of the links, and GraphRAG writes several more."""
    if len(sources) < 2 or options.header is not None or options.columns:
        return
    try:
        plain = InputOptions(encoding=options.encoding)
        headers = {each.name: open_reader(each, plain, is_checked=False).header or () for each in sources}
    except UserError:
        return
    named = [name for name, header in headers.items() if EDGES.recognise(header)]
    others = [name for name in headers if name not in named and not is_unnamed(headers[name])]
    tables = [name for name in others if ENTITIES.recognise(headers[name])]
    if tables and (links := [name for name in headers if name not in (others if named else tables)]):
        table = max(tables, key=lambda name: bool(re.search(r"(?i)(node|entit|vert)[^/]*$", name)))
        cause = f"{table} looks like a table of entities, with the columns {quoted(headers[table])}"
        fix = ({"files": links} if len(links) + 1 < len(sources) else {}) | {"entities": table}
        raise Misreading(cause, fix, "If it holds triples, name their columns with input.columns")


def open_entity_readers(sources: Sequence[Source], options: InputOptions) -> list[Reader]:
    return [open_reader(source, options_for_entities(options), ENTITIES) for source in sources]


def must_be_read_again(findings: Findings) -> bool:
    """Judges each column as a whole, after a first reading. If that changes any row, it tells the readers how."""
    if not findings:
        return False
    tallies, options = [tally for own in findings.values() for tally in own], next(iter(findings)).options
    if options.marks:
        values: dict[str, set[str]] = defaultdict(set)  # The false rows may have a file of their own.
        for reader, own in findings.items():
            for at, found in ignored_flags(reader, own).items() if options.truth is None else ():
                values[name := reader.column_name(at)] |= found
                refuse_truth_values(reader.source.name, name, values[name])
    conventions = extra.conventions_of(_spellings(findings), options, any(each.delimiter == ";" for each in findings))
    weighted, unweighted = (
        set().union(*(getattr(each, kind) for each in tallies)) for kind in ("weighted", "unweighted")
    )
    conventions = conventions._replace(weighted=frozenset(weighted & unweighted))
    statements, stated = find_statements(list(findings.values()))
    for number, reader in enumerate(findings):
        reader.conventions, reader.statements = conventions, statements if len(statements) else None
        if len(own_triples := stated.filter(source=number)):
            reader.stated = own_triples.drop("source")
    return bool(len(statements)) or conventions != extra.Conventions()


def is_marked(reader: Reader, tallies: list[Tally]) -> bool:
    """Whether its rows' `minus` tells false triples from true ones. A fourth column must hold only 1 and -1."""
    if "truth" in reader.selection.extra_columns or reader.stated is not None:
        return True
    fourth = set().union(
        *(found for tally in tallies for at, found in tally.flag_values.items() if at == reader.fourth)
    )
    return reader.options.marks and bool(fourth) and fourth <= _MARKS


def ignored_flags(reader: Reader, tallies: list[Tally]) -> dict[int, set[str]]:
    """By position, some values of each ignored column that may hold truth values."""
    found = {
        at: set().union(*(each.flag_values.get(at, ()) for each in tallies)) for at in _ignored(reader, tallies)[:1000]
    }
    return {at: values for at, values in found.items() if values - {""}}


def kind_of_times(findings: Findings) -> str | None:
    """`numbers` or `dates`. None if there are no times."""
    return extra.kind_of_times(_spellings(findings))


def describe_columns(findings: Findings) -> Iterator[str]:
    """For each different layout, which column became what, and its first triple."""
    layouts = defaultdict(list)
    for reader, tallies in findings.items():
        if first := next((tally.first_triple for tally in tallies if tally.first_triple), None):
            layouts[_layout(reader, tallies) if reader.has_columns else ""].append((reader.source.name, first))
    for layout, ((name, first), *others) in list(layouts.items())[:5]:
        yield f"Read {name}{f' and {len(others)} more' * bool(others)}.{layout} First triple: {shown(first)}."


def warn_of_ignored_columns(findings: Findings) -> None:
    """Of the first source that has some, and no header to say what they are."""
    for reader, tallies in findings.items():
        if reader.selection.is_guessed and is_unnamed(reader.header) and (ignored := _ignored(reader, tallies)):
            listed = f"column{'s' * (len(ignored) > 1)} {', '.join(map(str, ignored[:20]))}"
            advice = "Choose other columns with input.columns, or use one with input.weight, input.time or input.truth."
            log.warning("%s: ignored %s (counting from 0). %s", reader.source.name, listed, advice)
            return


def count_left_out(findings: Findings) -> Counter[str]:
    return sum((tally.left_out for tallies in findings.values() for tally in tallies), Counter())


def no_triples(findings: Findings) -> UserError:
    where = next(iter(findings)).source.name if len(findings) == 1 else "the input"
    left_out, fix = count_left_out(findings), "Each row needs a head, a relation and a tail."
    if left_out["literals"]:
        fix = "Those with a literal object were dropped; input.literals=keep makes literals entities."
    elif left_out["weightless"]:
        fix = "Every row has a weight of 0. Check input.weight."
    elif left_out["skipped"]:
        fix = "Every row was skipped as bad; input.bad_rows=refuse shows why."
    if not all(reader.roles.are_triples for reader in findings):
        return UserError(f"There are no queries in {where}. Each needs two of head, relation and tail.")
    return UserError(f"There are no triples in {where}. {fix}")


def read_whole(readers: Sequence[Reader]) -> Dump:
    """For inputs that fit in memory."""

    def read() -> tuple[Findings, list[list[pl.DataFrame]]]:
        findings = {reader: [Tally() for _ in reader.pieces()] for reader in readers}
        pairs = {reader: zip(reader.pieces(), findings[reader], strict=True) for reader in readers}
        return findings, [[rows for pair in pairs[reader] for rows in reader.read(*pair)] for reader in readers]

    (findings, frames), parts = read(), []
    if must_be_read_again(findings):
        findings, frames = read()
    for reader, own in zip(readers, frames, strict=True):
        true = ~(pl.col("minus") & is_marked(reader, findings[reader])) & reader.source.true
        split, named = pl.lit(reader.source.split, pl.String), reader.options.extra_columns
        weight = pl.col("weight") if "weight" in named else pl.lit(1, pl.Float32)
        time = pl.col("time") if "time" in named else pl.lit(None, pl.Float64)
        parts += [rows.select(*COLUMNS, true=true, split=split, weight=weight, time=time) for rows in own]
    if not any(map(len, parts)):
        raise no_triples(findings)
    return Dump(pl.concat(parts), count_left_out(findings), findings)


def _spellings(findings: Findings) -> dict[str, str]:
    pairs = (
        (reader, pair) for reader, tallies in findings.items() for each in tallies for pair in each.spellings.items()
    )
    return {kind: f"{text!r} in {reader.source.name}" for reader, (kind, text) in reversed(list(pairs))}


def _ignored(reader: Reader, tallies: list[Tally]) -> list[int]:
    width = max(reader.selection.width, *(tally.widest_row for tally in tallies), 4 * (not reader.has_columns))
    used = reader.selection.used | ({reader.fourth} if is_marked(reader, tallies) else set())
    return [position for position in range(width) if position not in used]


def _layout(reader: Reader, tallies: list[Tally]) -> str:
    parts = reader.parts
    if is_marked(reader, tallies):
        parts.setdefault("truth", reader.fourth)
    used = ", ".join(f"{part} = {reader.column_name(at)}" for part, at in parts.items() if at is not None)
    names = [reader.column_name(position) for position in _ignored(reader, tallies)]
    ignored = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    return f" Columns: {used}.{f' Ignored: {ignored} (see input.weight, input.time and input.truth).' * bool(names)}"
