"""The base class of encoders, which turn rows of the entity table into the vectors that a scorer takes."""

from abc import ABC, abstractmethod

from torch import Tensor

from kg_dist.config.built_in import PlainEncoderTraits
from kg_dist.config.traits import EncoderTraits
from kg_dist.graph.blocks import Block
from kg_dist.models.base import ModelModule


class Encoder(ModelModule, EncoderTraits, ABC):
    @abstractmethod
    def forward(self, rows: Tensor, block: Block) -> Tensor:
        """rows: [rows, width], which the block's positions refer to; returns [seed nodes, width].

        A seed node's vector must depend on its own row and its neighbours only, never on the rest of the block.
        """

    def component_weights(self, rows: Tensor, block: Block) -> Tensor:
        """[seed nodes, fanout, parts, K]: each neighbour's share in each component, if it `has_components`."""
        raise NotImplementedError


class PlainEncoder(PlainEncoderTraits, Encoder):
    """An entity's vector is its row."""

    def forward(self, rows: Tensor, block: Block) -> Tensor:
        """Without neighbours, the rows are just those of the seed nodes."""
        return rows


def row_from_neighbours(rows: Tensor, neighbours: Tensor) -> Tensor:
    """An unseen entity's best guess, their mean. neighbours: [n, fanout], positions in `rows` or -1."""
    is_real = (neighbours >= 0)[:, :, None]
    return (rows[neighbours] * is_real).sum(dim=1) / is_real.sum(dim=1)
