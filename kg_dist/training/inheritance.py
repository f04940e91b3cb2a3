"""`train.init_from`: first values from an earlier model or a table of vectors, matched by label."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.evaluation.known import locate as find
from kg_dist.models.catalogue import build_scorer
from kg_dist.models.encoders import row_from_neighbours
from kg_dist.models.row_update import within_unit_length
from kg_dist.models.scorer import Scorer
from kg_dist.models.transparse import TranSparse
from kg_dist.sampling.neighbours import build_block, padded_lists
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import StoredModel
from kg_dist.store.origins import labelled_rows, open_origin
from kg_dist.training.learner import Learner
from kg_dist.training.table import ShardedTable

_NEWCOMERS_AT_ONCE, _NEIGHBOURS = 4096, 16
_ROUTED_NEWCOMERS_FACTOR = 0.1
"""The router ignores a row's length, and a step turns a short row further."""


def inherit(learner: Learner, config: Config, graph: PreparedGraph) -> str:
    """Collective. Overwrites the first values of whatever can be matched, and says how much that was."""
    assert config.train.init_from is not None
    origin, table = open_origin(config.train.init_from), learner.table
    is_matched = _match_rows(table, graph, labelled_rows(origin, table.width))
    if not (matched := sum(learner.group.gather(int(is_matched.sum())))):
        raise UserError(f"train.init_from={config.train.init_from} shares no label with this graph. Check the labels.")
    factor = _ROUTED_NEWCOMERS_FACTOR if config.model.encoder == "router" else 1.0
    placed = sum(learner.group.gather(_place_newcomers(table, graph, is_matched, factor)))
    if learner.row_optimiser.is_bounded:
        for _, rows in table.blocks():
            rows.copy_(within_unit_length(rows))
    relations = _match_relations(learner.scorer, config, graph, origin) if isinstance(origin, StoredModel) else 0
    return (
        f"From {config.train.init_from}: {matched:,} of {graph.entity_count:,} entities and {relations:,} of "
        f"{graph.relation_count:,} relations. Another {placed:,} entities start from their neighbours."
    )


def _hashes(labels: pa.Array) -> NDArray[np.int64]:
    """63 bits each: a shard's labels would take several times the memory."""
    return np.fromiter(
        (xxhash.xxh3_64_intdigest(label) >> 1 for label in labels.cast(pa.large_binary()).to_pylist()), np.int64
    )


def _own_parts(table: ShardedTable, parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    first = 0
    for part in parts:
        start, stop = (min(max(bound - first, 0), len(part)) for bound in (table.start, table.stop))
        first += len(part)
        yield part.slice(start, stop - start)


def _match_rows(table: ShardedTable, graph: PreparedGraph, given: Iterable[tuple[pa.Array, Tensor]]) -> Tensor:
    """Returns [this worker's entities], 1 for each that was matched."""
    hashes = np.concatenate([_hashes(part["label"]) for part in _own_parts(table, graph.entity_parts())])
    order, is_matched = np.argsort(hashes), np.zeros(len(hashes), dtype=bool)
    hashes = hashes[order]
    for labels, rows in given:
        places, found = find(hashes, _hashes(labels))
        is_matched[order[places[found]]] = True
        table.rows[torch.from_numpy(order[places[found]])] = rows[torch.from_numpy(found)].to(table.rows.device)
    return torch.from_numpy(is_matched)


def _place_newcomers(table: ShardedTable, graph: PreparedGraph, is_matched: Tensor, factor: float) -> int:
    """Collective. Returns how many of this worker's other entities have a matched neighbour to start from."""
    group, placed = table.group, 0
    flags = ShardedTable(group, table.count, is_matched.float()[:, None].to(group.device))
    for part in _own_parts(table, graph.neighbour_parts(["entity", "neighbours"])):
        ids = torch.tensor(part["entity"].to_numpy(), dtype=torch.int64)
        new = (~is_matched[ids - table.start]).nonzero()[:, 0]
        for first in range(0, max(group.gather(len(new))), _NEWCOMERS_AT_ONCE):
            these = new[first : first + _NEWCOMERS_AT_ONCE]
            block = build_block(ids[these], padded_lists(part["neighbours"].take(these.numpy()), _NEIGHBOURS)).to(
                group.device
            )
            rows, counts = table.take(block.ids), flags.take(block.ids)[:, 0].bool()
            heard = block.neighbours.where(counts[block.neighbours], -1)
            has_any = (heard >= 0).any(dim=1)
            places = block.ids[block.centres[has_any]] - table.start
            table.rows[places] = factor * row_from_neighbours(rows, heard[has_any])
            placed += int(has_any.sum())
    return placed


@torch.no_grad()
def _match_relations(scorer: Scorer, config: Config, graph: PreparedGraph, earlier: StoredModel) -> int:
    old = build_scorer(earlier.config, earlier.graph.relation_counts()).to(scorer.relations.device)
    old.load_state_dict(earlier.scorer_state())
    old_ids = {label: place for place, label in enumerate(earlier.graph.relations["label"].to_pylist())}
    labels = graph.relations["label"].to_pylist()
    pairs = [(place, old_ids[label]) for place, label in enumerate(labels) if label in old_ids]
    directed = pairs + [(new + scorer.relation_count, before + old.relation_count) for new, before in pairs]
    sources = dict(old.named_parameters(recurse=False)) | {"relations": old.directed_relations()}
    for name, values in scorer.named_parameters(recurse=False):
        if name in sources:
            news, befores = ([pair[side] for pair in directed if pair[0] < len(values)] for side in (0, 1))
            values[news] = sources[name][befores]
    if isinstance(scorer, TranSparse) and isinstance(old, TranSparse) and not config.transparse.warm_epochs:
        # A scattered pattern follows its matrix's number, which changes when relations are added.
        may_move = config.transparse.pattern == "unstructured"
        for new, before in directed:
            if new < scorer.matrix_count:
                scorer.matrices.set_one(new, old.matrices.one(before % old.matrix_count), may_move)
    return len(pairs)
