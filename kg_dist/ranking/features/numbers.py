"""What the entities' numbers say about each candidate of a shortlist."""

import torch
from torch import Tensor

from kg_dist.ranking.features.base import Listed
from kg_dist.text.evidence import TextEvidence


class NumberFeatures:
    names = tuple(
        f"{which}: {form}"
        for form in ("mean", "lowest", "count")
        for which in ("how usual its numbers are", "how usual their differences from the anchor's are")
    )

    def __init__(self, evidence: TextEvidence) -> None:
        self._evidence = evidence

    def inputs(self, listed: Listed) -> Tensor:
        ratios = self._evidence.number_model.log_ratios(self._evidence.values, listed.queries, listed.candidates)
        ratios_or_0, counts = torch.from_numpy(ratios).nan_to_num(), (~torch.from_numpy(ratios).isnan()).sum(dim=-1)
        return torch.cat([ratios_or_0.sum(dim=-1) / counts.clamp(min=1), ratios_or_0.amin(dim=-1), counts], dim=-1)
