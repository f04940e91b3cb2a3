"""Scores, top answers and exact ranks by the embedding alone: the first stage of a `Predictor`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.core.errors import UserError
from kg_dist.distributed.transfer import to_device
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.models.products import ProductScorer
from kg_dist.models.scorer import Scorer
from kg_dist.ops.catalogue import EAGER
from kg_dist.ranking.retrievers.base import FirstStage, Tile
from kg_dist.ranking.retrievers.counting import Candidates, count_higher_ranked, vector_hashes
from kg_dist.ranking.top import NOT_FINITE, Allowed, OnProgress, Top, TopCandidates, TopK, ignore_progress
from kg_dist.store.graph import Triples

# For ranks, a CPU wants scores that stay in its cache, and a GPU few launches.
QUERIES_AT_ONCE, CANDIDATES_AT_ONCE, _MORE_ON_A_GPU = 256, 4096, 8
# For top answers, long rows spare merging.
SCORES_AT_ONCE = 2**22
_TRIPLES_AT_ONCE, _FLOATS_AT_ONCE = 8192, 2**19
_FEWEST_FOR_A_SCAN, _SCORES_WORTH_COMPILING = 16, 2**29


class _Block(NamedTuple):
    queries: Ids
    """Their positions among all the queries."""
    candidates: Candidates
    scores: Tensor
    """[queries, candidates]. For ranks, the queries' own targets come first: [queries, queries + candidates]."""


class EmbeddingRanker(FirstStage):
    """A scorer in evaluation mode, over every entity's vector. Each method passes over the candidates once.

    `ranks` and `score_triples` are collective: every worker scores its own shard, and all get the same result. The
    others are for one process that holds all the vectors.
    """

    def __init__(self, scorer: Scorer, vectors: Vectors, on_gpu: "EmbeddingRanker | None" = None) -> None:
        """on_gpu: the same model, which then makes the passes over all candidates for `ranks` and `top_candidates`."""
        super().__init__(vectors.count, scorer.relation_count, vectors.group)
        self.scorer, self.vectors, self._on_gpu = scorer, vectors, on_gpu

    @torch.no_grad()
    def score_triples(self, triples: Triples) -> NDArray[np.float64]:
        ids = torch.from_numpy(triples).to(self.vectors.group.device)
        ends, positions = self.vectors.lookup(ids[:, ::2])
        pieces = zip(positions.split(_TRIPLES_AT_ONCE), ids[:, 1].split(_TRIPLES_AT_ONCE), strict=True)
        found = [self.scorer.whole_triples(ends[at[:, 0]], relations, ends[at[:, 1]]) for at, relations in pieces]
        if not np.isfinite(scores := torch.cat(found).double().cpu().numpy()).all():
            raise UserError(NOT_FINITE)
        return scores

    @torch.no_grad()
    def ranks(
        self,
        queries: Queries,
        filters: Sequence[KnownAnswers],
        allowed: Allowed = None,
        on_progress: OnProgress = ignore_progress,
    ) -> NDArray[np.float64]:
        if self._on_gpu:
            return self._on_gpu.ranks(queries, filters, allowed, on_progress)
        if self._takes_scan(queries):
            from kg_dist.ranking.retrievers.product_scans import higher_counts

            higher = torch.from_numpy(higher_counts(self.scorer, self.vectors, queries, filters, allowed, on_progress))
        else:
            higher = self._higher_in_tiles(queries, filters, allowed, on_progress)
        if self.vectors.group.sum(higher).isnan().any():
            raise UserError(NOT_FINITE)
        return 1 + higher.cpu().numpy()

    @torch.no_grad()
    def score_candidates(self, queries: Queries, candidates: Ids) -> Tensor:
        vectors, rows = self.vectors.lookup(torch.from_numpy(np.column_stack([queries.anchors, candidates])))
        at_once = max(1, _FLOATS_AT_ONCE // (rows.shape[1] * self.vectors.width))
        pieces = zip(torch.tensor(queries.relation_ids).split(at_once), rows.split(at_once), strict=True)
        return torch.cat([self.score_listed(asked, vectors, at[:, 0], at[:, 1:].contiguous()) for asked, at in pieces])

    @torch.no_grad()
    def score_listed(self, relation_ids: Tensor, vectors: Tensor, anchors: Tensor, listed: Tensor) -> Tensor:
        """relation_ids, anchors: [queries]; listed: [queries, n]. The last two are rows of `vectors`."""
        return self.scorer(vectors.index_select(0, anchors), relation_ids, vectors, listed).listed

    def most_similar(self, entity: int, k: int, allowed: Allowed = None) -> Top:
        """The `k` other entities whose vectors have the highest cosine with its own."""
        (direction,), only = normalize(self.vectors.gather([entity])), np.zeros(1, dtype=np.int64)
        top = TopK(1, min(k, self.vectors.count), KnownAnswers(np.array([entity]), only), allowed)
        for candidates in self._candidates(self.vectors.block_rows):
            cosines = candidates.vectors @ direction / candidates.vectors.norm(dim=1).clamp(min=1e-12)
            top.add(only, candidates.first, cosines.clamp(-1, 1)[None])
        return top.result()

    def _takes_scan(self, queries: Queries) -> bool:
        """The same on every worker. A model without compiled kernels waits for this one only if it has much to do."""
        count = len(queries.anchors)
        is_worth_it = self.scorer.kernels is not EAGER or count * self.vectors.count >= _SCORES_WORTH_COMPILING
        is_product = isinstance(self.scorer, ProductScorer) and self.scorer.is_plain_product
        return is_product and is_worth_it and count >= _FEWEST_FOR_A_SCAN and self.vectors.group.device.type == "cpu"

    def _higher_in_tiles(
        self, queries: Queries, filters: Sequence[KnownAnswers], allowed: Allowed, on_progress: OnProgress
    ) -> Tensor:
        device, done = self.vectors.group.device, 0
        ends, positions = self.vectors.lookup(torch.from_numpy(np.stack([queries.anchors, queries.answers])))
        hashes = np.concatenate([vector_hashes(ends[some]) for some in positions[1].split(CANDIDATES_AT_ONCE)])
        higher = torch.zeros(1 + len(filters), len(hashes), dtype=torch.float64, device=device)
        shape = QUERIES_AT_ONCE * self._more, CANDIDATES_AT_ONCE * self._more
        for these, candidates, scores in self._blocks(queries.relation_ids, shape, ends, *positions):
            targets, known = (queries.answers[these], hashes[these]), [each.take(these) for each in filters]
            counts = count_higher_ranked(self.scorer.kernels, scores, candidates, targets, known, allowed)
            higher.index_add_(1, *to_device((torch.from_numpy(these),), device), counts)
            done += len(these) * len(candidates.vectors)
            on_progress(done / (len(hashes) * (self.vectors.stop - self.vectors.start)))
        return higher

    def _top_candidates(
        self, queries: Queries, k: int, left_out: list[KnownAnswers], kinds: list[Allowed]
    ) -> TopCandidates:
        if self._on_gpu:
            return self._on_gpu._top_candidates(queries, k, left_out, kinds)
        if not self._takes_scan(queries):
            return super()._top_candidates(queries, k, left_out, kinds)
        from kg_dist.ranking.retrievers.product_scans import top_candidates

        return top_candidates(self.scorer, self.vectors, queries, k, left_out, kinds)

    @property
    def _more(self) -> int:
        return 1 if self.vectors.group.device.type == "cpu" else _MORE_ON_A_GPU

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        longest = min(self.vectors.count, self.vectors.block_rows)
        ends, positions = self.vectors.lookup(torch.from_numpy(queries.anchors))
        shape = max(1, SCORES_AT_ONCE * self._more**2 // longest), longest
        for these, candidates, scores in self._blocks(queries.relation_ids, shape, ends, positions):
            yield Tile(these, candidates.first, scores)

    def _blocks(
        self, relation_ids: Ids, shape: tuple[int, int], ends: Tensor, anchors: Tensor, targets: Tensor | None = None
    ) -> Iterator[_Block]:
        """Every query's scores for this worker's candidates, in tiles of at most that shape.

        anchors, targets: [queries], rows of `ends`.
        """
        order, groups = self._by_projection(relation_ids, shape[0])
        sorting, asked = to_device((torch.from_numpy(order), torch.from_numpy(relation_ids[order])), ends.device)
        for candidates in self._candidates(shape[1]):
            for projection_id, spans in groups.items():
                project = self.scorer.projection(projection_id)
                projected = project(candidates.vectors)
                for span in spans:
                    these, compared = sorting[span], projected
                    queries = self.scorer.queries(ends.index_select(0, anchors.index_select(0, these)), asked[span])
                    if targets is not None:
                        # They join every block, so that they get the same arithmetic as the other candidates.
                        compared = torch.cat([project(ends[targets[these]]), projected])
                    yield _Block(order[span], candidates, self.scorer.compare_all(queries, compared).contiguous())

    def _by_projection(self, relation_ids: Ids, most: int) -> tuple[Ids, dict[int, list[slice]]]:
        """An order of the queries, and for each projection the spans in it, of at most so many, that use it."""
        # By relation and then side, queries that project the candidates alike stand together.
        order, start = np.lexsort(np.divmod(relation_ids, self.scorer.relation_count)), 0
        groups: dict[int, list[slice]] = defaultdict(list)
        for projection_id, same in groupby(self.scorer.projection_ids(torch.from_numpy(relation_ids[order])).tolist()):
            stop = start + len(list(same))
            groups[projection_id] += [slice(at, min(at + most, stop)) for at in range(start, stop, most)]
            start = stop
        return order, groups

    def _candidates(self, most: int) -> Iterator[Candidates]:
        for first, block in self.vectors.blocks():
            yield from (Candidates(first + at, block[at : at + most]) for at in range(0, len(block), most))
