"""Reads files into one frame of labelled triples."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from kg_dist.config import InputOptions
from kg_dist.errors import UserError
from kg_dist.ingest.sources import Source, extension
from kg_dist.ingest.suspicions import suspicions
from kg_dist.ingest.tab_separated import TabSeparatedReader
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)

_READ_SCHEMA = dict.fromkeys((*COLUMNS, "fourth"), pl.String)
# Some of these could pass for tab-separated text, and be misread.
_OTHER_FORMATS = {
    ".json", ".jsonl", ".ndjson", ".parquet", ".nt", ".nq", ".ttl", ".rdf", ".owl", ".xml", ".xls", ".xlsx", ".ods",
    ".zip", ".tar", ".tgz", ".xz", ".7z",
}  # fmt: skip


class Dump(NamedTuple):
    rows: pl.DataFrame
    """`head`, `relation` and `tail` as text, `true`, and `split`, which is null throughout unless one is given."""
    skipped_rows: int = 0


def read_sources(sources: Sequence[Source], options: InputOptions, trusted: bool = False) -> Dump:
    """trusted: the layout is known to be right, so warn of nothing."""
    dumps = [_read_source(source, options, trusted) for source in sources]
    if not any(dump.rows["true"].any() for dump in dumps):
        where = sources[0].file if len(sources) == 1 else "the input"
        raise UserError(f"There are no triples in {where}. Each line needs a head, a relation and a tail.")
    return Dump(pl.concat(dump.rows for dump in dumps), sum(dump.skipped_rows for dump in dumps))


def _read_source(source: Source, options: InputOptions, trusted: bool) -> Dump:
    if extension(source.file) in _OTHER_FORMATS:
        raise UserError(
            f"{source.file}: kg-dist does not read {extension(source.file)} files. "
            "Save the triples as tab-separated text with head, relation and tail on each line."
        )
    reader = TabSeparatedReader(source.file, options)
    rows = pl.concat([pl.DataFrame(schema=_READ_SCHEMA), *map(pl.DataFrame, reader)])
    marked = bool(rows["fourth"].is_in(["1", "-1"]).fill_null(False).all())
    if not trusted:
        for suspicion in suspicions(rows, reader, options, marked):
            log.warning("%s: %s", source.file, suspicion)
    true = pl.col("fourth") == "1" if marked and source.true else pl.lit(source.true)
    rows = rows.with_columns(true=true, split=pl.lit(source.split, pl.String)).drop("fourth")
    return Dump(rows, reader.skipped_rows)
