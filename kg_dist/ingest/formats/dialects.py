"""From lines to records of fields.

The CSV readers of Polars and Arrow give no line numbers and take every row to be as wide as the first, so the grammar
of RFC 4180 is spelled out here for Polars' regular expressions. As in spreadsheets, a quote inside a field is text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from kg_dist.ingest.formats import lines as text_lines

SPACES = " "
WIDE_SPACES = "  "
"""Runs of two or more, as between aligned columns whose labels hold single spaces."""
NAMES = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe", SPACES: "space", WIDE_SPACES: "'  '"}

_TEXT = pl.col("text")
_OPENED = r'"(?:[^"]|"")*'
_QUOTED = f'{_OPENED}"'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: bool

    @classmethod
    def of(cls, delimiter: str, quoting: bool | None) -> "Dialect":
        if len(delimiter) > 1 and delimiter != WIDE_SPACES:
            return cls(delimiter, quoting=False)
        return cls(delimiter, delimiter != "\t" if quoting is None else quoting)

    @property
    def name(self) -> str:
        """As `input.delimiter` takes it."""
        return NAMES.get(self.delimiter, repr(self.delimiter))

    def records(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Adds `fields`, and `broken` for a quote that is not closed. A record has its first line's number."""
        waiting = pl.DataFrame()
        for lines in blocks:
            lines = pl.concat([waiting, lines]) if len(waiting) else lines
            if self.quoting and lines["text"].str.contains('"', literal=True).any():
                records, waiting = self._join_quoted_lines(lines, is_last=False)
                yield records.with_columns(fields=self._quoted_fields())
            else:
                yield lines.with_columns(broken=False, fields=self._plain_fields())
        if len(waiting):
            yield self._join_quoted_lines(waiting, is_last=True)[0].with_columns(fields=self._quoted_fields())

    def _plain_fields(self) -> pl.Expr:
        if self._is_spaced:
            return _TEXT.str.extract_all(rf"[^ \t]{self._rest_of_words}")
        return _TEXT.str.split(self.delimiter)

    def _quoted_fields(self) -> pl.Expr:
        field = pl.element()
        if self._is_spaced:
            fields = _TEXT.str.extract_all(self._field)
        else:
            fields = (_TEXT + self.delimiter).str.extract_all(self._field + self._gap)
            field = field.str.strip_suffix(self.delimiter)
        padless = field.str.strip_chars(" ")
        unquoted = padless.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        return fields.list.eval(pl.when(padless.str.starts_with('"')).then(unquoted).otherwise(field))

    def _join_quoted_lines(self, lines: pl.DataFrame, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The finished records, and the lines of one that the next block may finish."""
        margin = r"[ \t]*" if self._is_spaced else ""
        leading = f"^{margin}(?:{self._field}{self._gap})*"
        closed, opened = f"{leading}{self._field}?{margin}$", f"{leading} *{_OPENED}$"
        text = lines["text"]
        broken = (~text.str.contains(closed)).to_numpy(writable=True)
        if not broken.any():
            return lines.with_columns(broken=False), lines.clear()
        # How each line would read if it went on with a quoted field.
        continued = '"' + text
        stops, closes = (~continued.str.contains(opened)).arg_true().to_numpy(), continued.str.contains(closed)
        record, finished, taken = np.arange(len(lines)), len(lines), -1
        for start in (text.str.contains(opened) & ~text.str.contains(r"^ *#\s")).arg_true():
            if start <= taken:
                continue
            if len(later := stops[np.searchsorted(stops, start, side="right") :]):
                if closes[stop := int(later[0])]:
                    record[start : stop + 1], broken[start], taken = start, False, stop
            elif not is_last and (text[start:].str.len_bytes() + 1).sum() <= text_lines.LONGEST_LINE:
                finished = start
                break
        records = lines.with_columns(broken=broken, record=record).head(finished)
        joined = records.group_by("record", maintain_order=True).agg(
            pl.col("line").first(), _TEXT.str.join("\n"), pl.col("broken").first()
        )
        return joined.drop("record"), lines.slice(finished)

    @property
    def _is_spaced(self) -> bool:
        return self.delimiter in (SPACES, WIDE_SPACES)

    @property
    def _field(self) -> str:
        if self._is_spaced:
            return rf'(?:{_QUOTED}|[^ \t"]{self._rest_of_words})'
        return f'(?: *{_QUOTED} *| *[^ "{self._gap}][^{self._gap}]*| *)'

    @property
    def _rest_of_words(self) -> str:
        return r"[^ \t]*" + (r"(?: [^ \t]+)*" if self.delimiter == WIDE_SPACES else "")

    @property
    def _gap(self) -> str:
        if self._is_spaced:
            return r"[ \t]+" if self.delimiter == SPACES else r"(?:[ \t]{2,}|\t)"
        return rf"\x{{{ord(self.delimiter):x}}}"
