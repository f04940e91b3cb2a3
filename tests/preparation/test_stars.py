"""The blocks of stars, and the partitions that are cut from them, against the graph's own tables."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
from helpers import resolved, town_triples

import kg_dist
from kg_dist.core.errors import Damaged
from kg_dist.distributed.group import Group
from kg_dist.sampling.negatives import partition_sampler
from kg_dist.sampling.partitions import read_partition
from kg_dist.store.graph import STARS, PreparedGraph, join_triples
from kg_dist.store.stars import Lists, Stars
from kg_dist.training.rounds import open_stars

LISTS = Lists(5, True)
ROWS = town_triples(1200) + [(f"Person::{n}", "likes", "hub") for n in range(1000)]
FALSE = [(f"Person::{n}", "citizen of", f"Nowhere::{n % 7}") for n in range(0, 1200, 3)]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    marked = [(*row, 1 + n % 3, True) for n, row in enumerate(ROWS)] + [(*row, 1, False) for row in FALSE]
    options = {"input.weight": 3, "input.truth": 4, "prepare.partitions": 3, "split.valid": 0, "split.test": 0}
    options |= {"split.fitting": 0, "router.neighbours": 7, "router.exclude_batch_edges": True}
    return PreparedGraph(kg_dist.prepare(marked, out=tmp_path_factory.mktemp("stars") / "graph", options=options))


@pytest.fixture(scope="module")
def stars(graph):
    return Stars.open(graph.folder / STARS, graph, LISTS)


def weighted(graph):
    parts = map(graph.training_part, range(graph.partitions))
    return sorted(
        (*triple, weight) for part in parts for triple, weight in zip(*(c.tolist() for c in part), strict=True)
    )


def test_a_triple_goes_with_its_commoner_end_and_only_a_hub_is_cut(graph, stars):
    degrees, places = (
        Counter(join_triples(list(graph.triple_parts("train")))[:, ::2].ravel().tolist()),
        defaultdict(Counter),
    )
    for number in range(len(stars.sizes)):
        for head, _, tail in stars.block(number).triples.tolist():
            places[head if degrees[head] >= degrees[tail] else tail][number] += 1
    assert all(len(blocks) == 1 for centre, blocks in places.items() if degrees[centre] < 64)
    hub = places[degrees.most_common(1)[0][0]]
    assert hub.total() == 1000 and 8 <= len(hub) <= 16


def test_a_block_knows_its_entities_degrees_and_how_many_blocks_hold_them(graph, stars):
    blocks, degrees = [stars.block(number) for number in range(len(stars.sizes))], Counter()
    for head, _, tail, weight in weighted(graph):
        degrees.update({head: weight})
        degrees.update({tail: weight})
    counts = Counter(entity for block in blocks for entity in block.entities.tolist())
    for block in blocks:
        assert block.entities.tolist() == sorted({*block.triples[:, ::2].ravel(), *block.false_triples[:, ::2].ravel()})
        assert block.block_counts.tolist() == [counts[entity] for entity in block.entities]
        assert block.degrees.tolist() == [degrees[entity] for entity in block.entities]


@pytest.mark.parametrize("count", [1, 3, 100])
def test_an_epochs_partitions_hold_each_triple_once_with_its_false_answers_and_neighbours(graph, stars, count):
    stored = [row for part in graph.neighbour_parts() for row in part.to_pylist()]
    false = join_triples(list(graph.triple_parts("train", true=False))).tolist()
    bounds, seen = (graph.triple_count("train") * np.arange(count + 1) // count).tolist(), []
    for start, stop in pairwise(bounds):
        ids, members, (triples, weights), own_false, adjacency = read_partition(stars, LISTS, 0, 1, start, stop)
        own = [(ids[h], r, ids[t], weight) for (h, r, t), weight in zip(triples, weights, strict=True)]
        seen += own
        asked, own_false = {(h, r) for h, r, _, _ in own}, [[ids[h], r, ids[t]] for h, r, t in own_false]
        assert all(row in own_false for row in false if tuple(row[:2]) in asked) and all(r in false for r in own_false)
        assert {*triples[:, ::2].ravel()} <= {*members.entities}
        for entity in members.entities[::7]:
            edges, row = slice(*adjacency.offsets[entity : entity + 2]), stored[ids[entity]]
            inverse = [
                r + graph.relation_count * (not out) for r, out in zip(row["relations"], row["outgoing"], strict=True)
            ]
            assert ids[adjacency.neighbours[edges].numpy()].tolist() == row["neighbours"][:5]
            assert adjacency.relation_ids[edges].tolist() == inverse[:5]
    assert sorted(seen) == weighted(graph)


def test_a_partition_reads_only_its_own_blocks_and_differs_by_epoch(graph, stars, monkeypatch):
    read, block = [], stars.block
    monkeypatch.setattr(stars, "block", lambda number: read.append(number) or block(number))
    first = read_partition(stars, LISTS, 0, 1, 1000, 1500)
    assert stars.sizes[read[1:-1]].sum() < 500 <= stars.sizes[read].sum()
    assert first.ids.tolist() != read_partition(stars, LISTS, 0, 2, 1000, 1500).ids.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"train.popular_negatives": 0},
        {"model.scorer": "transe"},
        {"train.typed_negatives": 1e-9, "train.corruption": "unif"},
    ],
)
def test_corrected_negatives_stand_for_the_whole_graph(graph, stars, options):
    """Over many partitions, rare and common entities alike count about once."""
    config, counts, draws = resolved(graph, {"train.negatives": 64} | options), np.zeros(graph.entity_count), 0
    for epoch in range(150):
        partition = read_partition(stars, LISTS, 0, epoch, 0, graph.triple_count("train") // 4)
        sampler = partition_sampler(config, graph, partition)
        for step in range(4):
            drawn = sampler.corrupt(partition.triples.triples[:8], 4 * epoch + step)
            corrections = np.broadcast_to(sampler.logq_corrections(drawn).exp().numpy(), drawn.negatives.shape)
            np.add.at(counts, partition.ids[drawn.negatives], corrections)
            draws += drawn.negatives.size // 64
    degrees = np.bincount(join_triples(list(graph.triple_parts("train")))[:, ::2].ravel(), minlength=len(counts))
    for some in (counts[(degrees > 0) & (degrees <= 5)], counts[degrees > 7]):
        assert some.mean() / draws == pytest.approx(1, abs=0.12)


def test_a_run_that_needs_longer_lists_writes_its_own_blocks(graph, stars, tmp_path):
    assert Stars.open(graph.folder / STARS, graph, Lists(8, False)) is None
    own = open_stars(resolved(graph, {"router.neighbours": 8}), graph, tmp_path, Group())
    assert own.block(0).list_lengths.max() == 8 and np.array_equal(own.block(0).triples, stars.block(0).triples)
    (file := next((tmp_path / STARS).glob("block-00001*"))).write_bytes(file.read_bytes()[:-1])
    with pytest.raises(Damaged, match="block-00001"):
        own.block(1)
