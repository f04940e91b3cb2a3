"""The small network that turns an anchor's text vector and a relation id into a query for the answers' text vectors."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.graph.queries import Queries
from kg_dist.ops.adam import AdamW

_HIDDEN, _SCALE, _INNER_SCALE, _FEWEST_STEPS = 512, 20, 10, 100
_BATCH, _NEGATIVES, _RATE, _DECAY, _DROPOUT, _MOST_EPOCHS = 512, 1024, 0.003, 0.01, 0.2, 10


class QueryNetwork(NamedTuple):
    gates: Tensor
    shifts: Tensor
    """Each [relation ids, width]."""
    biases: Tensor
    """[relation ids, hidden]"""
    first: Tensor
    second: Tensor

    def queries(self, anchors: Tensor, relation_ids: Tensor, kept: Tensor | None = None) -> Tensor:
        """anchors: [queries, width]; returns that shape. kept: dropout's factors, [queries, hidden]."""
        gates, shifts, biases = (embedding(relation_ids, each) for each in self[:3])
        hidden = torch.addmm(biases, anchors, self.first, alpha=_INNER_SCALE).relu()
        return _SCALE * torch.addmm(anchors * gates + shifts, hidden if kept is None else hidden * kept, self.second)


@torch.enable_grad()
def train_query_network(
    vectors: Tensor,
    examples: Queries,
    relation_id_count: int,
    most_steps: int,
    seed: int,
    on_progress: Callable[[float], None],
) -> QueryNetwork:
    """A softmax against candidates that are drawn evenly. vectors: [entities, width]."""
    generator, width = torch.Generator().manual_seed(derived_seed(seed, Purpose.TEXT)), vectors.shape[1]
    network = QueryNetwork(
        torch.full((relation_id_count, width), 0.5),
        torch.zeros(relation_id_count, width),
        torch.zeros(relation_id_count, _HIDDEN),
        torch.randn(width, _HIDDEN, generator=generator) / math.sqrt(3 * width),
        torch.zeros(_HIDDEN, width),
    )
    count, columns = len(examples.anchors), [torch.from_numpy(each) for each in examples]
    steps = min(most_steps, max(_FEWEST_STEPS, _MOST_EPOCHS * count // _BATCH)) if count else 0
    optimiser = AdamW(network, steps, _RATE, _DECAY)
    order = torch.cat([torch.randperm(count, generator=generator) for _ in range(1 + steps * _BATCH // max(1, count))])
    # Drawing a new mask at each step would take a third of it.
    masks = (torch.rand(8 * _BATCH, _HIDDEN, generator=generator) > _DROPOUT) / (1 - _DROPOUT)
    for step, these in enumerate(order.split(_BATCH)[:steps]):
        anchors, relation_ids, answers = (column[these] for column in columns)
        kept = masks[int(torch.randint(7 * _BATCH, (), generator=generator)) :][: len(these)]
        queries = network.queries(vectors[anchors], relation_ids, kept)
        negatives = vectors[torch.randint(len(vectors), (min(_NEGATIVES, len(vectors)),), generator=generator)]
        own = (queries * vectors[answers]).sum(dim=1)
        optimiser.step((torch.logaddexp(own, (queries @ negatives.T).logsumexp(dim=1)) - own).mean())
        on_progress((step + 1) / steps)
    return QueryNetwork(*(each.detach() for each in network))
