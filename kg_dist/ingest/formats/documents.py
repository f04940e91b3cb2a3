"""Sources that are read whole: the links and the nodes of a document, and an adjacency matrix."""

from dataclasses import replace

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.columns.extra import numbers
from kg_dist.ingest.columns.names import EDGES, ENTITIES, Roles
from kg_dist.ingest.formats.columnar import FrameReader
from kg_dist.ingest.formats.reader import Reader, options_for_entities
from kg_dist.ingest.sources.files import Source

LARGEST_MATRIX = 5000


def open_document(
    source: Source, options: InputOptions, roles: Roles, links: pl.DataFrame, nodes: pl.DataFrame
) -> Reader:
    if roles == ENTITIES:
        return FrameReader(source, options, roles, nodes if len(nodes) else links)
    reader = FrameReader(source, options, roles, links)
    ends = [at for at in reader.selection.positions[:: len(roles.names) - 1] if at is not None and at < links.width]
    if len(nodes) and len(ends) == 2:
        # The links may name a node by its id, by its name, or as in D3 by its place.
        nodes = nodes.with_columns(
            pl.int_range(pl.len()).alias("node id" if ENTITIES.recognise(nodes.columns) is None else "_")
        )
        if ENTITIES.recognise(nodes.columns):
            own = options_for_entities(options, bad_rows="skip")
            labels = pl.concat([links.to_series(at).alias("") for at in ends])
            reader.nodes = FrameReader(replace(source, known=labels), own, ENTITIES, nodes)
            reader.nodes.source = source
    return reader


def open_matrix(table: Reader) -> Reader:
    """Each cell that is not 0 links its row to its column. Without a header, their positions are the labels."""
    if table.selection.width > LARGEST_MATRIX + 1:
        raise UserError(f"{table.source.name} is a matrix of over {LARGEST_MATRIX:,} columns. Give its links as rows.")
    rows = table.sample(2 * LARGEST_MATRIX**2)[int(table.header_is_row) :].select(pl.all().str.strip_chars())
    names = table.header or ["", *rows.columns]
    heads = rows.drop_in_place("0") if table.header else pl.int_range(len(rows), eager=True).cast(pl.String)
    links = []
    for name, column in zip(names[1:], rows, strict=True):
        values = numbers(column.str.replace(",", "."))
        for text in column.filter(values.is_null() & (column != "")).head(1):
            raise UserError(f"{table.source.name}: the matrix has {text[:40]!r} under {name[:40]!r}. Make it a number.")
        links.append(heads.filter(values != 0).to_frame("head").with_columns(tail=pl.lit(name)))
    return FrameReader(table.source, table.options, EDGES, pl.concat(links))
