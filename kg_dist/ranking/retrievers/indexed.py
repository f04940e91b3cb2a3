"""The embedding of a large graph as a first stage: a vector index finds the candidates, which are scored exactly.

The index is part of the model. What it does not find ranks below all that it does, in answers and in figures alike.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import find
from kg_dist.models.scorer import Scorer
from kg_dist.ranking.retrievers.base import beats
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.retrievers.vector_index import VectorIndex
from kg_dist.ranking.top import Allowed, OnProgress, Top, TopCandidates, best_of_each, ignore_progress
from kg_dist.rules.threads import on_threads

SAMPLED, MOST_FOUND = 2048, 2**15
_FOUND_PER_ANSWER, _CANDIDATES_AT_ONCE = 4, 2**16
_NONE = np.empty(0, np.int64)


class _Found(NamedTuple):
    """For some queries. The columns of the entities that are always scored come first, and the sample leads those."""

    span: slice
    ids: Ids
    """[queries, n]"""
    scores: NDArray[np.float32]
    """[queries, n], with -inf for no candidate."""

    def without(self, known: KnownAnswers | None, allowed: Allowed) -> NDArray[np.float32]:
        """The scores, with -inf also for those answers and for what is not allowed. known: of all the queries."""
        scores = self.scores.copy() if allowed is None else np.where(allowed[self.ids], self.scores, -np.inf)
        if known is not None:
            scores[known.take(self.span).contains(self.ids.T).T] = -np.inf
        return scores


class IndexedRanker(EmbeddingRanker):
    def __init__(self, scorer: Scorer, vectors: Vectors, index: VectorIndex, changed: Ids = _NONE) -> None:
        """changed: the entities whose vectors the index lacks, or has in an earlier form."""
        super().__init__(scorer, vectors)
        # Ids are in random order, so the first are a sample. It stands for all that are not found.
        self._index, self._sampled = index, min(SAMPLED, index.count)
        self._always = np.union1d(np.arange(self._sampled), changed)
        self._always_vectors = vectors.take(torch.from_numpy(self._always))
        self._exact = EmbeddingRanker(scorer, vectors)

    def ranks(
        self,
        queries: Queries,
        filters: Sequence[KnownAnswers],
        allowed: Allowed = None,
        on_progress: OnProgress = ignore_progress,
    ) -> NDArray[np.float64]:
        """Only an answer that is not found, or one of very many, needs a pass over all entities."""
        targets, known = self.score_answers(queries).astype(np.float32), filters[0]
        ranks, is_found = np.ones((1 + len(filters), len(targets))), np.zeros(len(targets), bool)
        is_crowded = self._is_crowded(known)
        for found in self._found(queries, 0, known, allowed, queries.answers):
            span, is_own = found.span, found.ids == queries.answers[found.span, None]
            own = found.scores.max(axis=1, where=is_own, initial=-np.inf)
            is_found[span] = own > -np.inf
            higher = beats(found.scores, np.where(is_found[span], own, targets[span]))
            higher[(is_crowded & is_found)[span, None] & (found.without(known, None) == -np.inf)] = 0
            # For a miss, the pass counts those that score higher. It is also below the others that were found.
            counts = np.where(is_found[span, None], higher, (1 - higher) * self._finds(found)) * ~is_own
            for each, left_out in zip(ranks, [None, *filters], strict=True):
                each[span] += (counts * (found.without(left_out, allowed) > -np.inf)).sum(axis=1)
            on_progress(span.stop / len(targets) / 2)
        if len(these := np.flatnonzero(is_crowded | ~is_found)):
            asked = queries.take(these), [each.take(these) for each in filters], allowed
            exact = self._exact.ranks(*asked, lambda fraction: on_progress((1 + fraction) / 2))
            # For an answer that was found, it only adds the known answers that the search skipped.
            ranks[:, these] += np.where(is_found[these], (exact - exact[1]).clip(min=0), exact - 1)
        return ranks

    def top_answers(
        self,
        queries: Queries,
        k: int,
        excluded: KnownAnswers | None,
        allowed: Allowed = None,
        among: KnownAnswers | None = None,
    ) -> Top:
        if _FOUND_PER_ANSWER * k > MOST_FOUND:
            return self._exact.top_answers(queries, k, excluded, allowed, among)
        found = self._found(queries, k, excluded, allowed) if among is None else self._listed(queries, among)
        best = [(each.span.start, *_best(each.ids, each.without(excluded, allowed), k)) for each in found]
        cells = [(start + (ids >= 0).nonzero()[0], ids[ids >= 0], scores[ids >= 0]) for start, ids, scores in best]
        rows, ids, scores = map(np.concatenate, zip(*cells, strict=True))
        return best_of_each(rows, ids, scores, np.arange(len(rows)), k)

    def most_similar(self, entity: int, k: int, allowed: Allowed = None) -> Top:
        if not self._index.finds_similar or _FOUND_PER_ANSWER * k > MOST_FOUND:
            return self._exact.most_similar(entity, k, allowed)
        vector = self.vectors.gather([entity])
        ids = np.union1d(self._search(vector, self._depth(k), None, allowed)[0], self._always)
        ids = ids[(ids >= 0) & (ids != entity) & (allowed is None or allowed[ids])]
        cosines = (normalize(self.vectors.take(torch.from_numpy(ids))) @ normalize(vector)[0]).clamp(-1, 1).numpy()
        return best_of_each(np.zeros_like(ids), ids, cosines, np.argsort(-cosines, kind="stable"), k)

    def _top_candidates(
        self, queries: Queries, k: int, left_out: list[KnownAnswers], kinds: list[Allowed]
    ) -> TopCandidates:
        count, known = len(queries.anchors), left_out[0]
        ids, (normalisers, lowest) = np.full((len(kinds), count, k), -1), np.empty((2, count))
        for best, allowed in zip(ids, kinds, strict=True):
            for found in self._found(queries, k, known, allowed):
                scores = found.without(known, allowed)
                scores[found.ids == queries.anchors[found.span, None]] = -np.inf
                best[found.span] = _best(found.ids, scores, k)[0]
                if allowed is None:
                    normalisers[found.span] = self._normalisers(scores, self._finds(found))
                    # An estimate that is safely low, as it only has to put the anchor last.
                    sample = found.scores[:, : self._sampled]
                    lowest[found.span] = 2 * sample.min(axis=1) - sample.max(axis=1)
        return TopCandidates(np.hstack(list(ids)), normalisers, lowest)

    def _normalisers(self, scores: NDArray[np.float32], finds: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The better candidates count one by one, and the sample stands for all the others."""
        is_scaled = ~finds[:, : self._sampled]
        parts = np.where(finds, scores, -np.inf), np.where(is_scaled, scores[:, : self._sampled], -np.inf)
        better, others = (torch.from_numpy(each).logsumexp(dim=1).double().numpy() for each in parts)
        return np.logaddexp(better, others + np.log(self.count / self._sampled))

    def _finds(self, found: _Found) -> NDArray[np.bool_]:
        """[queries, n]: the better half of the index's candidates, which it hardly misses, and any that are as good."""
        from_index = found.scores[:, len(self._always) :]
        middle = from_index.shape[1] // 2
        return found.scores >= np.partition(from_index, middle, axis=1)[:, middle, None]

    def _depth(self, k: int) -> int:
        return max(self._index.depth, _FOUND_PER_ANSWER * k)

    def _is_crowded(self, known: KnownAnswers) -> NDArray[np.bool_]:
        """[queries]: whether its known answers could take the places of the others, so that a search skips them."""
        return known.counts(None) > self._index.depth // _FOUND_PER_ANSWER

    @torch.no_grad()
    def _found(
        self, queries: Queries, k: int, known: KnownAnswers | None, allowed: Allowed, spared: Ids | None = None
    ) -> Iterator[_Found]:
        """spared: [queries], the one known answer of each that must not be skipped."""
        depth = self._depth(k)
        at_once = max(1, _CANDIDATES_AT_ONCE // depth)
        for start in range(0, len(queries.anchors), at_once):
            span = slice(start, min(start + at_once, len(queries.anchors)))
            some = queries.take(span)
            asking = self.scorer.queries(self.vectors.gather(some.anchors), torch.from_numpy(some.relation_ids))
            own = None if spared is None else spared[span]
            ids = self._search(asking, depth, known and known.take(span), allowed, own)
            is_absent, ids = (ids < 0) | find(self._always, ids)[1], ids.clip(0)
            vectors, positions = self.vectors.lookup(torch.from_numpy(ids))
            listed = self.scorer.compare_listed(asking, vectors, positions).numpy()
            always = self.scorer.compare_all(asking, self._always_vectors).numpy()
            scores = np.hstack([always, np.where(is_absent, -np.inf, listed)])
            yield _Found(span, np.hstack([np.broadcast_to(self._always, always.shape), ids]), scores)

    def _listed(self, queries: Queries, among: KnownAnswers) -> Iterator[_Found]:
        for at in range(len(queries.anchors)):
            span = slice(at, at + 1)
            ids = among.take(span).pairs()[1][None]
            yield _Found(span, ids, self.score_candidates(queries.take(span), ids).numpy())

    def _search(
        self, asking: Tensor, depth: int, known: KnownAnswers | None, allowed: Allowed, spared: Ids | None = None
    ) -> Ids:
        """asking: [queries, width]; returns [queries, depth]."""
        found, size = np.empty((len(asking), depth), np.int64), -(-self.count // 8)
        eligible = None if allowed is None else np.packbits(allowed, bitorder="little")
        # The lists nearest to a query may hold none of a rare type.
        is_rare = eligible is not None and 2 * int(np.bitwise_count(eligible).sum()) < self.count
        is_crowded = np.zeros(len(asking), bool) if known is None else self._is_crowded(known)

        def search(positions: range) -> None:
            for at in positions:
                bits = eligible
                if known is not None and is_crowded[at]:
                    skipped = known.take(slice(at, at + 1)).pairs()[1]
                    skipped = skipped if spared is None else skipped[skipped != spared[at]]
                    bits = np.full(size, 255, np.uint8) if bits is None else bits.copy()
                    np.bitwise_and.at(bits, skipped >> 3, ~(1 << (skipped & 7)).astype(np.uint8))
                found[at] = self._index.search(asking[at], depth, bits, is_rare)

        on_threads(search, len(asking), fewest_per_thread=2)
        return found


def _best(ids: Ids, scores: NDArray[np.float32], k: int) -> tuple[Ids, NDArray[np.float32]]:
    """Each [queries, k] at most, best first and then by id, with -1 for none."""
    scores, columns = (each.numpy() for each in torch.from_numpy(scores).topk(min(k, scores.shape[1]), dim=1))
    ids = np.where(scores > -np.inf, np.take_along_axis(ids, columns, axis=1), -1)
    order = np.lexsort((ids, -scores))
    return np.take_along_axis(ids, order, axis=1), np.take_along_axis(scores, order, axis=1)
