"""An encoder and a scorer as one module. Every pair works."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from kg_dist.config.registry import ENCODERS, SCORERS
from kg_dist.core.errors import UserError
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.graph.blocks import Block
from kg_dist.models.base import ModelContext, RelationPairs
from kg_dist.models.encoder import Encoder
from kg_dist.models.scorer import Scorer
from kg_dist.ops.randomness import seeded

Weights = Mapping[str, Mapping[str, Tensor]]
"""The tensors of the `scorer`, and of the `encoder` if it has any."""


class LinkModel(nn.Module):
    """All that is trained but the entity rows, which are sharded and so are passed in."""

    def __init__(self, context: ModelContext) -> None:
        super().__init__()
        options = context.config.model
        self.kernels, self._dropout = context.kernels, options.dropout
        # No buffer, since it is neither stored with the weights nor sent between workers.
        self._features = torch.from_numpy(context.features)
        # A module may draw its first values from torch's generator. They must follow the seed alone.
        with seeded(derived_seed(context.config.seed, Purpose.MODEL_WEIGHTS), torch.device("cpu")):
            # The scorer comes first, since checkpoints know the optimiser's state by each parameter's position.
            self.scorer = cast(type[Scorer], SCORERS[options.scorer])(context)
            self.encoder = cast(type[Encoder], ENCODERS[options.encoder])(context)
        for parameter in self.parameters():  # Fused Adam ignores strides, and a checkpoint does not keep them.
            parameter.data = parameter.data.contiguous()

    def encode(self, rows: Tensor, block: Block) -> Tensor:
        """rows: [rows, width]; returns the seed nodes' vectors [n, width], after dropout if it is training."""
        vectors = self.encoder(rows, block._replace(features=self._features_of(block.ids)))
        if vectors.shape != (expected := (len(block.seed_nodes), self.encoder.width)):
            raise UserError(
                f"The encoder {self.encoder.name!r} returned the shape {tuple(vectors.shape)}, not {expected}. "
                "It must give one vector for each of block.seed_nodes."
            )
        return self.kernels.gather_dropout(vectors, None, self._dropout * self.training, 1.0)

    @torch.no_grad()
    def constrain(self) -> None:
        self.scorer.constrain()
        self.encoder.constrain()

    def exports(self) -> dict[str, Tensor]:
        """The columns of an export's table of relations."""
        columns = self.scorer.relation_vectors() | self.scorer.exports() | self.encoder.exports()
        for name, values in columns.items():
            if values.shape[:1] != (count := self.scorer.relation_count,):
                raise UserError(
                    f"The export's column {name!r} has the shape {tuple(values.shape)}. Give it {count} rows."
                )
        return columns

    def weights(self) -> Weights:
        """Copies, since tied weights cannot be saved while they share memory."""
        states = {kind: module.state_dict() for kind, module in self._by_kind().items()}
        return {
            kind: {name: values.clone() for name, values in state.items()} for kind, state in states.items() if state
        }

    def load_weights(self, weights: Weights) -> None:
        for kind, module in self._by_kind().items():
            try:
                module.load_state_dict(weights.get(kind, {}))
            except RuntimeError as error:
                raise UserError(
                    f"The stored weights do not fit the {kind} {module.name!r}: {str(error).splitlines()[1].strip()} "
                    "Use the version of it that they were trained with."
                ) from None

    @torch.no_grad()
    def warm_start(self, earlier: "LinkModel", pairs: RelationPairs) -> None:
        self.scorer.warm_start(earlier.scorer, pairs)
        if self.encoder.name == earlier.encoder.name:
            self.encoder.warm_start(earlier.encoder, pairs)

    def _features_of(self, ids: Tensor) -> Tensor:
        """Zeros for padding, and for an entity that came after training."""
        count, width = self._features.shape
        if not width:
            return torch.empty(len(ids), 0, device=ids.device)
        self._features = self._features.to(ids.device)
        return self._features[ids.clamp(0, count - 1)] * ((ids >= 0) & (ids < count))[:, None]

    def _by_kind(self) -> dict[str, Scorer | Encoder]:
        return {"scorer": self.scorer, "encoder": self.encoder}
