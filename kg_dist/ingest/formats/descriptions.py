"""What sources of triples say about their entities: RDF's display names, and the types beside an edge's ends."""

import polars as pl

SCHEMA = pl.Schema({"label": pl.String, "name": pl.String, "type": pl.String, "rank": pl.UInt8})
"""Of an entity's names or types, one with the lowest rank is kept."""
FROM_TABLE, FROM_ENDS = 0, 255
NAMING_PREDICATES = ("http://www.w3.org/2004/02/skos/core#prefLabel", "http://www.w3.org/2000/01/rdf-schema#label")

Naming = tuple[str, str, int]
"""A label, a display name and its rank."""


def naming(label: str, predicate: str, name: str, language: str | None) -> Naming:
    """English comes first, then no language, and then any other."""
    place = 1 if not language else 0 if language.lower().partition("-")[0] == "en" else 2
    return label, name.strip(), 1 + 2 * place + NAMING_PREDICATES.index(predicate)


def described_by_name(namings: list[Naming]) -> pl.DataFrame:
    rows = pl.DataFrame(namings, schema={name: SCHEMA[name] for name in ("label", "name", "rank")}, orient="row")
    best = rows.filter(pl.col("name") != "").sort("rank", "name").unique("label", keep="first")
    return best.with_columns(type=pl.lit(None, pl.String)).select(SCHEMA.names())


def described_by_type(ends: pl.DataFrame) -> pl.DataFrame:
    """ends: `label` and `type`."""
    typed = ends.filter(pl.col("type") != "").unique()
    return typed.with_columns(name=pl.lit(None, pl.String), rank=pl.lit(FROM_ENDS, pl.UInt8)).select(SCHEMA.names())
