"""An explanation laid out for people: titles, each with a table or none."""

from collections.abc import Iterator

import polars as pl

Section = tuple[str, pl.DataFrame | None]
_MOST_ROWS, _MOST_PATHS, _PATHS_PER_RULE = 10, 6, 2


def entity_sections(weights: pl.DataFrame) -> Iterator[Section]:
    """Each neighbour stands under its strongest component, once for each part of the vector."""
    tables = ["table"] if "table" in weights.columns else []
    strongest = weights.sort("weight", descending=True, maintain_order=True).unique(
        [*tables, "neighbour"], keep="first", maintain_order=True
    )
    for keys, rows in sorted(strongest.partition_by(*tables, "component", as_dict=True, include_key=False).items()):
        yield f"Component {keys[-1]}{f' of table {keys[0]}' * bool(tables)}:", rows


def triple_sections(explanation: pl.DataFrame, paths: pl.DataFrame | None) -> Iterator[Section]:
    """paths: None for a model without rules."""
    if paths is not None and len(paths):
        varied = paths.filter(pl.int_range(pl.len()).over("rule") < _PATHS_PER_RULE).head(_MOST_PATHS)
        yield "The best paths that support it, each with its rule's confidence and support:", varied
    elif paths is not None:
        yield "No path supports this triple.", None
    kinds = {kind: rows for (kind,), rows in explanation.partition_by("kind", as_dict=True, include_key=False).items()}
    yield f"The score is {kinds.pop('score')['value'].item():.4f}.", None
    whole = "it" if paths is None else "the embedding's score"
    titles = {
        "feature": ("The evidence that moves it most in the re-ranker, beside an average candidate:", "contribution"),
        "component": (f"Each component's part in {whole}:", "part"),
        "neighbour": (f"The neighbours whose removal changes {whole} most:", "change"),
        "matrix": ("The relation's matrices:", "theta"),
    }
    for kind, rows in kinds.items():
        (title, value), filled = titles[kind], [column.name for column in rows if column.null_count() < len(rows)]
        shown = rows.select(filled).select(pl.exclude("value"), pl.col("value").alias(value))
        yield title, shown.head(_MOST_ROWS) if kind in ("feature", "neighbour") else shown
