"""Reads GraphML with ElementTree. networkx would turn the edges of an undirected graph round, and `007` into 7."""

from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.ingest.formats.json_records import as_frame
from kg_dist.ingest.formats.lines import TextFile
from kg_dist.ingest.formats.xml import checked_xml


def read_graphml(file: TextFile) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Its edges and its nodes, with a column for each attribute."""
    try:
        (content,) = checked_xml([file.document("Export its edges as CSV or Parquet")], str(file.path), 0)
    except expat.ExpatError as error:
        fault = f"line {error.lineno}: {expat.ErrorString(error.code)}"
        raise UserError(f"{file.path}, {fault}. Check that it is whole, and GraphML.") from None
    root = ElementTree.fromstring(content)
    if root.find(".//{*}hyperedge") is not None:
        raise UserError(f"{file.path} has hyperedges. Give each as edges to a node of its own.")
    keys = root.findall("{*}key")
    # yEd keeps a label among the graphics.
    names = {
        key.get("id"): key.get("attr.name") or ("label" if "graphics" in key.get("yfiles.type", "") else key.get("id"))
        for key in keys
    }

    def table(kind: str, own: tuple[str, ...]) -> pl.DataFrame:
        of_kind = (key for key in keys if key.get("for", "all") in (kind, "all"))
        defaults = {names[key.get("id")]: text for key in of_kind if (text := key.findtext("{*}default"))}
        records = []
        for element in root.iterfind(f".//{{*}}{kind}"):
            given = ((data.get("key"), "".join(data.itertext())) for data in element.iterfind("{*}data"))
            values = defaults | {names.get(key, key): text for key, text in given if text.strip()}
            values |= {name: text for name, text in element.items() if name in ("label", "labels")}
            values |= {"labels": values["labels"].strip(":").split(":")} if "labels" in values else {}  # type: ignore[dict-item]
            # An attribute may have the name of one of the element's own.
            records.append(
                {name: element.get(name) for name in own}
                | {f"{name}{'_2' * (name in own)}": value for name, value in values.items()}
            )
        return as_frame(records)

    return table("edge", ("source", "target")), table("node", ("id",))
