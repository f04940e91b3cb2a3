"""Reads RDF with pyoxigraph: leniently, since DBpedia's and Wikidata's dumps break the rules for IRIs and literals."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast
from xml.parsers import expat

import polars as pl
from pyoxigraph import BlankNode, Literal, NamedNode, Quad, RdfFormat, parse

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns.names import Roles
from kg_dist.ingest.formats.descriptions import described_by_literals
from kg_dist.ingest.formats.lines import TextFile, split_lines
from kg_dist.ingest.formats.pieces import Piece, Tally
from kg_dist.ingest.formats.reader import Reader
from kg_dist.ingest.formats.statements import PARTS
from kg_dist.ingest.formats.xml import checked_xml
from kg_dist.ingest.sources.files import Source
from kg_dist.store.graph import COLUMNS

_BATCH = 2**16
_BYTE_ORDER_MARK = "\ufeff".encode()
# The parser gives `[]` a random 128-bit number in hexadecimal.
_RANDOM_ID = re.compile("[0-9a-f]{24,32}")
_LONGEST_XML_ENTITY = 500


class RdfReader(Reader):
    has_columns = False

    def __init__(self, source: Source, options: InputOptions, roles: Roles) -> None:
        super().__init__(source, options, roles)
        self._file = TextFile(source.file, options.encoding)

    def _triples(self, quads: Iterable[Quad], tally: Tally, unnamed: dict[int, int] | None = None) -> pl.DataFrame:
        """unnamed: the number of each blank node without a name so far, if the format has such nodes."""
        heads, relations, tails, literals = [], [], [], []
        keeps_literals = self.options.literals == "keep"
        for quad in quads:
            head, predicate, tail = self._label(quad.subject, unnamed), quad.predicate.value, quad.object
            is_dropped = isinstance(tail, Literal) and not (keeps_literals and tail.value.strip())
            if head and isinstance(tail, Literal):
                literals.append((head, predicate, tail.value, tail.language, tail.datatype.value))
            label = self._label(tail, unnamed)
            if head and (part := PARTS.get(predicate)):
                tally.statement_parts.append((head, part, None if is_dropped and part == "tail" else label))
            if is_dropped:
                tally.left_out["literals"] += 1
            elif head and label:
                heads.append(head)
                relations.append(predicate or "<>")
                tails.append(label)
            else:
                tally.left_out["triple_terms"] += 1
        if literals and len(described := described_by_literals(literals)):
            tally.descriptions.append(described)
        return pl.DataFrame([heads, relations, tails], schema=dict.fromkeys(COLUMNS, pl.String), orient="col")

    def _label(self, node: object, unnamed: dict[int, int] | None) -> str | None:
        """None for a triple."""
        if not isinstance(node, BlankNode):
            return node.value or "<>" if isinstance(node, NamedNode | Literal) else None
        name = node.value
        if unnamed is not None and _RANDOM_ID.fullmatch(name):
            name = f"[{unnamed.setdefault(int(name, 16), len(unnamed))}]"
        return f"_:{name}{self.source.blank_suffix}"


class NTriplesReader(RdfReader):
    """N-Quads too, of which N-Triples is a part."""

    def pieces(self) -> list[Piece]:
        return self._file.pieces()

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        for first, content in self._file.blocks(piece, tally):
            lines = split_lines(content).to_frame().with_row_index("line", first)
            lines = lines.filter(pl.col("text").str.contains(r"^\s*[^\s#]"))
            bad: list[tuple[int, str, str]] = []
            quads = self._statements(lines, bad)
            self._leave_out(pl.DataFrame(bad, ["line", "text", "reason"], orient="row"), len(lines), piece, tally)
            yield self._triples(quads, tally)

    def _statements(self, lines: pl.DataFrame, bad: list[tuple[int, str, str]]) -> list[Quad]:
        try:
            quads = list(parse(lines["text"].str.join("\n").item(), RdfFormat.N_QUADS, lenient=True))
            # A lenient parser lets an unclosed quote swallow the lines below it.
            if len(quads) == len(lines):
                return quads
            reason = "more than one statement"
        except (SyntaxError, MemoryError) as error:
            reason = _reason(error)
        if len(lines) > 1:
            return [quad for part in lines.iter_slices(-(-len(lines) // 16)) for quad in self._statements(part, bad)]
        line, text = lines.row(0)
        if re.match(r"@|PREFIX", text) and self.options.bad_rows == "refuse":
            raise Misreading(
                f"{self.source.name}, line {line}: this is Turtle, and not N-Triples", {"format": "turtle"}
            )
        bad.append((line, text, reason))
        return []

    def _fault(self, row: dict[str, Any], piece: Piece) -> str:
        return f"{self._file.place(piece, row['line'])}: {row['reason']} in {row['text'][:80]!r}"


class TurtleReader(RdfReader):
    """A statement may span lines, so nothing can be read with trust after a fault, and none is skipped."""

    _FORMAT = RdfFormat.TRIG
    _FIX = "Mend it. If each line is one whole triple, input.format=ntriples input.bad_rows=skip leaves it out."

    def _rows(self, piece: Piece, tally: Tally) -> Iterator[pl.DataFrame]:
        unnamed: dict[int, int] = {}
        try:
            quads = parse(cast(IO[bytes], _Stream(self._content(piece, tally))), self._FORMAT, lenient=True)
            while batch := list(itertools.islice(quads, _BATCH)):
                yield self._triples(batch, tally, unnamed)
        except (SyntaxError, MemoryError, expat.ExpatError) as error:
            place = self._file.place(piece, line) if (line := getattr(error, "lineno", None)) else self.source.name
            raise UserError(f"{place}: {_reason(error)}. {self._FIX}") from None

    def _content(self, piece: Piece, tally: Tally) -> Iterator[bytes]:
        for _, content in self._file.blocks(piece, tally):
            yield content.removeprefix(_BYTE_ORDER_MARK).replace(b"\n" + _BYTE_ORDER_MARK, b"\n")


class RdfXmlReader(TurtleReader):
    _FORMAT = RdfFormat.RDF_XML
    _FIX = "Check that it is whole, and RDF/XML. If it is another format, set input.format."

    def _content(self, piece: Piece, tally: Tally) -> Iterator[bytes]:
        return checked_xml(super()._content(piece, tally), self.source.name, _LONGEST_XML_ENTITY)


class JsonLdReader(TurtleReader):
    _FORMAT = RdfFormat.JSON_LD
    _FIX = "Mend it. A context is never fetched, so put it in the file, or convert that to N-Triples."

    def _content(self, piece: Piece, tally: Tally) -> Iterator[bytes]:
        yield self._file.document("Convert it to N-Triples")
        tally.bytes_read = self.source.size


class _Stream(io.RawIOBase):
    """Blocks as one binary file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = filter(None, blocks), io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if not (content := self._block.read(size)):
            self._block = io.BytesIO(next(self._blocks, b""))
        return content or self._block.read(size)


def _reason(error: Exception) -> str:
    """Without the parser's own place, which counts from the start of a block."""
    reason = re.sub(r"^Parser error [^:]*: |: line \d+, column \d+$", "", str(error.args[0]))[:120].rstrip(".")
    return reason if reason[1:2].isupper() else reason[:1].lower() + reason[1:]
