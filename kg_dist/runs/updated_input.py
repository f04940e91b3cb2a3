"""A model as a run's INPUT: the graph that it was trained on, with its updates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kg_dist.config.schema import Config, InputOptions, Source
from kg_dist.core.paths import AnyPath
from kg_dist.graph.events import Events, times_in
from kg_dist.graph.search import are_among
from kg_dist.inference.changes.table import events_in, resolved
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ingest.sources import files
from kg_dist.ingest.sources.inputs import RawInput, described_sources
from kg_dist.store.graph import COLUMNS, SPLITS, Triples


class UpdatedInput:
    def __init__(self, folder: AnyPath) -> None:
        self._model = model = LoadedModel(folder)
        self._graph, self._changes = model.graph, pl.DataFrame(model.stored.updates().read()[1])
        changed = resolved(model.entities, model.relations, self._changes)[0]
        self._changed: Triples = changed[:0] if model.has_events else self._graph.with_mirrors(changed)
        self._schema = self._rows("train", 0, True).schema

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those that say how its input was read and split, unless the command does."""
        config, of_entities = self._model.config, ("input.entities", "input.entity_columns", "input.same_as")
        # With the old periods, no new event would ever be trained on.
        skipped = (*of_entities, "input.relations", "split.valid_from", "split.test_from", *given)
        kept = {
            key: value
            for key, value in config.chosen().items()
            if key.startswith(("input.", "split.")) and key not in skipped and config.sources()[key] != Source.DERIVED
        }
        for key in filter(kept.get, ("split.symmetric", "split.relations")):
            kept[key] = [label for label in kept[key] if self._still_has(label)] or None
        return kept

    def raw_input(self, config: Config, entity_sources: list[files.Source]) -> RawInput:
        """entity_sources: the command's own. Without any, the model's names and types stay."""
        graph, found, name = self._graph, [], Path(f"the graph of {self._model.stored.folder}")
        for split, true, part in product(SPLITS, (True, False), range(graph.partitions)):
            # The events are those of all splits.
            if split == "train" if graph.events and true else graph.triple_count(split, true):
                frame = pl.defer(partial(self._rows, split, part, true), schema=self._schema)
                found.append(files.Source(name, self._split_of(split), true, frame=frame))
        for true in (True, False):
            if len(rows := self._changes.filter(pl.col("true") == true)):
                found.append(files.Source(name, self._split_of("train"), true, frame=self._completed(rows)))
        if not entity_sources:
            stored = [*graph.described_parts(), graph.unlinked_entities]
            rows = pl.concat([pl.DataFrame(self._model.stored.updates().entities()), *map(pl.DataFrame, stored)])
            entity_sources = described_sources(rows.filter(pl.any_horizontal(pl.exclude("label").is_not_null())))
        kept = config.input.model_dump(
            include={
                "trim",
                "duplicates",
                "type_separator",
                "entity_columns",
                "encoding",
                "features",
                "relations",
                "same_as",
            }
        )
        extra = {column: column for column in ("weight", "time") if column in config.input.extra_columns}
        options = InputOptions.model_validate(kept | extra | {"columns": list(COLUMNS), "marks": False})
        names = {"aliases": pl.DataFrame(graph.aliases), "relation_names": pl.DataFrame(graph.relation_names)}
        return replace(RawInput(graph.manifest["name"], found, options, entity_sources, is_own=True), **names)  # type: ignore[arg-type]

    def _still_has(self, relation: str) -> bool:
        """Whether any of its facts is left."""
        if len(self._changes.filter("true", relation=relation)):
            return True
        parts = (
            part[part[:, 1] == self._model.relations.id_of(relation)] for part in self._graph.triple_parts(*SPLITS)
        )
        return any(not are_among(part, self._changed).all() for part in parts)

    def _split_of(self, split: str) -> str | None:
        """A split of the user's own stays, and new facts join its train. Any other graph is split anew."""
        manifest = self._graph.manifest
        is_own = manifest["split"] == "given" and (
            self._graph.triple_count("test") or not manifest["valid_is_from_train"]
        )
        return None if not is_own else "train" if split == "valid" and manifest["valid_is_from_train"] else split

    def _rows(self, split: str, part: int, true: bool) -> pl.DataFrame:
        graph, are_events = self._graph, self._model.has_events
        table = graph.event_table(part) if are_events and true else graph.triple_table(split, part, true)
        stored = pl.DataFrame(table)
        triples = stored.select(COLUMNS).to_numpy().astype(np.int64)
        rows = stored.with_columns(labels_of_triples(self._model.entities, self._model.relations, triples))
        if are_events:
            return rows.filter(
                ~Events(triples, times_in(table)).are_among(events_in(self._model, self._changes), graph)
            )
        return self._dated(rows.filter(~are_among(triples, self._changed)))

    def _completed(self, changes: pl.DataFrame) -> pl.DataFrame:
        """A fact that came without a weight gets the mean one."""
        rows = changes.with_columns(pl.col("weight").fill_null(self._graph.mean_weight or 1))
        if self._schema.get("time") == pl.Datetime:
            rows = rows.with_columns(pl.col("time").cast(pl.Int64))
        return self._dated(rows.select(self._schema.names()).cast(self._schema))

    def _dated(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A fact without a time counts as the latest."""
        if "time" not in rows.columns or not rows["time"].has_nulls():
            return rows
        parts = product(filter(self._graph.triple_count, SPLITS), range(self._graph.partitions))
        latest = pl.concat(pl.Series(self._graph.triple_table(*each)["time"]).top_k(1) for each in parts).max()
        return rows.with_columns(pl.col("time").fill_null(latest))
