"""A text file, compressed or not, as blocks of numbered lines."""

import io
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from kg_dist.errors import UserError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
LONGEST_LINE = 16 * 2**20
BLOCK = 8 * 2**20


def numbered_lines(file: Path, encoding: str) -> Iterator[pl.DataFrame]:
    """Frames of `line`, counted as an editor does, and `text`."""
    undecodable = (
        f"{file} is not {encoding} text. Name its encoding with input.encoding, such as utf-16 or windows-1252."
    )
    try:
        with (
            file.open("rb") as raw,
            io.TextIOWrapper(pa.input_stream(raw, COMPRESSIONS.get(file.suffix.lower())), encoding) as stream,
        ):
            first = 1
            while block := stream.read(BLOCK):
                block += stream.readline(LONGEST_LINE + 1)
                if "\0" in block:
                    raise UserError(undecodable)
                texts = pl.Series("text", [block.removesuffix("\n")]).str.split("\n").explode()
                lines = texts.str.strip_prefix("\ufeff").to_frame().with_row_index("line", first)
                for line in lines.filter(pl.col("text").str.len_bytes() > LONGEST_LINE)["line"]:
                    raise UserError(f"{file}, line {line}: longer than 16 MiB. Each triple needs a line of its own.")
                yield lines
                first += len(lines)
    except UnicodeError:
        raise UserError(undecodable) from None
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}. Check that it is whole.") from None
