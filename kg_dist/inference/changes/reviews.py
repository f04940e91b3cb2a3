"""Accepted and rejected suggestions move the probability: each relation's odds, drawn towards those of all."""

from dataclasses import replace

import numpy as np
import polars as pl

from kg_dist.evaluation.logistic import Examples, fit_logistic
from kg_dist.inference.changes.table import resolved
from kg_dist.inference.loaded import LoadedModel
from kg_dist.probability.model import Probability

FEWEST_REVIEWS, MOST_SCORED = 10, 1000


def with_logits(model: LoadedModel, base: LoadedModel, reviews: pl.DataFrame) -> pl.DataFrame:
    """Records what the model made of each before the review, and before earlier reviews moved its probability."""
    logits = np.full(len(reviews), np.nan)
    triples, is_known = resolved(model.entities, model.relations, reviews)
    if len(triples) and (probability := base.probability):
        context = model.probability_context(model.predictor())
        # An implied triple's probability follows from its twin alone.
        usable = np.flatnonzero(model.is_trained(triples) & ~context.are_implied(triples))
        if len(these := np.random.default_rng(0).permutation(usable)[:MOST_SCORED]):
            scores = context.predictor.side_scores(triples[these])
            logits[np.flatnonzero(is_known)[these]] = probability.logits(context, triples[these], scores)
    return reviews.with_columns(logit=pl.Series(logits, nan_to_null=True), judged_by=pl.lit(base.stored.version))


def with_reviews(base: LoadedModel, changes: pl.DataFrame) -> Probability | None:
    reviews = changes.filter(pl.col("logit").is_not_null(), judged_by=base.stored.version)
    if (probability := base.probability) is None or len(reviews) < FEWEST_REVIEWS:
        return probability
    relations = base.relations.ids_of(reviews["relation"]).cast(pl.Int64).to_numpy()
    examples = Examples(
        np.empty((len(reviews), 0)), relations, reviews["true"].to_numpy(), offsets=reviews["logit"].to_numpy()
    )
    shifts = fit_logistic(examples, base.graph.relation_count, np.zeros(1)).weights[:, 0]
    return replace(probability.shifted(shifts), reviews=len(reviews))
