"""From lines to records of fields.

Polars splits lines that hold no quote, and `csv` reads the others. The table readers of Polars and Arrow take every
row to be as wide as the first, and Arrow's lets an unclosed quote swallow the rest of the file.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from kg_dist.ingest.formats.lines import LONGEST_LINE

SPACES = " "
WIDE_SPACES = "  "
"""Runs of two or more, as between aligned columns whose labels hold single spaces."""
NAMES = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe", SPACES: "space", WIDE_SPACES: "'  '"}

_TEXT = pl.col("text")
_WORDS = {SPACES: r"[^ \t]+", WIDE_SPACES: r"[^ \t]+(?: [^ \t]+)*"}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: bool
    is_padded: bool
    """Whether spaces may stand around a field's quotes."""

    @classmethod
    def of(cls, delimiter: str, quoting: bool | None, trims: bool) -> "Dialect":
        quoting = len(delimiter) == 1 and (delimiter != "\t" if quoting is None else quoting)
        return cls(delimiter, quoting, trims or delimiter == SPACES)

    @property
    def name(self) -> str:
        """As `input.delimiter` takes it."""
        return NAMES.get(self.delimiter, self.delimiter)

    def records(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Adds `fields`, `last_line`, and `broken` for a misplaced quote. A record has its first line's text."""
        waiting = pl.DataFrame()
        for lines in blocks:
            lines = pl.concat([waiting, lines]) if len(waiting) else lines
            if self.quoting and lines["text"].str.contains('"', literal=True).any():
                records, waiting = self._quoted(lines, is_last=False)
                yield records
            else:
                yield lines.with_columns(last_line="line", broken=False, fields=self._plain_fields())
        if len(waiting):
            yield self._quoted(waiting, is_last=True)[0]

    def _plain_fields(self) -> pl.Expr:
        words = _WORDS.get(self.delimiter)
        return _TEXT.str.extract_all(words) if words else _TEXT.str.split(self.delimiter)

    def _quoted(self, lines: pl.DataFrame, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The finished records, and the lines of one that the next block may finish."""
        csv.field_size_limit(max(LONGEST_LINE, csv.field_size_limit()))
        text = lines["text"]
        if self.delimiter == SPACES:
            text = text.str.replace_all("\t", " ").str.strip_chars()
        elif self.is_padded:
            text = text.str.replace_all(rf'([^"])" +(\x{{{ord(self.delimiter):x}}}|$)', '${1}"${2}')
        texts, starts = (text + "\n").to_list(), [0]
        fields: list[list[str] | None] = []
        while (first := starts[-1]) < len(texts):
            rest = map(texts.__getitem__, range(first, len(texts)))
            reader = csv.reader(rest, delimiter=self.delimiter, skipinitialspace=self.is_padded, strict=True)
            try:
                for record in reader:
                    fields.append(record)
                    starts.append(first + reader.line_num)
            except csv.Error as error:
                if not is_last and "end of data" in str(error):
                    break
                fields.append(None)
                starts.append(starts[-1] + 1)
        found, bounds = pl.Series(pa.array(fields, pa.large_list(pa.large_string()))), pl.Series(starts)
        records = lines[bounds[:-1]].with_columns(
            last_line=lines["line"][bounds[1:] - 1],
            broken=found.is_null(),
            fields=pl.coalesce(found, self._plain_fields()),
        )
        return records, lines.slice(starts[-1])
