"""What a GPU draws for itself. It is plain torch, so here the CPU does it."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import resolved
from hypothesis import given
from hypothesis import strategies as st

from kg_dist.core.hashing import splitmix64
from kg_dist.distributed.group import Group
from kg_dist.ops.randomness import random_bits
from kg_dist.sampling.negatives import bern_head_probabilities
from kg_dist.store.graph import WeightedTriples, join_triples
from kg_dist.training.gpu.device_loader import DeviceLoader
from kg_dist.training.gpu.padding import compacted
from kg_dist.training.step import Trainer


def test_random_bits_are_splitmix64_s():
    assert random_bits(1234567, torch.arange(2)).tolist() == [6457827717110365317, 3203168211198807973]
    positions = np.array([5, 2**62], dtype=np.uint64)
    expected = splitmix64(np.uint64(7) + positions * np.uint64(0x9E3779B97F4A7C15)) & np.uint64(2**63 - 1)
    assert random_bits(7, torch.tensor([5, 2**62])).tolist() == expected.tolist()


@given(st.lists(st.integers(0, 9)), st.integers(0, 3))
def test_compacting_into_a_fixed_size(ids, spare):
    real = sorted(set(ids) - {9})
    distinct, positions = compacted(torch.tensor(ids, dtype=torch.int64), len(real) + spare, 9)
    assert distinct.tolist() == real + [9] * spare
    assert positions.tolist() == [[*real, 9].index(each) for each in ids]


def batches_of(graph, options, steps=300):
    """The same triples, under the draws of many steps."""
    config = resolved(graph, {"router.sampler": "torch", "train.batch_size": 10_000} | options)
    loader = DeviceLoader(config, graph, host := Trainer(config, graph, Group()).loader)
    triples = WeightedTriples(join_triples(list(graph.triple_parts("train"))))
    return host, [loader.batch(loader.sent(step, triples)) for step in range(steps)]


@pytest.mark.parametrize("exponent", [0, 0.75])
@pytest.mark.parametrize("corruption", ["shared", "unif"])
def test_corrected_negatives_count_every_entity_once(graph, monkeypatch, corruption, exponent):
    """Popularity is counted in a few triples here, so that some entities are not among them."""
    whole = graph.training_part
    monkeypatch.setattr(graph, "sampled_parts", lambda: [-1])
    monkeypatch.setattr(graph, "training_part", lambda part: whole(0).take(slice(30)) if part < 0 else whole(part))
    options = {"model.encoder": "plain", "train.negatives": 30, "train.popular_negatives": exponent}
    _, batches = batches_of(graph, options | {"train.corruption": corruption}, 600 if corruption == "shared" else 4)
    drawn = torch.cat([batch.block.ids[batch.negatives].view(-1, 30) for batch in batches])
    counts = torch.bincount(drawn.flatten(), batches[0].logq_corrections.exp().repeat(len(drawn))) / len(drawn)
    torch.testing.assert_close(counts, torch.ones(graph.entity_count), atol=0.25, rtol=0)
    assert corruption != "shared" or all(len(set(row)) == 30 for row in drawn.tolist())


def test_heads_are_corrupted_at_their_bernoulli_rates(graph):
    _, batches = batches_of(graph, {"model.encoder": "plain", "model.scorer": "transe"}, 40)
    asked = torch.cat([batch.relation_ids for batch in batches]).bincount().view(2, -1)
    assert (asked[1] / asked.sum(dim=0)).tolist() == pytest.approx(
        bern_head_probabilities(graph.relation_counts()), abs=0.03
    )


def test_resampled_neighbours_are_drawn_evenly_without_replacement(graph):
    host, batches = batches_of(graph, {"router.resample": True, "router.neighbours": 8})
    offsets, neighbours, _ = host.subgraph.neighbours.adjacency
    for entity in (int(offsets.diff().argmax()), int(offsets.diff().argmin())):
        stored, seen = neighbours[offsets[entity] : offsets[entity + 1]].tolist(), Counter()
        for ids, seed_nodes, listed, *_ in (batch.block for batch in batches):
            assert ids[seed_nodes[entity]] == entity
            seen.update(drawn := ids[listed[entity][listed[entity] >= 0]].tolist())
            assert len(set(drawn)) == len(drawn) == min(8, len(stored))
        assert [seen[each] / 300 for each in stored] == pytest.approx([min(1, 8 / len(stored))] * len(stored), abs=0.1)
