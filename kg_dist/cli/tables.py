"""Results on stdout, for people or for programs."""

import csv
import json
import sys
from enum import StrEnum
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kg_dist.core.errors import UserError, writing_to
from kg_dist.core.text import Records, for_people, for_spreadsheet

if TYPE_CHECKING:
    import polars as pl


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    TSV = "tsv"
    PARQUET = "parquet"


class TripleFormat(StrEnum):
    """For results that are triples."""

    TABLE = "table"
    JSON = "json"
    TSV = "tsv"
    PARQUET = "parquet"
    NTRIPLES = "ntriples"


def check_triple_format(form: TripleFormat, base: str | None) -> None:
    """Before the work begins."""
    if form == TripleFormat.NTRIPLES:
        from kg_dist.inference.outputs.ntriples import checked_base

        checked_base(base)
    elif base is not None:
        raise UserError("--base has no effect without --format ntriples. Drop it.")
    else:
        refuse_binary_on_terminal(Format(form))


def print_triples(frame: "pl.DataFrame", form: TripleFormat, base: str | None) -> None:
    if form != TripleFormat.NTRIPLES:
        return print_frame(frame, Format(form))
    from kg_dist.inference.outputs.ntriples import as_ntriples

    with writing_to("the output"):
        sys.stdout.buffer.write(as_ntriples(frame, base))
    return None


def refuse_binary_on_terminal(form: Format) -> None:
    if form == Format.PARQUET and sys.stdout.isatty():
        raise UserError("--format parquet writes bytes to stdout. Send them to a file with `> FILE.parquet`.")


def print_records(records: Records, columns: tuple[str, ...], form: Format) -> None:
    if form == Format.JSON:
        print(json.dumps(records, indent=2))
    elif form == Format.TSV:
        writer = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
        writer.writerows([columns, *([for_spreadsheet(record[name]) for name in columns] for record in records)])
    elif form == Format.PARQUET:
        import polars as pl

        print_frame(pl.DataFrame(records, schema=columns, infer_schema_length=None), form)
    else:
        _print_table(records, columns)


def print_frame(frame: "pl.DataFrame", form: Format) -> None:
    if form == Format.PARQUET:
        with writing_to("the output"):
            frame.write_parquet(sys.stdout.buffer)
    else:
        print_records(frame.to_dicts(), tuple(frame.columns), form)


def _print_table(records: Records, columns: tuple[str, ...]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in columns:
        is_text = any(isinstance(record[name], str) for record in records)
        table.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for record in records:
        table.add_row(*(Text(for_people(record[name])) for name in columns))
    # In a pipe or a job's log there is no width to fit, and a label must not be folded.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
