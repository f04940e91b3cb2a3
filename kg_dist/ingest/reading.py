"""Opens a set of sources, and concludes from what reading their pieces found."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns import ENTITIES, TRIPLES, quoted
from kg_dist.ingest.delimited import DelimitedReader
from kg_dist.ingest.formats import open_reader
from kg_dist.ingest.pieces import Tally
from kg_dist.ingest.reader import Reader
from kg_dist.ingest.sources import Source
from kg_dist.ingest.suspicions import marks_truth, nearly_marks_truth

log = logging.getLogger(__name__)

Findings = dict[Reader, list[Tally]]
"""A tally for each piece of each source."""


class Dump(NamedTuple):
    rows: pl.DataFrame
    """`head`, `relation` and `tail` as text, `true`, and `split`, which is null throughout unless one is given."""
    left_out: Counter[str]


def open_readers(sources: Sequence[Source], options: InputOptions) -> list[Reader]:
    readers = [open_reader(source, options) for source in sources]
    for reader in readers:
        names = reader.header or (reader.first_row if isinstance(reader, DelimitedReader) else ())
        if len(readers) > 1 and reader.columns_are_guessed and options.header is None and ENTITIES.recognise(names):
            raise UserError(
                f"{reader.source.name} looks like a table of entities, with the columns {quoted(names)}. "
                "Give it as input.entities=FILE, or name its head, relation and tail with input.columns."
            )
    return readers


def open_entity_readers(sources: Sequence[Source], options: InputOptions) -> list[Reader]:
    """The options that describe the layout of the triples' files do not apply to this table."""
    shared = options.model_dump(include={"encoding", "trim", "bad_rows", "quoting"})
    own = InputOptions(**shared).model_copy(update={"columns": options.entity_columns})
    return [open_reader(source, own, ENTITIES) for source in sources]


def is_marked(reader: Reader, tallies: list[Tally]) -> bool:
    """Whether the source's fourth column tells true triples from false ones."""
    return reader.options.marks and marks_truth(_fourth_values(tallies))


def count_left_out(findings: Findings) -> Counter[str]:
    return sum((tally.left_out for tallies in findings.values() for tally in tallies), Counter())


def no_triples(findings: Findings) -> UserError:
    where = next(iter(findings)).source.name if len(findings) == 1 else "the input"
    left_out, fix = count_left_out(findings), "Each row needs a head, a relation and a tail."
    if left_out["literals"]:
        fix = "Those with a literal object were dropped; input.literals=keep makes literals entities."
    elif left_out["skipped"]:
        fix = "Every row was skipped as bad; input.bad_rows=refuse shows why."
    return UserError(f"There are no triples in {where}. {fix}")


def warn_of_doubts(findings: Findings) -> None:
    """Once for all the sources that raise the same one."""
    sources = defaultdict(list)
    reordered = [reader for reader in findings if reader.header and reader.positions != (0, 1, 2)]
    for reader, tallies in findings.items():
        for doubt in dict.fromkeys(_doubts(reader, tallies, reordered)):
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
        parts += [rows.select(*TRIPLES.names, true=true, split=split) for rows in frames]
    if not any(rows["true"].any() for rows in parts):
        raise no_triples(findings)
    if not trusted:
        warn_of_doubts(findings)
    return Dump(pl.concat(parts), count_left_out(findings))


def _fourth_values(tallies: list[Tally]) -> set[str]:
    return set().union(*(tally.fourth_values for tally in tallies))


def _doubts(reader: Reader, tallies: list[Tally], reordered: list[Reader]) -> Iterator[str]:
    """reordered: the readers whose header gave another order than head, relation, tail."""
    yield from reader.doubts
    yield from sorted(set().union(*(tally.doubts for tally in tallies)))
    marked = is_marked(reader, tallies)
    if reader.options.marks and not marked and nearly_marks_truth(_fourth_values(tallies)):
        yield "every row was read as true. A fourth column marks false rows only if it holds nothing but 1 and -1."
    if not reader.columns_are_guessed:
        return
    widest = max((tally.widest_row for tally in tallies), default=0)
    if ignored := list(map(str, range(3 + marked, widest))):
        listed = f"column {ignored[0]}" if len(ignored) == 1 else f"columns {ignored[0]} to {ignored[-1]}"
        yield f"ignored {listed} (counting from 0). Choose other columns with input.columns."
    if not reader.header and any(other.source.file.suffix == reader.source.file.suffix for other in reordered):
        yield (
            "has no header, so its first three columns were taken, though another file's header gives another order. "
            "If they are parts of one table, give the positions with input.columns."
        )
