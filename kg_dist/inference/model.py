"""The model that `kg_dist.load` returns."""

import datetime
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.config.parsing import only_these
from kg_dist.config.registry import register_all, registered
from kg_dist.config.schema import ClusterOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath, Location
from kg_dist.core.process import public, public_steps
from kg_dist.core.text import spelt_time
from kg_dist.core.wording import probability_basis
from kg_dist.inference.answers import browsing, predictions, scoring
from kg_dist.inference.answers.beam_search import query_table
from kg_dist.inference.answers.patterns import parse_patterns
from kg_dist.inference.changes import table
from kg_dist.inference.changes.as_of import as_of
from kg_dist.inference.changes.changed import (
    base_of,
    changes_of,
    entities_of,
    followed_by_entities,
    with_changes,
    with_links,
)
from kg_dist.inference.changes.other_graph import on_other_graph
from kg_dist.inference.changes.updating import read_links
from kg_dist.inference.explain import explanations
from kg_dist.inference.layouts import described_for, layout_for
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.outputs.exporting import export_model
from kg_dist.inference.source import ModelSource
from kg_dist.ingest.model_inputs import read_facts, read_queries, read_triples
from kg_dist.store.graph import COLUMNS

if TYPE_CHECKING:
    from kg_dist.rules.reasons import Reason

log = logging.getLogger(__name__)

Options = Mapping[str, Any]
Time = str | float | datetime.date | None
"""For a model that forecasts: it answers from the events before that time. By default, from all."""
_CLUSTER_KEYS = ("cluster.address", "cluster.restarts", "cluster.wait_minutes")


class Host(NamedTuple):
    """What a model leaves to the layers above it, which know about Ray."""

    output_folder: Callable[[Location], AnyPath]
    map_batches: Callable[
        [ClusterOptions, LoadedModel, Callable[[LoadedModel, Any], Any], Iterable[Any]], Iterator[Any]
    ]
    """Gives a task's result for the model and each batch, in order."""


class Model:
    """A trained link predictor. It needs only its `model/` folder, and never starts Ray.

    Where the graph has display names, every table ends with columns of them. Pickling it sends the folder's address.
    """

    def __init__(self, source: ModelSource, host: Host, own_classes: Sequence[Any] = ()) -> None:
        """Reads nothing yet: a process pool would hang on a refusal that came while it was unpickling."""
        self._source, self._host, self._own_classes = source, host, own_classes
        self._has_stated_basis = False

    @classmethod
    def _made(cls, source: ModelSource, host: Host, loaded: LoadedModel | None = None) -> Self:
        model = cls(source, host)
        model._base = LoadedModel(source.stored) if loaded is None else base_of(loaded)
        model._base.link_model  # noqa: B018
        if loaded:
            model._loaded = loaded
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._source.stored.config.model
        return type(self), (
            self._source,
            self._host,
            self._own_classes or registered({options.scorer, options.encoder}),
        )

    @cached_property
    def _base(self) -> LoadedModel:
        """Without its changes."""
        register_all(list(self._own_classes))
        return self._source.base()

    @cached_property
    def _loaded(self) -> LoadedModel:
        return self._source.changed(self._base)

    @cached_property
    def _latest(self) -> LoadedModel:
        return as_of(self._loaded)

    @cached_property
    def _overview(self) -> browsing.Record:
        return browsing.overview(self._loaded)

    def _at(self, at: Time) -> LoadedModel:
        return self._latest if at is None else as_of(self._loaded, at)

    def __repr__(self) -> str:
        model = self._loaded.config.model
        return f"<kg-dist model: {model.encoder} + {model.scorer}, {self._loaded.entities.count:,} entities>"

    @public
    def predict(
        self,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        include_known: bool | None = None,
        candidate_type: str | None = None,
        candidates: Iterable[str] | None = None,
        why: bool = False,
        at: Time = None,
    ) -> pl.DataFrame:
        """Given two parts of a triple, the `k` likeliest third ones, best first.

        Columns: head, relation, tail, score, rank, known, probability. Known triples are the true ones of all splits.
        candidate_type, candidates: only entities of that type, or with those labels, may be answers.
        why: add the columns embedding_score and reason, which is the answer's reason in words, or null.
        include_known: by default only a forecast lists them, since a past fact may occur again.
        """
        model = self._at(at)
        answer_options = predictions.checked_answer_options(model, k, include_known, candidate_type, candidates, why)
        self._state_basis()
        return predictions.predict_one(model, (head, relation, tail), answer_options)

    def predict_many(self, queries: Any, **arguments: Any) -> pl.DataFrame:
        """All of `predict_batches` in one frame."""
        return pl.concat(self.predict_batches(queries, **arguments))

    @public
    def predict_batches(
        self,
        queries: Any,
        *,
        k: int = 10,
        include_known: bool | None = None,
        candidate_type: str | None = None,
        candidates: Iterable[str] | None = None,
        why: bool = False,
        at: Time = None,
        options: Options | None = None,
    ) -> Iterator[pl.DataFrame]:
        """`predict` for each row of a file, a frame or a list of triples, in which one part is empty or `?`.

        The column `query` counts the rows from 0. options: `input.` options, and `cluster.address` for Ray tasks.
        """
        model = self._at(at)
        config = only_these(options, "input.", *_CLUSTER_KEYS)
        answer_options = predictions.checked_answer_options(model, k, include_known, candidate_type, candidates, why)
        batches = predictions.batches_of(
            model, read_queries(queries, layout_for(model, queries, config, are_queries=True)), answer_options
        )
        self._state_basis()
        return public_steps(
            self._host.map_batches(config.cluster, model, partial(predictions.predict_batch, answer_options), batches)
        )

    @public
    def query(
        self,
        patterns: Iterable[Sequence[str]],
        k: int = 10,
        *,
        answer: str | None = None,
        include_known: bool = True,
        at: Time = None,
    ) -> pl.DataFrame:
        """The `k` likeliest values of a variable, in patterns such as `("?x", "born_in", "Oslo")`.

        Columns: each variable, probability, known, and predicted, which gives the predicted facts in words.
        answer: the variable that is asked for, if not the first.
        include_known: whether to list the answers that follow from known facts alone.
        """
        predictions.require_answers(k)
        parsed = parse_patterns(model := self._at(at), patterns)
        self._state_basis()
        return query_table(model, parsed, int(k), answer, include_known)

    @public
    def discover(
        self, relation: str | None = None, k: int = 100, *, at: Time = None, options: Options | None = None
    ) -> pl.DataFrame:
        """The `k` likeliest missing triples of a relation, or of the whole graph, likeliest first.

        Columns: head, relation, tail, probability, reason. options: `cluster.address` for Ray tasks.
        """
        from kg_dist.inference.curation.discovery import discover

        predictions.require_answers(k)
        model, cluster = self._at(at), only_these(options, *_CLUSTER_KEYS).cluster
        asked = None if relation is None else model.relations.id_of(relation)
        self._state_basis()
        return discover(model, asked, int(k), partial(self._host.map_batches, cluster))

    @public
    def duplicates(self, k: int = 100, *, candidate_type: str | None = None) -> pl.DataFrame:
        """The `k` pairs that are likeliest to be one entity. Columns: entity, other, probability, reason."""
        from kg_dist.inference.curation.duplicates import duplicates_table

        predictions.require_answers(k)
        return duplicates_table(self._loaded, int(k), candidate_type)

    @public
    def score(self, triples: Any, *, at: Time = None, options: Options | None = None) -> pl.DataFrame:
        """triples: a file, a frame or a list of triples. options: `input.` options.

        Columns: head, relation, tail, score, calibrated_score, above_threshold, embedding_score, known.
        The calibrated score is the probability that `predict` and `discover` show.
        """
        layout = layout_for(self._loaded, triples, only_these(options, "input."))
        self._state_basis()
        return scoring.score_triples(self._at(at), read_triples(triples, layout, has_truth=False))

    @public
    def paths(self, *, head: str, relation: str, tail: str, k: int = 10, at: Time = None) -> pl.DataFrame:
        """The `k` best chains of known facts that support the triple, without using it.

        Columns: rule, confidence, support, support_is_estimate; facts: a list of head, relation and tail, in the
        path's order; pairs, which the support is a part of; and in a forecast the facts' times.
        """
        from kg_dist.inference.explain import reasons

        return reasons.paths_table(model := self._at(at), _reasons(model, head, relation, tail, k))

    @public
    def rules(self, relation: str | None = None) -> pl.DataFrame:
        """Columns: relation, rule, confidence, support, support_is_estimate, body (its steps), pairs."""
        from kg_dist.inference.explain import reasons

        return reasons.rules_table(self._loaded, None if relation is None else self._loaded.relations.id_of(relation))

    @public
    def similar(
        self, entity: str, k: int = 10, *, candidate_type: str | None = None, candidates: Iterable[str] | None = None
    ) -> pl.DataFrame:
        """The `k` other entities whose vectors have the highest cosine with its own. Columns: entity, similarity."""
        answer_options = predictions.checked_answer_options(self._loaded, k, True, candidate_type, candidates)
        return scoring.similar_entities(self._loaded, entity, answer_options)

    @public
    def explain(
        self,
        entity: str | None = None,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        at: Time = None,
    ) -> pl.DataFrame:
        """For an entity, its routing weights: neighbour, relation, direction, component, weight.

        For a triple, a `value` in rows of each `kind`: its score, a feature's contribution to its rank, a component's
        part in the embedding's score, the change without a neighbour, and a TranSparse matrix's θ.
        """
        model = self._at(at) if entity is None else self._loaded
        if entity is None and head is not None and relation is not None and tail is not None:
            ids = model.entities.id_of(head), model.relations.id_of(relation), model.entities.id_of(tail)
            for end in ids[::2]:
                predictions.require_trained(model, end)
            return explanations.explain_triple(model, *ids)
        if entity is None or (head, relation, tail) != (None, None, None):
            raise UserError("Give either an entity, or all of head, relation and tail.")
        predictions.require_embedded(model, found := model.entities.id_of(entity))
        weights = explanations.routing_weights(model, found)
        for level, remark in zip(
            (logging.INFO, logging.WARNING), explanations.remarks(model, found, weights), strict=False
        ):
            log.log(level, "%s", remark)
        return weights

    @public
    def vectors(self, labels: Iterable[str]) -> NDArray[np.float32]:
        """[labels, width]: the entities' vectors as the scorer takes them, after encoding.

        The vector of an entity that was never trained is NaN.
        """
        model, ids = self._loaded, self._loaded.entities.known_ids(labels)
        vectors = model.vectors.gather(ids).numpy()
        return vectors if model.embedded is None else np.where(model.embedded[ids, None], vectors, np.float32("nan"))

    @public
    def export(self, out: Location, *, format: str = "parquet") -> AnyPath:
        """Write the vectors by label into a new folder, as `parquet`, `numpy` or `projector`, and return it."""
        return export_model(self._loaded, self._host.output_folder(out), format)

    @public
    def with_links(self, links: Any, *, options: Options | None = None) -> Self:
        """A model that also knows these triples, and has encoded each new entity in them from its known neighbours.

        Paths go through them at once. Nothing is trained or stored, and no other vector changes.
        """
        triples = read_links(self._loaded, links, only_these(options, "input."))
        given = table.followed_by(
            self._base, table.as_changes(self._source.links), table.each_once(self._loaded, triples)
        )
        return self._changed(with_links(self._loaded, triples), given)

    @public
    def with_entities(self, entities: Any, *, options: Options | None = None) -> Self:
        """A model that also knows the entities in this table, from their names, descriptions and numbers alone."""
        given = described_for(self._loaded, entities, only_these(options, "input."))
        described = followed_by_entities(self._base, entities_of(self._loaded), given)
        return self._changed(with_changes(self._base, changes_of(self._loaded), described), self._source.links)

    @public
    def on_graph(self, facts: Any, *, options: Options | None = None) -> Self:
        """A model that applies its rules to these triples in place of its own graph. Only their entities exist."""
        triples = read_facts(facts, layout_for(self._loaded, facts, only_these(options, "input.")))
        return self._changed(on_other_graph(self._loaded, triples))

    @public
    def changes(self) -> pl.DataFrame:
        """What differs from the graph that it was trained on. Columns: head, relation, tail, and change, which is
        `added`, `removed` or `false`. A model with events has their `time` too.
        """
        words = pl.col("true").replace_strict({True: "added", False: "false"}, default="removed")
        changes, kind = changes_of(self._loaded), self._loaded.graph.kind_of_times()
        found = changes.select(*COLUMNS, change=words.fill_null("removed"))
        if not self._loaded.has_events:
            return found
        return found.with_columns(time=pl.Series([spelt_time(time, kind) for time in changes["time"]], dtype=pl.String))

    def _state_basis(self) -> None:
        if not self._has_stated_basis and self._loaded.has_vectors:
            self._has_stated_basis = True
            log.info("%s", probability_basis(self._loaded.described_probability()))

    def _changed(self, loaded: LoadedModel, links: pl.DataFrame | None = None) -> Self:
        return self._made(ModelSource.of(loaded)._replace(links=links), self._host, loaded)

    def _for_its_test(self) -> LoadedModel:
        """Without its stored updates, which could give test triples away."""
        return with_changes(self._base, table.as_changes(self._source.links))

    def _paths_in_words(self, head: str, relation: str, tail: str, k: int, at: Time = None) -> pl.DataFrame | None:
        """`paths` for people: each by display name, in place of its facts. None if the model has no rules."""
        if not self._loaded.has_rules:
            return None
        from kg_dist.inference.explain import reasons

        found = _reasons(model := self._at(at), head, relation, tail, k)
        words = pl.Series(reasons.in_words(model, found), dtype=pl.String)
        shown = reasons.for_people(reasons.paths_table(model, found))
        return shown.select(pl.lit(words).alias("path"), pl.exclude("rule"), "rule")


def _reasons(model: LoadedModel, head: str, relation: str, tail: str, k: int) -> "list[Reason]":
    from kg_dist.inference.explain.reasons import reasons_for

    predictions.require_answers(k)
    ids = model.entities.id_of(head), model.relations.id_of(relation), model.entities.id_of(tail)
    return reasons_for(model, np.array([ids]), k)[0]
