"""An explanation laid out for people: titles, each with a table or none."""

from collections.abc import Iterator

import polars as pl

Section = tuple[str, pl.DataFrame | None]
_MOST_NEIGHBOURS = 10


def entity_sections(weights: pl.DataFrame) -> Iterator[Section]:
    """Each neighbour stands under its strongest component, once for each part of the vector."""
    tables = ["table"] if "table" in weights.columns else []
    strongest = weights.sort("weight", descending=True, maintain_order=True).unique(
        [*tables, "neighbour"], keep="first", maintain_order=True
    )
    for keys, rows in sorted(strongest.partition_by(*tables, "component", as_dict=True, include_key=False).items()):
        yield f"Component {keys[-1]}{f' of table {keys[0]}' * bool(tables)}:", rows


def triple_sections(explanation: pl.DataFrame) -> Iterator[Section]:
    kinds = {kind: rows for (kind,), rows in explanation.partition_by("kind", as_dict=True, include_key=False).items()}
    yield f"The score is {kinds.pop('score')['value'].item():.4f}.", None
    titles = {
        "component": ("Each component's part in it:", "part"),
        "neighbour": ("The neighbours whose removal changes it most:", "change"),
        "matrix": ("The relation's matrices:", "theta"),
    }
    for kind, rows in kinds.items():
        (title, value), filled = titles[kind], [column.name for column in rows if column.null_count() < len(rows)]
        shown = rows.select(filled).select(pl.exclude("value"), pl.col("value").alias(value))
        yield title, shown.head(_MOST_NEIGHBOURS) if kind == "neighbour" else shown
