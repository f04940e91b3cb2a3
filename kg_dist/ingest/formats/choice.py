"""Which reader takes which source."""

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.formats.columnar import FrameReader, ParquetReader
from kg_dist.ingest.columns.names import EDGES, TRIPLES, Roles
from kg_dist.ingest.formats.delimited import DelimitedReader
from kg_dist.ingest.formats.json_document import JsonDocumentReader, is_one_document
from kg_dist.ingest.formats.json_lines import JsonLinesReader
from kg_dist.ingest.formats.openke import OpenKeReader
from kg_dist.ingest.formats.rdf import JsonLdReader, NTriplesReader, RdfReader, RdfXmlReader, TurtleReader
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.sources.files import FORMATS, Source, extension, openke_tables
from kg_dist.ingest.formats.sparql import SparqlReader, is_sparql_result

_READERS: dict[str, type[Reader]] = {
    "delimited": DelimitedReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
    "ntriples": NTriplesReader,
    "turtle": TurtleReader,
    "rdfxml": RdfXmlReader,
    "jsonld": JsonLdReader,
}
# Some of these could pass for delimited text, and be misread.
_NOT_READ = {
    **dict.fromkeys((".xls", ".xlsx", ".xlsm", ".ods", ".numbers"), "Save the sheet as CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".xz", ".7z", ".rar", ".lz4"), "Unpack it first"),
    **dict.fromkeys((".hdt", ".obo", ".owx", ".ofn"), "Convert it to N-Triples"),
    **dict.fromkeys(
        (".graphml", ".gml", ".gexf", ".dot", ".sql", ".db", ".sqlite", ".feather", ".arrow", ".pkl", ".npy", ".pt"),
        "Export its edges as CSV or Parquet",
    ),
}


def open_reader(source: Source, options: InputOptions, roles: Roles = TRIPLES) -> Reader:
    roles = EDGES if options.relation else roles
    if source.frame is not None:
        return FrameReader(source, options, roles)
    suffix = extension(source.file)
    if not options.format:
        if openke_tables(source.file):
            return OpenKeReader(source, options, roles)
        if suffix in _NOT_READ:
            raise UserError(f"{source.name}: kg-dist does not read {suffix} files. {_NOT_READ[suffix]}.")
    reader = _READERS[options.format or FORMATS.get(suffix, "delimited")]
    if issubclass(reader, RdfReader) and not roles.are_triples:
        raise UserError(f"{source.name} is RDF, but this must be a table: delimited text, JSONL or Parquet.")
    if reader is JsonLinesReader and is_one_document(source, options):
        reader = JsonDocumentReader
    elif reader is DelimitedReader and is_sparql_result(source, options):
        reader = SparqlReader
    return reader(source, options, roles)
