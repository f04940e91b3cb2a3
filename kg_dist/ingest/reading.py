"""Opens a set of sources, and concludes from what reading their pieces found."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns.names import EDGES, ENTITIES, quoted
from kg_dist.ingest.formats.delimited import DelimitedReader
from kg_dist.ingest.columns.extra import NO, YES, is_negation
from kg_dist.ingest.formats.choice import open_reader
from kg_dist.ingest.formats.pieces import Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.sources.files import Source
from kg_dist.ingest.columns.signs import are_truth_values, marks_truth
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)

_OTHER_FLAGS = {"key", "directed", "is_directional"}
"""Columns of networkx and STRING that hold such values, and mean something else."""

Findings = dict[Reader, list[Tally]]
"""A tally for each piece of each source."""


class Dump(NamedTuple):
    rows: pl.DataFrame
    """`head`, `relation` and `tail` as text, `true`, `split` or null if none is given, `weight` and `time`."""
    left_out: Counter[str]
    findings: Findings


def open_readers(sources: Sequence[Source], options: InputOptions) -> list[Reader]:
    if options.time_format and options.time is None:
        raise UserError("input.time_format is for the column that input.time names. Give that too.")
    readers = []
    for source in sources:
        if len(sources) > 1 and options.header is None and not options.columns:
            readers.append(_unless_entity_table(source, options))
        else:
            readers.append(open_reader(source, options))
    for extra_column, column in options.extra_columns.items():
        if not any(extra_column in reader.selection.extra_columns for reader in readers):
            listed = f" {readers[0].source.name} has {quoted(readers[0].header, 20)}." if readers[0].header else ""
            raise UserError(f"No file has the column {column!r}. Check input.{extra_column}.{listed}")
    return readers


def _unless_entity_table(source: Source, options: InputOptions) -> Reader:
    """A table of nodes often lies beside that of the edges."""
    refusal = None
    try:
        reader = open_reader(source, options)
    except UserError as error:
        refusal = error
        try:
            (reader,) = open_entity_readers([source], options.model_copy(update={"entity_columns": None}))
        except UserError:
            raise refusal from None
    names = reader.header or (reader.first_row if isinstance(reader, DelimitedReader) else ())
    if (refusal or reader.selection.is_guessed) and ENTITIES.recognise(names) and not EDGES.recognise(names):
        raise UserError(
            f"{source.name} looks like a table of entities, with the columns {quoted(names)}. "
            "Give it as input.entities=FILE, or name its head, relation and tail with input.columns."
        )
    if refusal:
        raise refusal
    return reader


def open_entity_readers(sources: Sequence[Source], options: InputOptions) -> list[Reader]:
    """The options that describe the layout of the triples' files do not apply to this table."""
    shared = options.model_dump(include={"encoding", "trim", "bad_rows", "quoting", "typed_ids", "type_separator"})
    own = InputOptions(**shared).model_copy(update={"columns": options.entity_columns})
    return [open_reader(source, own, ENTITIES) for source in sources]


def is_marked(reader: Reader, tallies: list[Tally]) -> bool:
    """Whether a column tells the source's true triples from false ones: the one that was named, or the fourth."""
    if "truth" in reader.selection.extra_columns:
        return True
    may_mark = reader.options.marks and not is_negation(reader.column_name(reader.fourth or 0))
    return may_mark and marks_truth(_flag_values(tallies).get(reader.fourth, set()))


def kind_of_times(findings: Findings) -> str | None:
    """`numbers` or `dates`. None if there are no times."""
    examples = {
        kind: f"{example!r} in {reader.source.name}"
        for reader, tallies in findings.items()
        for tally in tallies
        for kind, example in tally.time_examples.items()
    }
    if len(examples) > 1:
        raise UserError(
            f"input.time mixes numbers such as {examples['numbers']} with dates such as {examples['dates']}. "
            "Write them all one way."
        )
    return next(iter(examples), None)


def describe_columns(findings: Findings) -> Iterator[str]:
    """For each different layout, which column became what, and its first triple."""
    layouts = defaultdict(list)
    for reader, tallies in findings.items():
        if first := next((tally.first_triple for tally in tallies if tally.first_triple), None):
            layouts[_layout(reader, tallies) if reader.has_columns else ""].append((reader.source.name, first))
    for layout, ((name, first), *others) in list(layouts.items())[:5]:
        triple = ", ".join(repr(label[:100]) for label in first)
        yield f"Read {name}{f' and {len(others)} more' * bool(others)}.{layout} First triple: ({triple})."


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
    return UserError(f"There are no triples in {where}. {fix}")


def warn_of_doubts(findings: Findings) -> None:
    """Once for all the sources that raise the same one."""
    sources = defaultdict(list)
    reordered = [r for r in findings if r.header and r.selection.positions != tuple(range(len(r.roles.names)))]
    flag_values: dict[str, set[str]] = defaultdict(set)
    for reader, tallies in findings.items():
        for position, values in _flag_values(tallies).items():
            flag_values[reader.column_name(position)] |= values
    for reader, tallies in findings.items():
        for doubt in dict.fromkeys(
            [*_doubts(reader, tallies, reordered), *_truth_doubts(reader, tallies, flag_values)]
        ):
            sources[doubt].append(reader.source.name)
    for doubt, (first, *others) in list(sources.items())[:20]:
        log.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", doubt)


def read_whole(sources: Sequence[Source], options: InputOptions, trusted: bool = False) -> Dump:
    """For inputs that fit in memory. trusted: the layout is known to be right, so warn of nothing."""
    findings: Findings = {}
    parts = []
    for reader in open_readers(sources, options):
        findings[reader] = tallies = [Tally() for _ in reader.pieces()]
        frames = [rows for pair in zip(reader.pieces(), tallies, strict=True) for rows in reader.read(*pair)]
        true = ~(pl.col("minus") & is_marked(reader, tallies)) & reader.source.true
        split = pl.lit(reader.source.split, pl.String)
        weight = pl.col("weight") if "weight" in options.extra_columns else pl.lit(1, pl.Float32)
        time = pl.col("time") if "time" in options.extra_columns else pl.lit(None, pl.Float64)
        parts += [rows.select(*COLUMNS, true=true, split=split, weight=weight, time=time) for rows in frames]
    if not any(map(len, parts)):
        raise no_triples(findings)
    if not trusted:
        warn_of_doubts(findings)
    return Dump(pl.concat(parts), count_left_out(findings), findings)


def refuse_unread_verdicts(findings: Findings) -> None:
    """For rows that will be stored as facts, of which an ignored column says that some are false or were removed."""
    against = {*NO, "removed", "rejected", "reject"}
    for reader, tallies in findings.items():
        for at, values in _flag_values(tallies).items() if reader.options.marks else ():
            words, name = {value.lower() for value in values} - {""}, reader.column_name(at)
            is_verdict = words & against and words <= {*YES, *against, "added", "accepted", "accept"}
            if at in _ignored(reader, tallies) and (is_verdict or (is_negation(name) and words & {*YES})):
                raise UserError(
                    f"{reader.source.name}: column {name} says that some rows are no facts. If it holds true and "
                    f"false, set input.truth={name}. Give removals with --remove. To add all, set input.marks=false."
                )


def _flag_values(tallies: list[Tally]) -> dict[Any, set[str]]:
    values: dict[int, set[str]] = defaultdict(set)
    for tally in tallies:
        for position, found in tally.flag_values.items():
            values[position] |= found
    return values


def _ignored(reader: Reader, tallies: list[Tally]) -> list[int]:
    width = max(reader.selection.width, *(tally.widest_row for tally in tallies), 0)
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


def _truth_doubts(reader: Reader, tallies: list[Tally], everyones: dict[str, set[str]]) -> Iterator[str]:
    """everyones: by column, the values in all sources, since the false rows may have a file of their own."""
    if not reader.options.marks or is_marked(reader, tallies):
        return
    for name in (reader.column_name(at) for at, values in _flag_values(tallies).items() if values - {""}):
        # A column that says "false" may be empty otherwise.
        if are_truth_values(everyones[name] | ({"no"} if is_negation(name) else set())) and name not in _OTHER_FLAGS:
            meaning = "false" if is_negation(name) else "true"
            yield f"all rows were read as true. If 1 or yes in column {name} means {meaning}, set input.truth={name}."
            return


def _doubts(reader: Reader, tallies: list[Tally], reordered: list[Reader]) -> Iterator[str]:
    """reordered: the readers whose header gave another order than head, relation, tail."""
    yield from reader.selection.doubts
    yield from sorted(set().union(*(tally.doubts for tally in tallies)))
    if not reader.selection.is_guessed or not reader.roles.are_triples:
        return
    if ignored := _ignored(reader, tallies):
        listed = f"column {ignored[0]}" if len(ignored) == 1 else f"columns {ignored[0]} to {ignored[-1]}"
        if len(ignored) <= ignored[-1] - ignored[0]:
            listed = f"columns {', '.join(map(str, ignored[:20]))}"
        yield (
            f"ignored {listed} (counting from 0). Choose other columns with input.columns, "
            "or use one with input.weight, input.time or input.truth."
        )
    if not reader.header and any(other.source.file.suffix == reader.source.file.suffix for other in reordered):
        yield (
            "has no header, so its first three columns were taken, though another file's header gives another order. "
            "If they are parts of one table, give the positions with input.columns."
        )
