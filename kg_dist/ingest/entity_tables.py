"""Small tables that are read whole: a model's new entities, pairs of labels that are one, and relations' names."""

from typing import Any

import numpy as np
import polars as pl

from kg_dist.config.schema import InputOptions
from kg_dist.core.errors import UserError
from kg_dist.core.labels import normalised
from kg_dist.ingest.columns.names import ENTITIES
from kg_dist.ingest.formats.choice import open_reader
from kg_dist.ingest.formats.descriptions import FROM_TABLE, as_descriptions
from kg_dist.ingest.formats.pieces import Tally
from kg_dist.ingest.formats.reader import options_for_entities
from kg_dist.ingest.sources.inputs import RawInput, resolve_input

_VERDICT = "correct"


def read_entities(given: Any, options: InputOptions) -> pl.DataFrame:
    """A row for each label, with its `name`, `type`, `description` and `numbers`."""
    parts = [as_descriptions(pl.DataFrame(schema={"label": pl.String}), FROM_TABLE)]
    for source in _raw(given, options).sources:
        reader = open_reader(source, options_for_entities(options), ENTITIES)
        for piece in reader.pieces():
            tally = Tally()
            parts += [as_descriptions(rows, FROM_TABLE) for rows in reader.read(piece, tally)]
            parts += tally.descriptions
    texts = pl.col("name", "type", "description")
    rows = pl.concat(parts).with_columns(pl.when(texts.str.strip_chars() != "").then(texts))
    numbers = pl.struct("attribute", "value").filter(pl.col("attribute").is_not_null())
    return rows.group_by("label", maintain_order=True).agg(texts.drop_nulls().first(), numbers=numbers)


def read_same_as(given: str, options: InputOptions) -> pl.DataFrame:
    """`alias`, and the `label` that stands for it. Of labels that are one, that is the first in the table."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    own = InputOptions(encoding=options.encoding, trim=options.trim, relation="same as", typed_ids=False, marks=False)
    for at, name in enumerate(_raw(given, own).readers()[0].header or ()):
        if name.strip().lower() == _VERDICT:  # As in the page's download of decisions.
            own = own.model_copy(update={"truth": at})
    accepted = _raw(given, own).read().rows.filter("true")
    labels = accepted.select(pl.concat_list("head", "tail").explode()).to_series().drop_nulls()
    # A checked list of duplicates comes back with the mark that kept a spreadsheet from running its labels.
    labels = labels.str.replace(r"^'(\s*[-=+@])", "$1")
    keys = pl.select(normalised(pl.lit(labels))).to_series() if options.trim else labels
    labels, distinct = labels.filter(keys.is_first_distinct()), keys.unique(maintain_order=True)
    ids = keys.replace_strict(distinct, np.arange(len(distinct))).to_numpy().reshape(-1, 2).T
    _, groups = connected_components(
        coo_array((np.ones(ids.shape[1]), ids), (len(labels), len(labels))), directed=False
    )
    pairs = pl.DataFrame({"alias": labels, "group": groups}).select(
        "alias", label=pl.col("alias").first().over("group")
    )
    return pairs.filter(pl.col("alias") != pl.col("label"))


def _raw(given: Any, options: InputOptions) -> RawInput:
    if not isinstance(raw := resolve_input(given, options.model_copy(update={"entities": None})), RawInput):
        raise UserError(f"{raw.folder} is a prepared graph. Give a table.")
    return raw
