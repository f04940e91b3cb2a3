"""Turns an Excel workbook's sheets into CSV.

That takes a process of its own with a cap on its memory, which is this file as a script: a tiny workbook with one cell
in a far corner would make calamine fill a grid of billions.
"""

import io
import json
import subprocess
import sys
import zipfile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kg_dist.ingest.sources.files import Source

LARGEST_WORKBOOK, _MOST_MEMORY = 128 * 2**20, 2**31
"""Unpacked."""


def read_sheets(source: "Source") -> dict[str, bytes]:
    """By name, those that are visible and not empty."""
    from kg_dist.core.errors import UserError

    too_large = UserError(f"{source.name} is past the limit of 128 MiB, unpacked. Save its sheet as CSV.")
    if source.size > LARGEST_WORKBOOK:
        raise too_large
    content = source.file.read_bytes()
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > LARGEST_WORKBOOK:
            raise too_large
    except zipfile.BadZipFile:
        raise UserError(f"{source.name} is no workbook. Check that it is whole, and has no password.") from None
    done = subprocess.run([sys.executable, "-P", __file__], input=content, capture_output=True, check=False)
    if done.returncode < 0 or b"MemoryError" in done.stderr:
        raise too_large
    if done.returncode:
        cause = done.stderr.decode(errors="replace").rpartition("Error: ")[2].strip().partition("\n")[0][:200]
        raise UserError(f"Cannot read {source.name}: {cause}. Save its sheet as CSV.")
    return {name: text.encode() for name, text in json.loads(done.stdout).items()}


def _sheets_as_csv(content: bytes) -> dict[str, str]:
    import fastexcel
    import polars as pl

    if sys.platform == "linux":
        import resource

        most = min(_MOST_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[0] % 2**64)
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    book, sheets = fastexcel.read_excel(content), {}
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.visible == "visible" and sheet.width:
            cells = pl.DataFrame(sheet).select(pl.all().str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}"))
            sheets[name] = cells.write_csv(include_header=False)
    if sum(map(len, sheets.values())) > LARGEST_WORKBOOK:
        raise MemoryError
    return sheets


if __name__ == "__main__":
    json.dump(_sheets_as_csv(sys.stdin.buffer.read()), sys.stdout)
