"""Which reader takes which source."""

import re
from contextlib import suppress

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns.checks import check_columns
from kg_dist.ingest.columns.names import EDGES, ENTITIES, TRIPLES, Roles, quoted
from kg_dist.ingest.columns.signs import is_matrix
from kg_dist.ingest.formats.columnar import FrameReader, ParquetReader
from kg_dist.ingest.formats.delimited import DelimitedReader
from kg_dist.ingest.formats.documents import open_document, open_matrix
from kg_dist.ingest.formats.graphml import read_graphml
from kg_dist.ingest.formats.json_document import is_document, read_json
from kg_dist.ingest.formats.json_lines import JsonLinesReader
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.openke import OpenKeReader
from kg_dist.ingest.formats.rdf import JsonLdReader, NTriplesReader, RdfReader, RdfXmlReader, TurtleReader
from kg_dist.ingest.formats.reader import Reader, options_for_entities
from kg_dist.ingest.formats.sparql import SparqlReader
from kg_dist.ingest.formats.workbook import read_sheets
from kg_dist.ingest.sources.files import FORMATS, Source, extension, openke_tables

_READERS: dict[str, type[Reader]] = {
    "delimited": DelimitedReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
    "ntriples": NTriplesReader,
    "turtle": TurtleReader,
    "rdfxml": RdfXmlReader,
    "jsonld": JsonLdReader,
}
_CYPHER = "Run the Cypher script in Neo4j, and export the links as CSV"
# Some of these could pass for delimited text, and be misread.
_NOT_READ = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save the sheet as .xlsx or CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".xz", ".7z", ".rar", ".lz4"), "Unpack it first"),
    **dict.fromkeys((".hdt", ".obo", ".owx", ".ofn"), "Convert it to N-Triples"),
    **dict.fromkeys((".cypher", ".cql", ".cyp"), _CYPHER),
    **dict.fromkeys(
        (".gml", ".gexf", ".dot", ".gv", ".mtx", ".sql", ".db", ".sqlite", ".feather", ".arrow", ".pkl", ".npy", ".pt"),
        "Export its edges as CSV or Parquet",
    ),
}
_FIRST_LINES = {
    "ntriples": r"(<[^>]*>|_:\S+)\s+<[^>]*>\s+\S.*\.$",
    "turtle": r"(@prefix|@base|PREFIX)\s+(\S*:\s*)?<",
    "graphml": r"(?s)<.*<graphml|<graphml",
    "rdfxml": r"<\?xml |<rdf:RDF",
    "jsonl": r"""\{\s*(".*":|\n)|\[\s*([{\[\n]|".*"\s*\]$)""",
}


def open_reader(source: Source, options: InputOptions, roles: Roles = TRIPLES, is_checked: bool = True) -> Reader:
    """is_checked: whether columns that would be misread are refused."""
    reader = _opened(source, options, EDGES if options.relation else roles)
    if (
        options.relation
        and reader.table
        and reader.selection.is_guessed
        and is_matrix(reader.table.rows, reader.header)
    ):
        reader = open_matrix(reader)
    if reader.table and is_checked:
        check_columns(reader.table, reader.selection)
    reader.table = None
    return reader


def _opened(source: Source, options: InputOptions, roles: Roles) -> Reader:
    if source.frame is not None:
        return FrameReader(source, options, roles, source.frame)
    if not options.format and openke_tables(source.file):
        return OpenKeReader(source, options, roles)
    file = TextFile(source.file, options.encoding)
    form = options.format or _format_of(file, options)
    if form == "xlsx":
        return _open_workbook(source, options, roles)
    if form == "graphml":
        return open_document(source, options, roles, *read_graphml(file))
    if form == "jsonl" and is_document(file, options):
        return open_document(source, options, roles, *read_json(file, options, roles))
    if issubclass(_READERS[form], RdfReader) and not roles.are_triples:
        raise UserError(f"{source.name} is RDF, but this must be a table: delimited text, JSONL or Parquet.")
    first = file.start(1, options.skip_rows) if form == "delimited" and options.header is not False else []
    is_sparql = any(re.fullmatch(r"\?\w+(\t\?\w+)+", line) for line in first)
    return (SparqlReader if is_sparql else _READERS[form])(source, options, roles)


def _format_of(file: TextFile, options: InputOptions) -> str:
    """By its extension, unless its start shows that this is misleading."""
    if (suffix := extension(file.path)) in _NOT_READ:
        raise UserError(f"{file.path}: kg-dist does not read {suffix} files. {_NOT_READ[suffix]}.")
    form = FORMATS.get(suffix, "delimited")
    if suffix != ".xml" and (form != "delimited" or options.delimiter or suffix in (".csv", ".tsv")):
        return form
    start = "\n".join(file.start(3, options.skip_rows))
    if re.search(r"(?m)^(CREATE|MERGE|MATCH) ?\(\w*[:) ]", start):
        raise UserError(f"{file.path} is no table. {_CYPHER}.")
    found = next((name for name, pattern in _FIRST_LINES.items() if re.match(pattern, start, re.MULTILINE)), form)
    if found != form and suffix != ".xml":
        cause = f"{file.path}: it does not look like delimited text"
        raise Misreading(cause, {"format": found}, "If it is, give input.format=delimited instead")
    return found


def _open_workbook(source: Source, options: InputOptions, roles: Roles) -> Reader:
    """Beside the sheet of links there may be one of nodes."""
    sheets, as_csv = read_sheets(source), {"delimiter": ",", "quoting": True}
    nodes = {}
    for name, content in sheets.items() if len(sheets) > 1 else ():
        with suppress(UserError):
            reader = DelimitedReader(source, options_for_entities(options, **as_csv), ENTITIES, content)
            if not reader.selection.is_guessed and not EDGES.recognise(reader.header or ()):
                nodes[name] = reader
    wanted = list(nodes) if roles == ENTITIES and nodes else [name for name in sheets if name not in nodes]
    if len(wanted) > 1 or len(nodes) > 1:
        raise UserError(f"{source.name} has the sheets {quoted(list(sheets))}. Save the one to read by itself.")
    reader = DelimitedReader(source, options.model_copy(update=as_csv), roles, sheets[wanted[0]] if wanted else b"")
    reader.nodes = next(iter(nodes.values()), None)
    return reader
