"""The whole model's top answers: the tiers of `tiers.py`, one after the other."""

import numpy as np

from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import matches
from kg_dist.ranking.tiers import SecondStage, Shortlists
from kg_dist.ranking.top import Allowed, Top, best_of_each
from kg_dist.rules.kernels import Floats

_KNOWN, _LISTED, _OTHER, _ANCHOR = range(4)
_Rows = tuple[Ids, Ids, Floats, Ids, Floats]
"""Each answer's query, id, score, tier, and a value that orders its tier."""


def merged_top(stage: SecondStage, queries: Queries, k: int, excluded: KnownAnswers | None, allowed: Allowed) -> Top:
    """excluded: None to leave nothing out, or else all that the stage's graph has, and any more."""
    distinct, positions = queries.distinct()
    if excluded is not None:
        excluded = excluded.take(np.unique(positions, return_index=True)[1])
    chunks, found, is_short = [], [], np.zeros(len(distinct.anchors), dtype=bool)
    for shortlists in stage.shortlists(distinct):
        found.append(listed := _listed(stage, distinct, shortlists, k, excluded, allowed))
        is_short[shortlists.span] = np.bincount(listed[0] - shortlists.span.start, minlength=len(shortlists.cuts)) < k
        chunks.append(shortlists._replace(inputs=shortlists.inputs[:0].clone()))
    # Another pass over all candidates is needed only for known answers, or where the shortlist runs out.
    if len(needed := np.flatnonzero(is_short | (excluded is None))):
        more = k + chunks[0].candidates.shape[1]
        top = stage.first.top_answers(distinct.take(needed), more, excluded and excluded.take(needed), allowed)
        rows, ids = needed[top.queries], top.ids
        if excluded is None:
            rows, ids = _with_best_known(stage, distinct, rows, ids, k, allowed)
        found += [_unlisted(stage, distinct, each, rows, ids) for each in chunks]
    rows, ids, scores, tiers, values = map(np.concatenate, zip(*found, strict=True))
    top = best_of_each(rows, ids, scores, np.lexsort([ids, -values, tiers, rows]), k)
    asking, taken = matches(top.queries, positions, positions)
    return Top(asking, top.ids[taken], top.scores[taken], top.ranks[taken])


def _listed(
    stage: SecondStage,
    queries: Queries,
    shortlists: Shortlists,
    k: int,
    excluded: KnownAnswers | None,
    allowed: Allowed,
) -> _Rows:
    (logits,), candidates, counts = (
        stage.logits(queries, shortlists, False),
        shortlists.candidates,
        shortlists.is_listed,
    )
    if allowed is not None:
        counts = counts & allowed[candidates]
    if excluded is not None:
        counts = counts & ~excluded.take(shortlists.span).contains(candidates.T.clip(0)).T
    columns = np.lexsort([candidates, np.where(counts, -logits, np.inf)])[:, :k]
    rows, places = np.take_along_axis(counts, columns, axis=1).nonzero()
    cells = rows, columns[rows, places]
    scores = shortlists.listed_scores(logits)[cells]
    return rows + shortlists.span.start, candidates[cells], scores, np.full(len(rows), _LISTED), logits[cells]


def _with_best_known(
    stage: SecondStage, queries: Queries, rows: Ids, ids: Ids, k: int, allowed: Allowed
) -> tuple[Ids, Ids]:
    """Adds the first stage's best among each query's known answers, however low it ranks them."""
    top = stage.first.top_answers(queries, k, None, allowed, stage.rule_features.graph.answers(queries))
    keys = np.union1d(pair_key(rows, ids), pair_key(top.queries, top.ids))
    return high_of(keys), low_of(keys)


def _unlisted(stage: SecondStage, queries: Queries, shortlists: Shortlists, rows: Ids, ids: Ids) -> _Rows:
    """Of those answers, the ones that belong to these queries and not to their shortlists. rows: rising."""
    span = shortlists.span
    own, (listing, columns) = slice(*rows.searchsorted([span.start, span.stop])), shortlists.is_listed.nonzero()
    rows, ids = rows[own] - span.start, ids[own]
    is_other = ~np.isin(pair_key(rows, ids), pair_key(listing, shortlists.candidates[listing, columns]))
    rows, ids = rows[is_other], ids[is_other]
    asked = queries.take(rows + span.start)._replace(answers=ids)
    is_known, values = stage.rule_features.graph.answers(asked).contains(ids), stage.first.score_answers(asked)
    tiers = np.select([is_known, shortlists.is_anchor_last[rows] & (ids == asked.anchors)], [_KNOWN, _ANCHOR], _OTHER)
    return rows + span.start, ids, shortlists.other_scores(rows, ids, values, is_known), tiers, values
