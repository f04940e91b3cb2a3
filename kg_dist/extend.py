"""For scorers and encoders of your own. The manual's page "Your own models" walks through an example."""

from typing import TypeVar

from kg_dist.config.fields import OptionGroup, option
from kg_dist.config.registry import register_all
from kg_dist.graph.blocks import Block
from kg_dist.models.base import ModelContext
from kg_dist.models.encoder import Encoder
from kg_dist.models.products import ProductScorer
from kg_dist.models.scorer import Scorer

__all__ = ["Block", "Encoder", "ModelContext", "OptionGroup", "ProductScorer", "Scorer", "option", "register"]

_Model = TypeVar("_Model", bound=type[Scorer] | type[Encoder])


def register(model: _Model) -> _Model:
    """Make a class's `name` a value of `model.scorer` or `model.encoder`, in this program and on its Ray workers.

    It also serves as a decorator. A package declares the entry point `kg_dist.scorers` or `kg_dist.encoders` instead.
    """
    register_all([model])
    return model
