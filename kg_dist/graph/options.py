"""The options that follow from a prepared graph."""

import numpy as np

from kg_dist.config import defaults
from kg_dist.config.parsing import describe_changes, with_defaults, with_values
from kg_dist.config.schema import Config, Source
from kg_dist.core.errors import UserError
from kg_dist.graph.known import BitmapFilter
from kg_dist.graph.rule_length import with_rule_length
from kg_dist.graph.search import find
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.stars import Lists

_FEWEST_FOR_LABELS, _MOST_WITH_TEXT = 1000, 250_000
"""Training triples, and entities. Each query scans the text vectors."""
_STAND_INS = 2000


def negative_count(config: Config, entity_count: int) -> int:
    """Shared negatives are distinct, and so are those that come one from each stratum."""
    is_distinct = config.train.corruption == "shared" or config.train.popular_negatives
    return min(config.train.negatives, entity_count) if is_distinct else config.train.negatives


def adopt_graph_options(config: Config, graph: PreparedGraph) -> Config:
    """The options that shaped the graph become the run's. Asking for others is refused, since they would do nothing."""
    given = config.given()
    if changes := describe_changes(graph.options, given, (key for key in graph.options if key in given)):
        raise UserError(f"{graph.folder} was prepared with {changes}. Drop that, or prepare into another folder.")
    return with_defaults(config, graph.options, Source.INHERITED)


def resolve_for_graph(config: Config, graph: PreparedGraph) -> Config:
    """Fill in every default, from the graph's statistics."""
    config = _with_text(with_rule_length(config, graph), graph)
    return defaults.for_training(config, graph.entity_count, graph.triple_count("train"), _leakage(config, graph))


def _with_text(config: Config, graph: PreparedGraph) -> Config:
    """Labels alone do not turn text on for a benchmark, whose published figures use none, or for a tiny graph."""
    counts, options = graph.manifest["entities"], config.text
    has_encoder = bool(options.model or options.vectors)
    from_labels = counts["worded"] * (
        not graph.manifest["is_benchmark"] and graph.triple_count("train") >= _FEWEST_FOR_LABELS
    )
    has_texts = (
        10 * max(from_labels, counts["named"], counts["described"], counts["with_numbers"]) >= graph.entity_count
    )
    may_be_on = config.rules.enabled and config.split.by != "time"
    is_on = may_be_on and (has_encoder or (has_texts and graph.entity_count <= _MOST_WITH_TEXT))
    config = with_defaults(config, {"text.enabled": is_on, **({"text.steps": 3000} if has_encoder else {})})
    if config.text.enabled and not config.rules.enabled:
        if config.given().get("text.enabled"):
            raise UserError(
                "Text is evidence for the re-ranker, which rules.enabled=false turns off. Drop one of them."
            )
        config = with_values(config, {"text.enabled": False})
    return config


def _leakage(config: Config, graph: PreparedGraph) -> float:
    """The share of held-out triples that repeat or reverse a link of train. It sets `router.neighbour_weight`."""
    if count := graph.triple_count("valid"):
        valid = graph.manifest["held_out"]["valid"]
        return max(valid["also_in_train"], valid["reverse_link_in_train"]) / count
    if "router.neighbour_weight" in config.chosen() or not config.model.encoder_traits.has_components:
        return 0.0
    # Without validation triples, some of train stand in: each is compared with all the others.
    sample = graph.triple_part("train", 0)[:_STAND_INS]
    anchors = BitmapFilter(sample[:, ::2].ravel())
    near = np.concatenate(
        [part[anchors.may_hold(part[:, 0]) & anchors.may_hold(part[:, 2])] for part in graph.triple_parts("train")]
    )
    _, kinds, copies = np.unique(np.concatenate([sample, near]), axis=0, return_inverse=True, return_counts=True)
    is_repeated = (copies - np.bincount(kinds[: len(sample)], minlength=len(copies)))[kinds[: len(sample)]] > 1
    is_reversed = find(np.sort(near[:, 0] << 32 | near[:, 2]), sample[:, 2] << 32 | sample[:, 0])[1]
    is_reversed &= sample[:, 0] != sample[:, 2]
    return max(is_repeated.sum(), is_reversed.sum()) / max(1, len(sample))


def lists_needed(graph: PreparedGraph, config: Config) -> Lists:
    """How many of an entity's stored neighbours the sampler may choose from, and whether it needs their relations."""
    encoder, options = config.model.encoder_traits, config.router
    if not encoder.uses_neighbours:
        return Lists(0, False)
    longest = graph.options["prepare.fanout"] if options.resample else options.neighbours
    links = 2 * graph.triple_count("train")
    return Lists(min(longest, links), encoder.uses_relations or options.exclude_batch_edges)
