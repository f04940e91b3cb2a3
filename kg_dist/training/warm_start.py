"""A warm start, `train.init_from`: first values from an earlier model or a table of vectors, matched by label."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.blocks import Neighbours, build_block
from kg_dist.graph.search import find
from kg_dist.models.base import ModelContext
from kg_dist.models.encoder import row_from_neighbours
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.reference.row_update import within_unit_length
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.lineage import hash_labels, label_keys
from kg_dist.store.model import StoredModel
from kg_dist.store.origins import labelled_rows, open_origin
from kg_dist.training.step import Trainer

_UNSEEN_AT_ONCE, _NEIGHBOURS = 4096, 16
_UNSEEN_ROW_FACTOR = 0.1
"""For an encoder that ignores a row's length: a step turns a short row further, so it learns faster."""


def warm_start(trainer: Trainer, config: Config, graph: PreparedGraph) -> str:
    """Collective. Overwrites the first values of whatever can be matched, and says how much that was."""
    assert config.train.init_from is not None
    origin, table = open_origin(config.train.init_from), trainer.table
    is_matched = _match_rows(table, graph, labelled_rows(origin, table.width))
    if not (matched := sum(trainer.group.gather(int(is_matched.sum())))):
        raise UserError(f"train.init_from={config.train.init_from} shares no label with this graph. Check the labels.")
    factor = _UNSEEN_ROW_FACTOR if trainer.model.encoder.has_components else 1.0
    placed = sum(trainer.group.gather(_start_unseen(table, graph, is_matched, factor)))
    if trainer.row_optimiser.is_bounded:
        for rows in table.rows.split(table.block_rows):
            rows.copy_(within_unit_length(rows))
    relations = _match_relations(trainer.model, graph, origin) if isinstance(origin, StoredModel) else 0
    return (
        f"From {config.train.init_from}: {matched:,} of {graph.entity_count:,} entities and {relations:,} of "
        f"{graph.relation_count:,} relations. Another {placed:,} entities start from their neighbours."
    )


def _hashes(labels: pa.Array, graph: PreparedGraph) -> NDArray[np.int64]:
    """63 bits each: a shard's labels would take several times the memory. Spellings that the graph merges are alike."""
    hashes = label_keys(labels) if graph.options["input.trim"] else hash_labels(labels, 0)
    return (hashes >> np.uint64(1)).astype(np.int64)


def _own_parts(table: ShardedTable, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    first = 0
    for part in parts:
        start, stop = (min(max(bound - first, 0), len(part)) for bound in (table.start, table.stop))
        first += len(part)
        yield part.slice(start, stop - start)


def _match_rows(table: ShardedTable, graph: PreparedGraph, given: Iterable[tuple[pa.Array, Tensor]]) -> Tensor:
    """Returns [this worker's entities], 1 for each that was matched."""
    hashes = np.concatenate([_hashes(part["label"], graph) for part in _own_parts(table, graph.entity_parts())])
    order, is_matched = np.argsort(hashes), np.zeros(len(hashes), dtype=bool)
    hashes = hashes[order]
    for labels, rows in given:
        positions, found = find(hashes, _hashes(labels, graph))
        is_matched[order[positions[found]]] = True
        table.rows[torch.from_numpy(order[positions[found]])] = rows[torch.from_numpy(found)].to(table.rows.device)
    return torch.from_numpy(is_matched)


def _start_unseen(table: ShardedTable, graph: PreparedGraph, is_matched: Tensor, factor: float) -> int:
    """Collective. Returns how many of this worker's other entities have a matched neighbour to start from."""
    group, placed = table.group, 0
    flags = ShardedTable(group, table.count, is_matched.float()[:, None].to(group.device))
    for part in _own_parts(table, graph.neighbour_parts(["entity", "neighbours"])):
        ids = torch.tensor(part["entity"].to_numpy(), dtype=torch.int64)
        new = (~is_matched[ids - table.start]).nonzero()[:, 0]
        for first in range(0, max(group.gather(len(new))), _UNSEEN_AT_ONCE):
            these = new[first : first + _UNSEEN_AT_ONCE]
            neighbours = Neighbours(_padded(part["neighbours"].take(these.numpy()), _NEIGHBOURS))
            block = to_device(build_block(ids[these], neighbours), group.device)
            rows, counts = table.take(block.ids), flags.take(block.ids)[:, 0].bool()
            matched = block.neighbours.where(counts[block.neighbours], -1)
            has_any = (matched >= 0).any(dim=1)
            positions = block.ids[block.seed_nodes[has_any]] - table.start
            first_rows = factor * row_from_neighbours(rows, matched[has_any])
            table.rows[positions.to(table.rows.device)] = first_rows.to(table.rows.device)
            placed += int(has_any.sum())
    return placed


def _padded(lists: pa.ChunkedArray, most: int) -> Tensor:
    """[lists, most]: the first of each stored list, then -1."""
    padded = pc.list_flatten(pc.list_slice(lists, 0, most, return_fixed_size_list=True)).fill_null(-1)
    return torch.tensor(padded.to_numpy(), dtype=torch.int64).view(-1, most)


def _match_relations(model: LinkModel, graph: PreparedGraph, origin: StoredModel) -> int:
    """Returns how many relations the two share."""
    earlier = LinkModel(ModelContext.of(origin.config, origin.graph, will_load=True))
    earlier.load_weights(origin.weights())
    old_labels, labels = (_hashes(each.relations["label"], graph).tolist() for each in (origin.graph, graph))
    old_ids = {label: index for index, label in enumerate(old_labels)}
    pairs = [(index, old_ids[label]) for index, label in enumerate(labels) if label in old_ids]
    inverses = [(new + graph.relation_count, old + origin.graph.relation_count) for new, old in pairs]
    model.warm_start(earlier.to(model.scorer.relations.device), pairs + inverses)
    return len(pairs)
