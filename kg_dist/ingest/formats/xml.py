"""Checks XML before a parser that would expand its entities, or take a file that was cut short for a whole one."""

import re
from collections.abc import Iterable, Iterator
from xml.parsers import expat

from kg_dist.core.errors import UserError

_DECLARED_ENCODING = re.compile(rb"""^(\s*<\?xml[^>]*?)\s+encoding\s*=\s*["'][^"']*["']""")


def checked_xml(blocks: Iterable[bytes], name: str, longest_entity: int) -> Iterator[bytes]:
    """blocks: in UTF-8. longest_entity: OWL files abbreviate their namespaces so. No entity may come from outside."""
    lengths: dict[str, int] = {}

    def declare(entity: str, is_parameter: bool, text: str | None, *_: object) -> None:
        lengths[entity] = len(text or "") + sum(lengths.get(each, 0) for each in re.findall(r"&([^;]+);", text or ""))
        if text is None or is_parameter or lengths[entity] >= longest_entity:
            raise UserError(f"{name} declares the XML entity {entity[:40]!r}, which is not read. Write out its text.")

    checker = expat.ParserCreate()
    checker.EntityDeclHandler = declare
    for number, block in enumerate(blocks):
        content = block if number else _DECLARED_ENCODING.sub(rb"\1", block.lstrip(), count=1)
        checker.Parse(content, False)
        yield content
    checker.Parse(b"", True)
