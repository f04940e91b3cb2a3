"""Finds the links and the nodes of a JSON document, at any depth."""

import json
import re
from collections import defaultdict
from typing import Any

import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.columns.names import EDGES, ENTITIES, QUERIES, TRIPLES, Roles, find_name, quoted
from kg_dist.ingest.formats.json_records import DECODER, as_frame, field_names, parse
from kg_dist.ingest.formats.lines import TextFile

_TO_LINES = "Give each row a line of its own, as `jq -c '.[]'` or `jq -c '.KEY[]'` does"
_OF_LINKS, _OF_NODES = r"(?i)tripl|edge|link|relation|fact", r"(?i)node|vert(ices|ex)|entities"
_GAP = re.compile(r"\s*")


def is_document(file: TextFile, options: InputOptions) -> bool:
    """As against JSON lines that are rows themselves, some of which may be broken."""
    lines = file.start(5, options.skip_rows)
    if not lines or lines[0][0] not in "[{":
        return False
    records = [parse(line) for line in lines]
    if records[0] is None:
        return 2 * sum(isinstance(record, dict | list) for record in records) < len(records)
    if _are_links(records, options):
        return False
    lists = _lists_of_rows(records[0] if len(records) == 1 else records, options)
    if len(records) == 1:
        return not records[0] or bool(lists) or '"@context"' in lines[0]
    return any(key and _likelihood(key, rows, options) > 1 for key, rows in lists.items()) or all(
        isinstance(record, list) and all(isinstance(row, list | dict) for row in record) for record in records
    )


def read_json(file: TextFile, options: InputOptions, roles: Roles) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Its links and its nodes."""
    document = _parsed(file, options.skip_rows)
    tops = document[:1] if isinstance(document, list) else [document]
    if any(isinstance(top, dict) and top.keys() & {"@context", "@graph", "@id"} for top in tops):
        raise Misreading(f"{file.path}: it is JSON-LD", {"format": "jsonld"})
    lists = _lists_of_rows(document, options)
    if document and not lists:
        raise UserError(f"{file.path} has no list of rows. {_TO_LINES}.")
    nodes = [
        row
        for key, rows in lists.items()
        if re.search(_OF_NODES, key) and not _are_links(rows, options)
        for row in rows
    ]
    if roles == ENTITIES and nodes:
        return pl.DataFrame(), as_frame(nodes)
    ranks = {key: _likelihood(key, rows, options) for key, rows in lists.items()}
    if len(best := [key for key in ranks if ranks[key] == max(ranks.values())]) > 1:
        raise UserError(f"{file.path} has several lists of rows, {quoted(best)}. {_TO_LINES}.")
    links = as_frame(lists[best[0]] if best and (ranks[best[0]] or roles == ENTITIES) else [])
    _refuse_ids_by_part(file, links, nodes, document)
    # Cytoscape and Neo4j keep the nodes in one list with the links.
    if (ends := EDGES.recognise(links.columns)) and not nodes and ENTITIES.recognise(links.columns):
        is_node = links.select(pl.all_horizontal(pl.nth([end or 0 for end in ends]).is_null())).to_series()
        return links.filter(~is_node), as_frame(
            [row for row, kept in zip(lists[best[0]], is_node, strict=True) if kept]
        )
    return links, as_frame([row for row in nodes if isinstance(row, dict)])


def _refuse_ids_by_part(file: TextFile, links: pl.DataFrame, nodes: list[Any], document: Any) -> None:
    """As in a corpus, each of whose texts numbers its own nodes."""
    parts = document if isinstance(document, list) else []
    if sum(isinstance(part, dict) and any(re.search(_OF_NODES, key) for key in part) for part in parts) > 1:
        ends, ids = EDGES.recognise(links.columns), [str(node.get("id")) for node in nodes if isinstance(node, dict)]
        if ends and links.to_series(ends[0] or 0).str.contains(r"^\D?\d+$").all() and len(set(ids)) < max(1, len(ids)):
            raise UserError(f"{file.path} numbers its nodes anew in each part. Give the links the nodes' names.")


def _parsed(file: TextFile, skip: int) -> Any:
    """Several values, as on lines of their own, make a list."""
    # Blank lines in place of those to skip keep the numbers of the others.
    *skipped, text = file.document(_TO_LINES).decode().split("\n", skip)
    text, values, at = "\n" * len(skipped) + text, [], 0
    try:
        while (at := _GAP.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = DECODER.raw_decode(text, at)
            values.append(value)
    except json.JSONDecodeError as error:
        fault = f"line {error.lineno}: not valid JSON ({error.msg.lower()}, column {error.colno})"
        raise UserError(f"{file.path}, {fault}. Check that it is whole, and mend it.") from None
    except RecursionError:
        raise UserError(f"{file.path} is nested too deeply. {_TO_LINES}.") from None
    return values[0] if len(values) == 1 else values


def _lists_of_rows(document: Any, options: InputOptions) -> dict[str, list[Any]]:
    """By their key, without its digits. Those under one key are joined, and the top list has the empty one."""
    found: dict[str, list[Any]] = defaultdict(list)
    waiting = [("", document)]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            # pandas' orient="split" keeps the names apart from the rows.
            names, rows = value.get("columns"), value.get("data")
            if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
                found["data"] += [dict(zip(map(str, names), row, strict=False)) for row in rows]
            else:
                value = _with_own_links(value)
                waiting += [
                    (re.sub(r"\d+", "", name) or key, each)
                    for name, each in reversed(value.items())
                    if isinstance(each, dict | list)
                ]
        elif isinstance(value, list) and any(isinstance(row, dict | list) for row in value[: 1 if key else 2]):
            is_nested = all(
                isinstance(row, list) and all(isinstance(each, dict | list) for each in row) for row in value
            )
            found[key] += [] if is_nested else value
            # What a link holds, such as its evidence, is no link.
            if is_nested or not _are_links(value, options):
                waiting += [(key, row) for row in reversed(value) if is_nested or isinstance(row, dict)]
    return {key: rows for key, rows in found.items() if rows}


def _with_own_links(node: dict[str, Any]) -> dict[str, Any]:
    """A node may list its links, which then name only their tail."""
    label = node.get("id", node.get("name"))
    for key, rows in node.items() if isinstance(label, str) else ():
        names = field_names(rows[:100]) if isinstance(rows, list) else []
        if names and not EDGES.recognise(names) and EDGES.recognise(["source", *names]):
            node = node | {key: [{"source": label} | row if isinstance(row, dict) else row for row in rows]}
    return node


def _are_links(rows: list[Any], options: InputOptions) -> bool:
    names = field_names(rows[:100] + rows[100:][-100:])
    if chosen := [column for column in options.columns or () if isinstance(column, str) and column]:
        return all(find_name(name, names) is not None for name in chosen)
    # The `start` and `end` of a mention in a text are no ends.
    is_span = {"start", "end"} <= set(names) and not set(names).isdisjoint({"text", "word", "mention"})
    return not is_span and any(roles.recognise(names) for roles in (TRIPLES, EDGES, QUERIES))


def _likelihood(key: str, rows: list[Any], options: InputOptions) -> int:
    """That a list is the one of links."""
    if re.search(_OF_NODES, key) and not re.search(_OF_LINKS, key):
        return int(_are_links(rows, options))
    names = field_names(rows[:100])
    is_whole = bool(names) and _are_links(rows, options) and bool(TRIPLES.recognise(names) or options.columns)
    return 5 if is_whole else 1 + 2 * _are_links(rows, options) + bool(re.search(_OF_LINKS, key))
