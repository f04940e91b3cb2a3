"""A model is an encoder and a scorer; every pair works."""

import numpy as np
from numpy.typing import NDArray
from torch import nn

from kg_dist.config import Config
from kg_dist.kernels.catalogue import EAGER, Kernels
from kg_dist.models.encoders import PlainEncoder, Router
from kg_dist.models.products import ComplEx, DistMult, QuatE, SimplE
from kg_dist.models.scorer import Scorer
from kg_dist.models.transe import TransE
from kg_dist.models.transparse import TranSparse

SCORERS: dict[str, type[Scorer]] = {
    "distmult": DistMult,
    "simple": SimplE,
    "quate": QuatE,
    "complex": ComplEx,
    "transe": TransE,
    "transparse": TranSparse,
}


def build_scorer(config: Config, relation_counts: NDArray[np.int64], kernels: Kernels = EAGER) -> Scorer:
    return SCORERS[config.model.scorer](config, relation_counts, kernels)


def build_encoder(config: Config, kernels: Kernels = EAGER) -> nn.Module:
    if config.model.encoder == "plain":
        return PlainEncoder()
    scorer = SCORERS[config.model.scorer]
    return Router(config, kernels, scorer.tables, unit_length=scorer.is_distance)
