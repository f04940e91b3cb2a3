"""Triples by label as RDF."""

from functools import cache
from urllib.parse import quote

import polars as pl
from pyoxigraph import BlankNode, NamedNode, RdfFormat, Triple, serialize
from xxhash import xxh3_128_hexdigest

from kg_dist.core.errors import UserError
from kg_dist.store.graph import COLUMNS

DEFAULT_BASE = "http://example.org/"
# `Gene::7` and `wd:Q42` are IRIs by their syntax, but nobody means them as such.
_SCHEMES = ("urn:", "mailto:", "tag:", "tel:", "doi:", "info:", "did:", "geo:")


def checked_base(base: str | None) -> str:
    try:
        return NamedNode(base or DEFAULT_BASE).value
    except ValueError:
        raise UserError(f"The base {base!r} is not an absolute IRI. Give one such as {DEFAULT_BASE}.") from None


def as_ntriples(table: pl.DataFrame, base: str | None = None) -> bytes:
    """Each triple once. A label that is no IRI is percent-encoded, and follows the base."""
    start = checked_base(base)
    start += "" if start.endswith(("/", "#", ":", "_", "=")) else "/"

    @cache
    def named(label: str) -> NamedNode:
        try:
            if "://" in label or label.lower().startswith(_SCHEMES):
                return NamedNode(label)
        except ValueError:
            pass
        return NamedNode(start + quote(label, safe=""))

    def node(label: str) -> NamedNode | BlankNode:
        return BlankNode(f"b{xxh3_128_hexdigest(label.encode())}") if label.startswith("_:") else named(label)

    rows = table.select(COLUMNS).unique(maintain_order=True).iter_rows()
    triples = (Triple(node(head), named(relation), node(tail)) for head, relation, tail in rows)
    return serialize(triples, format=RdfFormat.N_TRIPLES) or b""
