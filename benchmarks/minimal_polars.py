"""The peer of `prepare.py`: the least that prepares a clean file in memory. No split, no neighbours and no checks.

Usage: python benchmarks/minimal_polars.py FILE --out FOLDER
"""

import sys
from pathlib import Path

import polars as pl


def main(file: Path, out: Path) -> None:
    columns = dict.fromkeys(("head", "relation", "tail"), pl.String)
    rows = pl.read_csv(file, separator="\t", has_header=False, schema=columns, quote_char=None)
    entities = pl.concat([rows["head"], rows["tail"]]).unique().to_frame("label").with_row_index("id")
    relations = rows["relation"].unique().to_frame("label").with_row_index("id")
    triples = rows.lazy()
    for column, table in (("head", entities), ("relation", relations), ("tail", entities)):
        triples = triples.join(table.lazy(), left_on=column, right_on="label").drop(column).rename({"id": column})
    distinct = triples.unique().collect()
    counts = distinct.group_by(id="relation").agg(pl.len(), pl.col("head", "tail").n_unique())
    out.mkdir()
    entities.write_parquet(out / "entities.parquet")
    relations.join(counts, on="id").write_parquet(out / "relations.parquet")
    distinct.write_parquet(out / "triples.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[3]))
