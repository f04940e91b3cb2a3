"""The probability that a triple occurs within the horizon, which starts at the time that is asked about."""

import numpy as np

from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.evaluation.logistic import Examples, LogisticModel, fit_logistic
from kg_dist.forecasting.forecaster import Forecaster, ForecastRanker
from kg_dist.forecasting.recency import TIME_INPUTS
from kg_dist.graph.events import Times
from kg_dist.graph.queries import Queries
from kg_dist.rules.kernels import Floats
from kg_dist.store.graph import Triples, join_triples

_ORIGINS, _QUERIES_OF_EACH, _FEWEST_OF_A_KIND, _LEAST_SCORE = 6, 300, 5, -15
_RATE = TIME_INPUTS.index("anchor's recent answers: long")
_SUMMED = [
    TIME_INPUTS.index(name)
    for name in (
        "the triple's events: short", "the triple's events: medium", "the triple's events: long",
        "the pair's events: medium", "anchor's recent answers: medium", "anchor's recent events: medium",
    )
]  # fmt: skip


def probability_features(ranker: ForecastRanker, triples: Triples) -> tuple[Floats, Floats]:
    """[triples, features], and each one's mean score. A triple is about as frequent as its query times its share."""
    queries = Queries.both_sides(triples, ranker.relation_count)
    scores, times = ranker.score_answers(queries), np.full(len(queries.answers), ranker.time)
    recent = ranker.forecaster.recency.inputs(queries, times, queries.answers[:, None])[:, 0].double().numpy()
    shares = scores.clip(min=_LEAST_SCORE)
    expected = np.sort((shares + recent[:, _RATE]).reshape(-1, 2), axis=1)
    sums = np.column_stack([shares, recent[:, _SUMMED]]).reshape(len(triples), 2, 1 + len(_SUMMED)).mean(axis=1)
    return np.hstack([expected, sums]), scores.reshape(-1, 2).mean(axis=1)


def fit_probability(
    forecaster: Forecaster, moments: Times, end: float, horizon: float, seed: int
) -> LogisticModel | None:
    """moments: of the validation period, whose events are all known up to `end`. None if there is too little data."""
    moments, random = np.unique(moments), np.random.default_rng(derived_seed(seed, Purpose.PROBABILITY))
    if not len(moments := moments[moments + horizon <= end]):
        return None
    features, triples, truths = [], [], []
    for time in np.unique(np.quantile(moments, np.linspace(0, 1, _ORIGINS), method="nearest")).tolist():
        ranker = ForecastRanker(forecaster, time)
        triples.append(_sample(ranker, random))
        features.append(probability_features(ranker, triples[-1])[0])
        asked, start = Queries.one_side(triples[-1], ranker.relation_count, ask_head=False), np.array(time)
        truths.append(forecaster.recency.timeline.answers(asked, start, start + horizon).contains(asked.answers))
    examples = Examples(np.vstack(features), join_triples(triples)[:, 1], np.concatenate(truths))
    if min(examples.is_positive.sum(), (~examples.is_positive).sum()) < _FEWEST_OF_A_KIND:
        return None
    prior = np.zeros(1 + examples.features.shape[1])
    prior[:2], prior[-1] = 0.4, -1
    return fit_logistic(examples, forecaster.stage.first.relation_count, prior)


def _sample(ranker: ForecastRanker, random: np.random.Generator) -> Triples:
    """Of queries that are drawn by their activity, the best answer and a lower one."""
    queries, counts = ranker.forecaster.recency.timeline.activity(ranker.time)
    queries = queries.take(np.sort(np.argsort(-counts / random.random(len(counts)))[:_QUERIES_OF_EACH]))
    top = ranker.top_answers(queries, 64, None)
    drawn = np.rint(64 ** random.random(len(counts))).clip(min=2)
    kept = (top.ranks == 1) | (top.ranks == drawn[top.queries])
    return as_triples(queries.take(top.queries[kept])._replace(answers=top.ids[kept]), ranker.relation_count)


def as_triples(queries: Queries, relation_count: int) -> Triples:
    """Each once."""
    asks_head, relations = np.divmod(queries.relation_ids, relation_count)
    triples = np.column_stack([queries.anchors, relations, queries.answers])
    return np.unique(np.where(asks_head[:, None] > 0, triples[:, ::-1], triples), axis=0)
