"""A text file, compressed or not, as blocks of whole lines."""

import io
import itertools
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import polars as pl
import pyarrow as pa

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, size_of
from kg_dist.ingest.formats.pieces import WHOLE, Piece, Tally

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
LONGEST_LINE = 16 * 2**20
BLOCK = LONGEST_LINE // 4
"""In characters of at most four bytes, so only the line that a block ends in can be too long."""
PIECE_BYTES = 128 * 2**20
LONGEST_DOCUMENT = 128 * 2**20
"""In characters. Parsed JSON takes about ten times as much memory."""


@dataclass(frozen=True)
class TextFile:
    """Lines are numbered from the start of their piece; `place` turns that into what an editor shows."""

    path: AnyPath
    encoding: str
    unwraps: bool = False
    """Whether `lines` takes off the quotes or brackets around each."""
    content: bytes | None = None
    """What to read in the file's place, such as a workbook's sheet as CSV."""

    def pieces(self, head_lines: int = 0) -> list[Piece]:
        """Byte ranges that end with a line. The first holds at least `head_lines` lines."""
        size = size_of(self.path)
        if size <= PIECE_BYTES or self.content is not None or self._compression or self.encoding != "utf-8":
            return [WHOLE]
        cuts = [0]
        with self.path.open("rb") as stream:
            if not all(stream.readline(LONGEST_LINE).endswith(b"\n") for _ in range(head_lines)):
                return [WHOLE]
            while stream.tell() + PIECE_BYTES < size:
                stream.seek(PIECE_BYTES, io.SEEK_CUR)
                if stream.readline(LONGEST_LINE).endswith(b"\n") and stream.tell() < size:
                    cuts.append(stream.tell())
        return [Piece(*ends) for ends in zip(cuts, [*cuts[1:], size], strict=True)]

    def blocks(self, piece: Piece, tally: Tally) -> Iterator[tuple[int, bytes]]:
        """The number of each block's first line, and its text in UTF-8 with `\\n` for every line break."""
        first = 1
        with self._opened(piece) as (text, raw):
            while block := text.read(BLOCK):
                content = self._encoded(block + text.readline(LONGEST_LINE + 1), piece, first)
                end = len(content) - content.endswith(b"\n")
                last = first + content.count(b"\n", 0, end)
                if end - content.rfind(b"\n", 0, end) - 1 > LONGEST_LINE:
                    raise UserError(
                        f"{self.place(piece, last)}: longer than the limit of 16 MiB. "
                        "Give each triple a line of its own."
                    )
                tally.bytes_read = raw.tell() - piece.start
                yield first, content
                first = last + 1

    def start(self, lines: int, skip: int = 0) -> list[str]:
        """The first that are neither blank nor comments, each cut at the limit."""
        with self._opened(WHOLE) as (text, _):
            every = itertools.islice(iter(lambda: text.readline(LONGEST_LINE), ""), skip, None)
            stripped = (line.removeprefix("\ufeff").strip() for line in every)
            return list(itertools.islice((line for line in stripped if line[:1] not in "#"), lines))

    def document(self, way_out: str) -> bytes:
        """All of it in UTF-8, however long its lines. way_out: what to do with one that is too long."""
        with self._opened(WHOLE) as (text, _):
            content = text.read(LONGEST_DOCUMENT + 1)
        if len(content) > LONGEST_DOCUMENT:
            raise UserError(f"{self.path} is one document, longer than the limit of 128 MiB. {way_out}.")
        return self._encoded(content.removeprefix("\ufeff"), WHOLE, 1)

    def lines(self, piece: Piece, tally: Tally, skip: int = 0) -> Generator[pl.DataFrame, None, None]:
        """Frames of `line` and `text`, without the file's first `skip` lines."""
        for first, content in self.blocks(piece, tally):
            # UTF-16 without a byte-order mark decodes as UTF-8, with a zero after every letter.
            if (zero := content.find(b"\0")) >= 0:
                raise self._undecodable(self.place(piece, first + content.count(b"\n", 0, zero)))
            lines = split_lines(content).to_frame().with_row_index("line", first)
            if b"```" in content:  # As copied from Markdown.
                lines = lines.with_columns(pl.col("text").str.replace(r"^```\w*\s*$", ""))
            if self.unwraps:
                lines = lines.with_columns(_unwrapped(pl.col("text")))
            if len(lines := lines.slice(max(0, skip + 1 - first) if piece.start == 0 else 0)):
                yield lines

    def place(self, piece: Piece, line: int) -> str:
        if piece.start:
            line += sum(content.count(b"\n") for _, content in self.blocks(Piece(0, piece.start), Tally()))
        return f"{self.path}, line {line}"

    @contextmanager
    def _opened(self, piece: Piece) -> Iterator[tuple[IO[str], IO[bytes]]]:
        """Its text, and the stored bytes under that."""
        try:
            with self.path.open("rb") if self.content is None else io.BytesIO(self.content) as raw:
                binary = pa.PythonFile(raw, "r")
                if piece.stop is not None:
                    binary = binary.get_stream(piece.start, piece.stop - piece.start)
                # Escaped, bytes that do not decode fail only when encoded again, which tells their line.
                yield (
                    io.TextIOWrapper(pa.input_stream(binary, self._compression), self.encoding, "surrogateescape"),
                    raw,
                )
        except UnicodeError:
            raise self._undecodable(str(self.path)) from None
        except OSError as error:
            fix = "Check its permissions" if error.errno else "Check that it is whole, and packed as its name says"
            raise UserError(f"Cannot read {self.path}: {error.strerror or error}. {fix}.") from None

    def _encoded(self, text: str, piece: Piece, first_line: int) -> bytes:
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            raise self._undecodable(self.place(piece, first_line + text.count("\n", 0, error.start))) from None

    @property
    def _compression(self) -> str | None:
        return COMPRESSIONS.get(self.path.suffix.lower()) if self.content is None else None

    def _undecodable(self, place: str) -> UserError:
        return UserError(
            f"{place}: not {self.encoding} text. Name its encoding with input.encoding, such as utf-16 or "
            "windows-1252. A compressed or Parquet file needs its extension."
        )


def _unwrapped(text: pl.Expr) -> pl.Expr:
    """Python's single quotes become CSV's. The brackets of Neo4j's `(:Type ...)` belong to a label, and stay."""
    in_quotes = text.str.extract(r'^"((?:[^"]|"")*)"[,;\s]*$').str.replace_all('""', '"', literal=True)
    in_brackets = pl.when(~text.str.contains(r"^\(\w*:\w+.*[})]\)?,\s*\[")).then(
        text.str.extract(r"^\s*(?:\d+[.)] |[-*] )?\[?[(\[{](.*?)[)\]}]\]?,?\s*$")
    )
    return pl.coalesce(in_quotes, in_brackets, text).str.replace_all(r"""(^|,\s*)'([^'"]*)'""", '${1}"${2}"')


def split_lines(content: bytes) -> pl.Series:
    """Files that were joined have a byte-order mark at each seam."""
    text = pl.Series("text", [content.removesuffix(b"\n")]).cast(pl.String)
    return text.str.split("\n").explode().str.strip_prefix("\ufeff")
