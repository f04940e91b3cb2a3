"""Reads the results of a SPARQL query as TSV: a table whose header names variables, and whose cells are RDF terms."""

from collections.abc import Iterator

import polars as pl
from pyoxigraph import Literal, RdfFormat, parse

from kg_dist.config.schema import InputOptions
from kg_dist.ingest.columns.names import Roles
from kg_dist.ingest.formats.delimited import DelimitedReader
from kg_dist.ingest.formats.descriptions import described_by_literals
from kg_dist.ingest.formats.pieces import Piece, Tally
from kg_dist.ingest.sources.files import Source

_NODE = r"^(<.*>|_:.*)$"


class SparqlReader(DelimitedReader):
    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        layout = {"header": True, "delimiter": "\t", "quoting": False}
        super().__init__(source, options.model_copy(update=layout), roles)

    def _checked(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        return super()._checked(rows.with_columns(_texts(rows[name]) for name in self.selection.extra_columns), tally)

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        for rows in super()._rows(piece, tally):
            if self.roles.are_triples:
                rows = self._without_literals(rows, tally)
            labels = [name for name in self._wanted if name in self.roles.names or name.endswith("'s type")]
            yield rows.with_columns(self._labels_of(rows[name]) for name in labels)

    def _without_literals(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        is_literal = ~rows["tail"].str.contains(_NODE)
        if "relation" in rows.columns:
            own = rows.filter(is_literal)
            found = zip(self._labels_of(own["head"]), _texts(own["relation"]), map(_literal, own["tail"]), strict=True)
            literals = [(head, iri, each.value, each.language, each.datatype.value) for head, iri, each in found]
            if literals and len(described := described_by_literals(literals)):
                tally.descriptions.append(described)
        if self.options.literals == "keep":
            is_literal &= rows["tail"].str.contains(r'^"\s*"([@^]|$)')
        tally.left_out["literals"] += int(is_literal.sum())
        return rows.filter(~is_literal)

    def _labels_of(self, terms: pl.Series) -> pl.Series:
        return _texts(terms).zip_with(~terms.str.starts_with("_:").fill_null(False), terms + self.source.blank_suffix)


def _texts(terms: pl.Series) -> pl.Series:
    """IRIs without their brackets, and literals' values."""
    quoted = terms.filter(terms.str.contains("^[\"']")).unique()
    values = pl.Series([_literal(term).value for term in quoted], dtype=pl.String)
    bare = terms.str.replace(r"^<(.+)>$", "${1}")
    return terms.replace_strict(quoted, values, default=None, return_dtype=pl.String).fill_null(bare)


def _literal(term: str) -> Literal:
    """Endpoints are loose with escapes, so a term that does not parse is kept as it stands."""
    try:
        (statement,) = parse(f"<s:> <p:> {term} .", RdfFormat.TURTLE, lenient=True)
    except (SyntaxError, ValueError):
        return Literal(term)
    return statement.object if isinstance(statement.object, Literal) else Literal(term)
