"""Reads a file that is put to a model. It may be laid out like the run's dump, or in the plain way."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from kg_dist.config.parsing import build_config
from kg_dist.config.schema import Config, InputOptions
from kg_dist.core.errors import UserError
from kg_dist.inference.labels import ids_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ingest.advice import Misreading
from kg_dist.ingest.entity_tables import read_entities
from kg_dist.ingest.model_inputs import Layout, Trial, are_plain_tuples, try_layout

_OF_COLUMNS = (
    "format",
    "delimiter",
    "quoting",
    "header",
    "columns",
    "relation",
    "typed_ids",
    "types",
    "skip_rows",
    "unwrap",
)
_OF_VALUES = ("truth", "weight", "decimal", "trim", "literals", "marks")
"""These say what a row means, however its columns are found."""


def layout_for(
    model: LoadedModel, given: Any, config: Config, are_queries: bool = False, has_times: bool = False
) -> Layout:
    """The run's layout, unless another reads more of the model's labels. config: the user's, which always holds."""
    relations = model.relations.of(range(model.relations.count))
    layouts = [
        Layout(each, relations) for each in _layouts(model.config.input, config, are_plain_tuples(given), has_times)
    ]
    if len(layouts) == 1 and not layouts[0].options.extra_columns:
        return layouts[0]
    asked, trials, refusals = config.input.extra_columns, [], []
    for layout in layouts:
        try:
            trials.append(try_layout(given, layout, asked, are_queries))
        except UserError as refusal:
            refusals.append(refusal)
    if not trials and isinstance(refusals[-1], Misreading):
        return layouts[-1]
    if not trials:
        raise (
            refusals[-1]
            if len(set(map(str, refusals))) == 1
            else UserError(f"{refusals[-1]} Read as the run's input was, it fails too: {refusals[0]}")
        )
    best = max(trials, key=lambda trial: (_known_labels(model, trial), trial.names_its_columns))
    return Layout(best.options, relations)


def described_for(model: LoadedModel, given: Any, config: Config) -> pl.DataFrame:
    """A table of new entities."""
    own = model.config.input.model_dump(include={"trim", "typed_ids", "types", "type_separator"}, exclude_defaults=True)
    return read_entities(given, InputOptions(**own | config.input.model_dump(exclude_unset=True)))


def _layouts(run: InputOptions, config: Config, are_tuples: bool, has_times: bool) -> Iterator[InputOptions]:
    """The nearest to the run's comes first."""
    own, seen = run.model_dump(exclude_defaults=True), []
    of_values = (*_OF_VALUES, *("time", "time_format") * has_times)
    for keys in [("trim",)] if are_tuples else [(*_OF_COLUMNS, *of_values), of_values]:
        for encoding in (run.encoding, InputOptions().encoding):
            values = {key: own[key] for key in keys if key in own}
            if keys is of_values:
                # In the plain layout, the first three columns are the triple's.
                values = {key: value for key, value in values.items() if type(value) is not int or value > 2}
            try:
                options = {f"input.{key}": value for key, value in (values | {"encoding": encoding}).items()}
                layout = build_config(options | config.given()).input
            except UserError:
                continue
            if layout not in seen:
                seen.append(layout)
                yield layout
    if not seen:
        yield config.input


def _known_labels(model: LoadedModel, trial: Trial) -> int:
    return (
        ids_of_triples(model.entities, model.relations, trial.rows).select(pl.sum_horizontal(pl.all().count())).item()
    )
