"""The loss of a batch, as one module that DDP can wrap."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from kg_dist.config import Config
from kg_dist.kernels.choice import takes_shared_softmax
from kg_dist.models.products import ProductScorer
from kg_dist.models.scorer import Scorer
from kg_dist.models.shared_softmax import Contest
from kg_dist.training.losses import bce_loss, margin_loss, softmax_loss


class PlacedBatch(NamedTuple):
    """A batch whose entities are positions in a tensor of encoded vectors."""

    anchors: Tensor
    directed: Tensor
    answers: Tensor
    negatives: Tensor
    """[n] if all queries share them, else [queries, n]."""
    types: Tensor | None = None
    """[queries]: the type that each one's negatives must have, or -1 for any."""
    negative_types: Tensor | None = None
    """Like `negatives`."""
    is_true: Tensor | None = None
    """[queries, 1 + n], with filtered negatives: whether the own entity, and each negative, is an answer in train."""


class Focus(NamedTuple):
    """What the user's question changes in the loss."""

    type_sizes: Tensor | None = None
    """[types], with typed negatives."""
    weights: Tensor | None = None
    """[2 * relations]: the factor on each query's loss."""


class Objective(nn.Module):
    def __init__(
        self,
        config: Config,
        scorer: Scorer,
        log_corrections: Tensor,
        precision: torch.dtype = torch.float32,
        focus: Focus | None = None,
    ) -> None:
        """log_corrections: [negatives], the log of how many entities each stands for."""
        super().__init__()
        self.scorer, self._focus = scorer, focus or Focus()
        self._options = config.train
        self._log_corrections = log_corrections * (config.train.loss == "softmax")
        self._precision, self._is_fused = precision, takes_shared_softmax(config)

    def forward(self, vectors: Tensor, batch: PlacedBatch) -> Tensor:
        """vectors: [entities of the batch, width]; returns the loss summed over the queries."""
        if self._is_fused and isinstance(self.scorer, ProductScorer):
            return self._shared_softmax(self.scorer, vectors, batch)
        return self._from_scores(vectors, batch)

    def _shared_softmax(self, scorer: ProductScorer, vectors: Tensor, batch: PlacedBatch) -> Tensor:
        own_negative = self._options.own_negative
        contest = Contest(
            batch.anchors, batch.answers, batch.negatives, self._log_corrections, own_negative, self._precision
        )
        return scorer.kernels.shared_softmax(
            scorer.scaled_queries(vectors, batch.anchors, batch.directed), vectors, contest
        )

    def _from_scores(self, vectors: Tensor, batch: PlacedBatch) -> Tensor:
        anchors, answers = batch.anchors[:, None], batch.answers[:, None]
        certain = [answers, anchors] if self._options.own_negative else [answers]
        shared = batch.negatives.dim() == 1
        scores = self.scorer(
            self.scorer.kernels.pick(vectors, batch.anchors, 0.0, 1.0),
            batch.directed,
            vectors,
            torch.cat(certain if shared else [*certain, batch.negatives], dim=1),
            embedding(batch.negatives, vectors) if shared else None,
        )
        # A drawn negative does not count if it is the answer, or the own entity that is there already.
        void = batch.negatives == answers
        if self._options.own_negative:
            void |= batch.negatives == anchors
        drawn = scores.shared if shared else scores.listed[:, len(certain) :]
        negatives = drawn + torch.where(void, -torch.inf, corrections := self._corrections(batch))
        if self._options.own_negative:
            own = scores.listed[:, 1:2].masked_fill(anchors == answers, -torch.inf)
            negatives = torch.cat([own, negatives], dim=1)
        if batch.is_true is not None:
            negatives = negatives.masked_fill(batch.is_true[:, -negatives.shape[1] :], -torch.inf)
        in_use: Tensor | float = 1.0
        if batch.types is not None:
            in_use = (negatives.shape[1] - corrections.isinf().sum(dim=1)).clamp(min=1) / negatives.shape[1]
        losses, weights = self._loss(scores.listed[:, 0], negatives, in_use), self._focus.weights
        return (losses if weights is None else losses * weights[batch.directed]).sum() + scores.penalty

    def _corrections(self, batch: PlacedBatch) -> Tensor:
        """Added to the drawn negatives' scores: the log of how many entities each stands for, or -inf."""
        sizes, drawn = self._focus.type_sizes, batch.negative_types
        if sizes is None or drawn is None or batch.types is None:
            return self._log_corrections
        wanted, is_softmax = batch.types[:, None], self._options.loss == "softmax"
        if drawn.dim() == 2:
            return torch.where(wanted < 0, self._log_corrections, (sizes[drawn] / drawn.shape[1]).log() * is_softmax)
        counts = torch.zeros_like(sizes).index_add_(0, drawn, torch.ones_like(drawn))
        return torch.where(
            (wanted < 0) | (wanted == drawn), (sizes[drawn] / counts[drawn]).log() * is_softmax, -torch.inf
        )

    def _loss(self, answers: Tensor, negatives: Tensor, in_use: Tensor | float) -> Tensor:
        if self._options.loss == "softmax":
            return softmax_loss(answers, negatives)
        if self._options.loss == "margin":
            return margin_loss(answers, negatives, self._options.margin, in_use)
        # Minus a distance is never positive, so without a shift no triple could be more likely than not.
        shift = self._options.margin if self.scorer.is_distance else 0.0
        return bce_loss(answers + shift, negatives + shift, in_use)
