"""What sources say about entities: names, types, descriptions and numbers."""

from typing import Any

import polars as pl

from kg_dist.ingest.columns.signs import OTHER_DATE

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("label", "name", "type", "description", "attribute"), pl.String),
        "value": pl.Float64,
        "rank": pl.UInt8,
    }
)
"""A row says any of these. Of an entity's names or descriptions, one with the lowest rank is kept."""
FROM_TABLE, FROM_ALIAS, FROM_ENDS = 0, 200, 255
LONGEST_DESCRIPTION = 2000
"""Characters. The rest is cut off."""
_SKOS, _RDFS = "http://www.w3.org/2004/02/skos/core#", "http://www.w3.org/2000/01/rdf-schema#"
_PREDICATES = {
    "name": (_SKOS + "prefLabel", _RDFS + "label", "http://schema.org/name", "https://w3id.org/biolink/vocab/name"),
    "description": (
        _SKOS + "definition",
        "http://purl.obolibrary.org/obo/IAO_0000115",
        "http://schema.org/description",
        "http://purl.org/dc/terms/description",
        "http://purl.org/dc/elements/1.1/description",
        "https://w3id.org/biolink/vocab/description",
        _RDFS + "comment",
        "http://dbpedia.org/ontology/abstract",
    ),
}
_OF_NUMBERS = r"(?i)#(.*(int|integer|long|short)|decimal|double|float|date|dateTime|gYear(Month)?)$|/datatype/"

RdfLiteral = tuple[str, str, str, str | None, str]
"""Its subject, predicate, value, language and datatype."""


def as_descriptions(rows: pl.DataFrame, rank: Any) -> pl.DataFrame:
    """With nulls for the columns that the rows lack."""
    rows = pl.concat([SCHEMA.to_frame(), rows.with_columns(rank=pl.lit(rank).cast(pl.UInt8))], how="diagonal_relaxed")
    return rows.select(SCHEMA.names()).with_columns(pl.col("description").str.head(LONGEST_DESCRIPTION))


def described_by_literals(literals: list[RdfLiteral]) -> pl.DataFrame:
    """English comes first, then no language, and then any other."""
    schema = dict.fromkeys(("label", "attribute", "text", "language", "datatype"), pl.String)
    rows = pl.DataFrame(literals, schema, orient="row").with_columns(pl.col("text").str.strip_chars())
    language = (
        pl.when(pl.col("language").is_null())
        .then(1)
        .when(pl.col("language").str.contains("(?i)^en(-|$)"))
        .then(0)
        .otherwise(2)
    )
    parts = [described_by_numbers(rows.filter(pl.col("datatype").str.contains(_OF_NUMBERS)))]
    for column, iris in _PREDICATES.items():
        own = rows.filter(pl.col("attribute").is_in(iris), pl.col("text") != "")
        ranks = own.select(
            1 + len(iris) * language + pl.col("attribute").replace_strict(iris, range(len(iris)), return_dtype=pl.Int32)
        )
        parts.append(as_descriptions(own.select("label", pl.col("text").alias(column)), ranks.to_series()))
    return pl.concat(parts)


def described_by_numbers(rows: pl.DataFrame) -> pl.DataFrame:
    """rows: `label`, `attribute` and `text`. A date becomes a year with a fraction, and other text is left out."""
    text = pl.col("text").str.strip_chars()
    date = text.str.extract_groups(r"^\+?(-?\d{1,4})-(\d\d)(?:-(\d\d))?").struct
    year, month, day = (date[at].cast(pl.Float64) for at in range(3))
    in_years = year + (month - 1).clip(0) / 12 + (day.fill_null(1) - 1).clip(0) / 365
    # Day and month could be either way round, and the year is enough.
    year_alone = pl.when(text.str.contains(OTHER_DATE)).then(
        text.str.extract(r"(\d{4})").cast(pl.Float64, strict=False)
    )
    has_decimal_commas = text.str.contains(r"^[-+]?(0,\d+|[\d.]+,(\d\d?|\d{4,}))$").any().over("attribute")
    with_point = text.str.replace_all(".", "", literal=True).str.replace(",", ".")
    number = pl.when(has_decimal_commas).then(with_point).otherwise(text.str.replace_all(",", ""))
    value = pl.coalesce(in_years, year_alone + 0.5, number.cast(pl.Float64, strict=False))
    return as_descriptions(
        rows.select("label", "attribute", value=value).filter(pl.col("value").is_finite()), FROM_TABLE + 1
    )


def described_by_type(ends: pl.DataFrame) -> pl.DataFrame:
    """ends: `label` and `type`."""
    return as_descriptions(ends.filter(pl.col("type") != "").unique(), FROM_ENDS)
