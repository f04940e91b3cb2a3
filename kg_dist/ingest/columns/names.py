"""Which columns hold head, relation and tail, or an entity's label, name and type."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kg_dist.core.errors import UserError, nearest
from kg_dist.store.graph import COLUMNS

Positions = tuple[int | None, ...]

_FAMILIES = (
    ("head", "relation", "tail"),
    ("subject", "predicate", "object"),
    ("node1", "label", "node2"),
    ("startid", "type", "endid"),
    ("h", "r", "t"),
    ("s", "p", "o"),
)
_ENDS = (
    ("head", "tail"), ("subject", "object"), ("node1", "node2"), ("source", "target"), ("src", "dst"), ("from", "to"),
    ("source", "destination"), ("src", "dest"), ("src", "tgt"), ("subj", "obj"), ("sub", "obj"), ("start", "end"),
    ("entity1", "entity2"), ("outv", "inv"),
    ("entity", "other"), ("e1", "e2"), ("lhs", "rhs"), ("origin", "destination"),
)  # fmt: skip
_SURE_RELATION_WORDS = ("relation", "predicate", "relationship", "rel", "pred", "metaedge", "etype", "verb", "labele")
_RELATION_WORDS = (*_SURE_RELATION_WORDS, "interaction", "property", "edge", "link", "type", "label", "kind")
_ENDINGS = ("", "type", "id", "uri", "iri", "entity", "node", "nodeid", "name", "label")
# `source_type` describes an end, while `edge_type` is the relation.
_END_ENDINGS = tuple(ending for ending in _ENDINGS if ending != "type")
_ENTITY_WORDS = (
    ("id", "entityid", "nodeid", "entity", "node", "iri", "uri", "curie", "identifier", "label"),
    ("name", "displayname", "entityname", "nodename", "title", "label"),
    ("neo4jlabel", "labelv", "labels", "type", "entitytype", "nodetype", "kind", "category", "class", "group"),
)
# Neo4j writes `:START_ID`, `person:START_ID(Person)` or `name:string`.
_ID_WORDS, _TYPE_WORDS = "nodeid|entityid|index|idx|id|uri|iri|name|key", "type|kind|category|class|table"
_NOT_OF_NAME = r"\(.*|:[sS]tring\b|\.value$|^(data|properties|attributes)\.|^(node|edge)def>| (VARCHAR|DOUBLE|INTEGER)"
_OF_ONE_KIND = "parent|child|follow|friend|manager|sender|receiver|recipient|calle[er]|cit(ed|ing)|other|related"
_NEO4J = re.compile(r":(START_ID|END_ID|TYPE|ID|LABEL)(\(.*\))?\W*$", re.IGNORECASE)


class Roles(NamedTuple):
    """The columns wanted from a table."""

    names: tuple[str, ...]
    required: int
    """How many of them, from the first, no row may lack."""
    fewest_fields: int
    option: str
    recognise: Callable[[Sequence[str]], Positions | None]
    """The positions that a row gives if it is a header with names in common use."""
    gaps: int = 0
    """How many of the required ones a row may lack after all."""

    @property
    def are_triples(self) -> bool:
        return self in (TRIPLES, EDGES)

    def choose(self, source: str, columns: Sequence[int | str], row: Sequence[str]) -> Positions:
        """The positions of the columns that the user chose, by number or by their name in `row`."""
        chosen = [
            None
            if column == "" and (place >= self.required or self.gaps)
            else position_of(source, self.option, column, row)
            for place, column in enumerate(columns)
        ]
        # One column may give an entity both its label and its name.
        if self != ENTITIES and len(set(chosen) - {None}) + chosen.count(None) < len(chosen):
            raise UserError(f"{source}: {self.option} gives one column twice. Choose different ones.")
        return (*chosen, *[None] * (len(self.names) - len(chosen)))


def find_name(name: str, row: Sequence[str]) -> int | None:
    spellings: tuple[Callable[[str], str], ...] = (str, lambda text: text.strip(' \t"#').casefold())
    return next((at for spell in spellings for at, field in enumerate(row) if spell(field) == spell(name)), None)


def position_of(source: str, option: str, column: int | str, row: Sequence[str]) -> int:
    if isinstance(column, int):
        if column >= len(row):
            raise UserError(f"{source} has {len(row)} columns, so {option} takes 0 to {len(row) - 1}.")
        return column
    if (position := find_name(column, row)) is None:
        raise UserError(
            f"{source} has no column {column!r} for {option}. Its columns are {quoted(row, 20)}."
            + "".join(f" Did you mean {name[:40]!r}?" for name in nearest(column, row))
        )
    return position


def quoted(fields: Sequence[str], most: int = 8) -> str:
    return ", ".join(repr(field[:40]) for field in fields[:most]) + (", ..." if len(fields) > most else "")


def relation_columns(row: Sequence[str], are_sure: bool = False) -> list[int]:
    """Those whose names are in common use for a relation, the likeliest first. are_sure: and for nothing else."""
    return _places(_plain_names(row), _SURE_RELATION_WORDS if are_sure else _RELATION_WORDS, _ENDINGS)


def is_family(row: Sequence[str]) -> bool:
    return _family(_plain_names(row)) is not None


def thing_named(name: str) -> str:
    """`user` for `userId`, `user_2` and `src_user`."""
    words = re.findall(r"[^\W\d_][^\W\dA-Z_]*", re.sub(r"[A-Z]{2,}", lambda run: run[0].title(), name))
    sides = {*itertools.chain(*_ENDS), *_ID_WORDS.split("|"), "ids", "node", "left", "right"}
    return "_".join(word for word in map(str.lower, words) if len(word) > 1 and word not in sides)


def name_one_kind(things: Sequence[str]) -> bool:
    """things: from `thing_named`. A child is of its parent's kind."""
    return not all(things) or things[0] == things[1] or any(re.search(_OF_ONE_KIND, thing) for thing in things)


def are_id_names(row: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(row) if re.search(r"(\b|_)(?i:id|idx)$|[a-z]I[dD]$", name.strip())]


def description_column(row: Sequence[str]) -> int | None:
    words = ("description", "desc", "definition", "abstract", "summary", "gloss", "text", "overview", "bio", "comment")
    return next(iter(_places(_plain_names(row), words)), None)


def attribute_columns(row: Sequence[str]) -> tuple[int, int] | None:
    """Of a table that has a row for each of an entity's numbers: the attribute's name, and its value."""
    names = _plain_names(row)
    attributes = _places(names, ("attribute", "property", "key"))
    return (attributes[0], names.index("value")) if attributes and "value" in names else None


def id_space(name: str) -> str | None:
    """`Person` for Neo4j's `:START_ID(Person)`."""
    match = _NEO4J.search(name)
    return match[2][1:-1] or None if match and match[2] else None


def type_of_end(header: Sequence[str], end: int) -> int | str | None:
    """Its id space, or the position of its type column: `source_type` for `source_id`, and `type1` for `id1`."""
    names = _plain_names(header)
    stem = re.sub(rf"({_ID_WORDS})(?=\d*$)", "", names[end], count=1)
    stems = [re.subn(rf"(node|entity)?({_TYPE_WORDS})(?=\d*$)|^({_TYPE_WORDS})", "", name, count=1) for name in names]
    return id_space(header[end]) or next((at for at, found in enumerate(stems) if stem and found == (stem, 1)), None)


def has_header_words(row: Sequence[str]) -> bool:
    words = [*itertools.chain(*_ENDS), *_RELATION_WORDS, *_ENTITY_WORDS[0], *_ENTITY_WORDS[1]]
    return len(_places(_plain_names(row), words, _ENDINGS)) >= 2


def _plain_names(row: Sequence[str]) -> list[str]:
    def plain(field: str) -> str:
        if neo4j := _NEO4J.search(field):
            field = "neo4jlabel" if neo4j[1] == "LABEL" else neo4j[1]
        field = "neo4jlabel" if field == "~label" and "~from" not in row else field  # Neptune's type of a node.
        return "".join(filter(str.isalnum, re.sub(_NOT_OF_NAME, "", field).casefold()))

    return [plain(field[:100]) for field in row]


def _places(names: list[str], words: Sequence[str], endings: Sequence[str] = ("",)) -> list[int]:
    """Where the words stand, the best first."""
    spellings = dict.fromkeys(word + ending for word in words for ending in endings)
    return [names.index(spelling) for spelling in spellings if spelling in names]


def _family(names: list[str]) -> Positions | None:
    return next((tuple(map(names.index, family)) for family in _FAMILIES if set(family) <= set(names)), None)


def _recognise_triples(row: Sequence[str]) -> Positions | None:
    names = _plain_names(row)
    if family := _family(names):
        return family
    ends, relations = _ends(names), _places(names, _RELATION_WORDS, _ENDINGS)
    return (ends[0], relations[0], ends[1]) if ends and relations else None


def _recognise_ends(row: Sequence[str]) -> Positions | None:
    names = _plain_names(row)
    return _ends(names) or next(
        ((names.index(head), names.index(tail)) for head, _, tail in _FAMILIES if {head, tail} <= set(names)), None
    )


def _ends(names: list[str]) -> tuple[int, int] | None:
    # Ends that belong together come first: beside `from` and `to`, `source` says where a fact was found.
    for (head, tail), ending in itertools.product(_ENDS, _END_ENDINGS):
        if head + ending in names and tail + ending in names:
            return names.index(head + ending), names.index(tail + ending)
    heads, tails = (_places(names, words, _END_ENDINGS) for words in zip(*_ENDS, strict=True))
    return (heads[0], tails[0]) if heads and tails else None


def _recognise_queries(row: Sequence[str]) -> Positions | None:
    """The column that is asked for may be absent."""
    if positions := _recognise_triples(row):
        return positions
    for absent in itertools.chain(*_FAMILIES[:3], *_ENDS):
        if (positions := _recognise_triples([*row, absent])) and len(row) in positions:
            return tuple(None if position == len(row) else position for position in positions)
    return None


def _recognise_entities(row: Sequence[str]) -> Positions | None:
    names = _plain_names(row)
    positions: list[int | None] = []
    for words in _ENTITY_WORDS:
        places = _places(names, words)
        if not positions and len(ids := are_id_names(row)) == 1 and all(names[at] == "label" for at in places):
            places = ids
        positions.append(next((place for place in places if place not in positions), None))
    is_described = positions.count(None) < 2 or description_column(row) is not None or attribute_columns(row)
    return tuple(positions) if positions[0] is not None and is_described else None


EDGES = Roles(("head", "tail"), 2, 2, "input.columns", _recognise_ends)
TRIPLES = Roles(COLUMNS, 3, 3, "input.columns", _recognise_triples)
QUERIES = Roles(COLUMNS, 3, 2, "input.columns", _recognise_queries, gaps=1)
ENTITIES = Roles(("label", "name", "type"), 1, 2, "input.entity_columns", _recognise_entities)
