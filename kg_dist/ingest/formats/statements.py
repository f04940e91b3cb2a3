"""Statements about statements. A first reading finds the labels that stand for statements; a second leaves them out."""

import polars as pl

from kg_dist.ingest.formats.pieces import Tally
from kg_dist.store.graph import COLUMNS

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_VOCABULARIES = {
    _RDF: ("subject", "predicate", "object", None),
    "https://w3id.org/biolink/vocab/": ("subject", "predicate", "object", "negated"),
    "http://purl.org/oban/association_has_": ("subject", "predicate", "object", None),
    "http://www.w3.org/2002/07/owl#annotated": ("Source", "Property", "Target", None),
}
PARTS = {_RDF + "reifies": "reifies"} | {
    prefix + word: part
    for prefix, words in _VOCABULARIES.items()
    for word, part in zip(words, (*COLUMNS, "negated"), strict=True)
    if word
}
"""By predicate, the part of a statement that its object is."""


def find_statements(tallies: list[list[Tally]]) -> tuple[pl.Series, pl.DataFrame]:
    """tallies: by source. Returns the sorted hashes of the statements' labels, and the triples that they state.

    A triple has `minus`, and the number of the `source` that gave its head.
    """
    parts = pl.DataFrame(
        [(*part, number) for number, own in enumerate(tallies) for tally in own for part in tally.statement_parts],
        schema={"node": pl.String, "part": pl.String, "value": pl.String, "source": pl.Int64},
        orient="row",
    )
    stated = parts.filter(part="head").select("node", "source", head="value")
    for part in COLUMNS[1:]:
        stated = stated.join(parts.filter(part=part).select("node", pl.col("value").alias(part)), on="node")
    negated = parts.filter(pl.col("value").str.to_lowercase().is_in(["true", "1"]), part="negated")["node"]
    nodes = pl.concat([stated["node"], parts.filter(part="reifies")["node"]]).hash()
    hashes = pl.concat([nodes, *(each for own in tallies for tally in own for each in tally.statement_hashes)])
    triples = stated.select(*COLUMNS, "source", minus=pl.col("node").is_in(negated.implode()))
    return hashes.sort(), triples.drop_nulls().unique().sort(pl.all())


def without_statements(rows: pl.DataFrame, hashes: pl.Series, tally: Tally) -> pl.DataFrame:
    ends = (rows[end].hash() for end in ("head", "tail"))
    is_head, is_tail = (hashes[hashes.search_sorted(end).clip(upper_bound=len(hashes) - 1)] == end for end in ends)
    tally.left_out["triple_terms"] += int((is_head | is_tail).sum())
    return rows.filter(~(is_head | is_tail))
