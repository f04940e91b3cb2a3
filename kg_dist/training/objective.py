"""The loss of a batch under a model."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from kg_dist.config.schema import Config
from kg_dist.models.link_model import LinkModel
from kg_dist.models.products import ProductScorer
from kg_dist.ops.choice import takes_fused_softmax
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates
from kg_dist.sampling.batches import Batch
from kg_dist.training.losses import bce_loss, margin_loss, softmax_loss


class Objective(nn.Module):
    def __init__(self, config: Config, model: LinkModel, precision: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model, self._options = model, config.train
        self._precision, self._is_fused = precision, takes_fused_softmax(config)

    def forward(self, rows: Tensor, batch: Batch) -> Tensor:
        """rows: [rows of the batch's block, width]; returns the loss summed over the queries."""
        vectors = self.model.encode(rows, batch.block)
        loss = self._fused_softmax(vectors, batch) if self._is_fused else self._from_scores(vectors, batch)
        return loss if batch.refuted is None else loss + self._against_false_answers(vectors, batch)

    def _fused_softmax(self, vectors: Tensor, batch: Batch) -> Tensor:
        candidates = SoftmaxCandidates(
            anchors=batch.anchors,
            answers=batch.answers,
            negatives=batch.negatives,
            logq_corrections=batch.logq_corrections,
            own_negative=self._options.own_negative,
            precision=self._precision,
            weights=batch.weights,
            left_out=_left_out(batch),
        )
        queries = cast(ProductScorer, self.model.scorer).scaled_queries(vectors, batch.anchors, batch.relation_ids)
        return self.model.kernels.sampled_softmax(queries, vectors, candidates)

    def _from_scores(self, vectors: Tensor, batch: Batch) -> Tensor:
        anchors, answers = batch.anchors[:, None], batch.answers[:, None]
        certain = [answers, anchors] if self._options.own_negative else [answers]
        shared = batch.negatives.dim() == 1
        scores = self.model.scorer(
            self.model.kernels.gather_dropout(vectors, batch.anchors, 0.0, 1.0),
            batch.relation_ids,
            vectors,
            torch.cat(certain if shared else [*certain, batch.negatives], dim=1),
            embedding(batch.negatives, vectors) if shared else None,
        )
        # A drawn negative does not count if it is the answer, or the anchor that is there already.
        is_void = batch.negatives == answers
        if self._options.own_negative:
            is_void |= batch.negatives == anchors
        in_use: Tensor | float = 1.0
        if (is_other_type := _is_other_type(batch)) is not None:
            count = is_void.shape[1] + self._options.own_negative
            is_void |= is_other_type
            in_use = (count - is_other_type.sum(dim=1)).clamp(min=1) / count
        drawn = scores.shared if shared else scores.listed[:, len(certain) :]
        corrections = batch.logq_corrections if self._options.loss == "softmax" else 0.0
        negatives = drawn + torch.where(is_void, -torch.inf, corrections)
        if self._options.own_negative:
            own = scores.listed[:, 1:2].masked_fill(anchors == answers, -torch.inf)
            negatives = torch.cat([own, negatives], dim=1)
        if batch.is_known is not None:
            negatives = negatives.masked_fill(batch.is_known[:, -negatives.shape[1] :], -torch.inf)
        losses = self._loss(scores.listed[:, 0], negatives, in_use)
        penalty = scores.penalty
        if isinstance(penalty, Tensor) and penalty.dim():
            losses, penalty = losses + penalty, 0.0
        return (losses if batch.weights is None else losses * batch.weights).sum() + penalty

    def _against_false_answers(self, vectors: Tensor, batch: Batch) -> Tensor:
        """A second loss of the same kind, for the queries that have an answer marked false: it is the one negative.

        Among the sampled negatives it would count no more than the many that are merely not known to be true.
        """
        assert batch.refuted is not None
        assert batch.false_answers is not None
        these = batch.refuted.clamp(min=0)
        anchors = self.model.kernels.gather_dropout(vectors, batch.anchors[these], 0.0, 1.0)
        listed = torch.stack([batch.answers[these], batch.false_answers], dim=1)
        scores = self.model.scorer(anchors, batch.relation_ids[these], vectors, listed).listed
        losses = self._loss(scores[:, 0], scores[:, 1:], 1.0) * (batch.refuted >= 0)
        return (losses if batch.weights is None else losses * batch.weights[these]).sum()

    def _loss(self, answers: Tensor, negatives: Tensor, in_use: Tensor | float) -> Tensor:
        if self._options.loss == "softmax":
            return softmax_loss(answers, negatives)
        if self._options.loss == "margin":
            return margin_loss(answers, negatives, self._options.margin, in_use)
        # Minus a distance is never positive, so without a shift no triple could be more likely than not.
        shift = self._options.margin if self.model.scorer.is_distance else 0.0
        return bce_loss(answers + shift, negatives + shift, in_use)


def _is_other_type(batch: Batch) -> Tensor | None:
    """[queries, n]: whether each negative lacks the type that its query wants."""
    if batch.wanted_types is None:
        return None
    return (batch.wanted_types[:, None] >= 0) & (batch.wanted_types[:, None] != batch.negative_types)


def _left_out(batch: Batch) -> Tensor | None:
    """[queries, 1 + n]: for the anchor and then the negatives."""
    if (is_other_type := _is_other_type(batch)) is None:
        return batch.is_known
    return pad(is_other_type, (1, 0)) if batch.is_known is None else pad(is_other_type, (1, 0)) | batch.is_known
