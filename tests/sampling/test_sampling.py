import collections
import math

import numpy as np
import polars as pl
import pytest
import torch
from helpers import prepare_splits, registered, resolved
from hypothesis import given
from hypothesis import strategies as st
from kg_dist_example import RelationalEncoder

from kg_dist.config.parsing import build_config
from kg_dist.distributed.group import Group
from kg_dist.graph.adjacency import Adjacency
from kg_dist.graph.blocks import Neighbours, build_block
from kg_dist.sampling.negatives import NegativeSampler, bern_head_probabilities
from kg_dist.sampling.neighbourhoods import open_sampler
from kg_dist.sampling.neighbours import TorchSampler
from kg_dist.sampling.triples import shuffled_batches
from kg_dist.sampling.unigram import StratifiedUnigramSampler
from kg_dist.store.graph import WeightedTriples
from kg_dist.training.step import Trainer

LISTS = [[5, 3, 1, 2, 4, 6], [], [0], [6, 0, 4], [3, 0], [0], [3, 0]]
RELATIONS = 100 + torch.arange(sum(map(len, LISTS)))


class SamplerSuite:
    """What every neighbour sampler must do."""

    @pytest.fixture
    def sampler(self, kind):
        offsets = torch.tensor([0, *map(len, LISTS)]).cumsum(0)
        return kind(Adjacency(offsets, torch.tensor([entity for row in LISTS for entity in row]), RELATIONS), 3)

    def test_without_a_seed_it_takes_the_first_in_stored_order(self, sampler):
        assert sampler.sample(torch.tensor([0, 1, 3, 4])).entities.tolist() == [
            [5, 3, 1],
            [-1, -1, -1],
            [6, 0, 4],
            [3, 0, -1],
        ]

    @pytest.mark.parametrize("seed", [None, 1])
    def test_no_entities_and_no_neighbours(self, sampler, seed):
        assert sampler.sample(torch.empty(0, dtype=torch.int64), seed).entities.shape == (0, 3)
        assert sampler.sample(torch.tensor([1]), seed).entities.tolist() == [[-1, -1, -1]]

    def test_a_draw_is_uniform_and_without_replacement(self, sampler):
        seen = collections.Counter()
        for seed in range(400):
            hub, short = sampler.sample(torch.tensor([0, 4]), seed).entities.tolist()
            assert (len(set(hub)), short) == (3, [3, 0, -1])
            seen.update(hub)
        assert set(seen) == set(LISTS[0])
        assert all(160 < count < 240 for count in seen.values())

    def test_a_seed_repeats_a_draw_and_leaves_the_threads_alone(self, sampler):
        threads, everyone = torch.get_num_threads(), torch.arange(len(LISTS))
        draws = [[sampler.sample(everyone, seed).entities.tolist() for seed in range(10)] for _ in range(2)]
        assert draws[0] == draws[1]
        assert torch.get_num_threads() == threads

    @pytest.mark.parametrize("seed", [None, 1])
    def test_excluded_edges_leave_the_sample_and_each_relation_stays_with_its_neighbour(self, sampler, seed):
        entities, excluded = torch.tensor([0, 1, 2, 3, 4]), [0, 1, 2, 6, 8]
        whole, rest = (sampler.sample(entities, seed, edges) for edges in (None, torch.tensor(excluded)))
        by_edge = [entity for row in LISTS for entity in row]
        for before, relations, neighbours in zip(whole.relation_ids, rest.relation_ids, rest.entities, strict=True):
            kept = [relation for relation in before.tolist() if relation >= 0 and relation - 100 not in excluded]
            assert relations.tolist() == (kept + [-1] * 3)[:3]
            assert neighbours.tolist() == ([by_edge[relation - 100] for relation in kept] + [-1] * 3)[:3]

    @pytest.mark.parametrize("symmetric", [[], ["knows"]])
    def test_a_batch_loses_just_its_own_links_at_both_ends(self, kind, tmp_path, symmetric):
        rows = [(f"e{a}", "knows" if (a + b) % 3 else "likes", f"e{b}") for a in range(9) for b in range(9) if a != b]
        graph = prepare_splits(tmp_path, {"split.symmetric": symmetric}, train=rows, test=[("e0", "likes", "e0")])
        triples, seen = graph.triple_part("train", 0)[:20], []
        for is_excluded in (False, True):
            options = {"model.encoder": "relational", "router.sampler": kind.name}
            with registered(RelationalEncoder):
                config = resolved(graph, options | {"router.exclude_batch_edges": is_excluded})
                ids, seed_nodes, neighbours, relation_ids, _ = (
                    Trainer(config, graph, Group()).loader.batch(triples, 0).block
                )
            is_real = neighbours >= 0
            edges = [
                ids[seed_nodes, None].expand_as(neighbours)[is_real],
                relation_ids[is_real],
                ids[neighbours[is_real]],
            ]
            seen.append(set(map(tuple, torch.stack(edges, dim=1).tolist())))

        def both_ways(links):
            return {edge for h, r, t in links.tolist() for edge in ((h, r, t), (t, r + 2, h))}

        assert len(seen[0]) == 9 * 8 and seen[0] <= both_ways(graph.triple_part("train", 0))
        assert seen[1] == seen[0] - both_ways(graph.with_mirrors(triples)) != seen[0]

    def test_it_serves_a_prepared_graphs_lists(self, kind, graph):
        sampler = open_sampler(resolved(graph, {"router.sampler": kind.name, "router.neighbours": 9}), graph, Group())
        stored = pl.read_parquet(graph.folder / "neighbours")["neighbours"].to_list()
        assert isinstance(sampler, kind)
        assert sampler.sample(torch.arange(graph.entity_count)).entities.tolist() == [
            (row + [-1] * 9)[:9] for row in stored
        ]

    def test_a_graph_of_self_loops_has_no_neighbours(self, kind, tmp_path):
        graph = prepare_splits(tmp_path, train=[("a", "is", "a")], test=[("b", "is", "b")])
        sampler = open_sampler(resolved(graph, {"router.sampler": kind.name}), graph, Group())
        assert (sampler.sample(torch.arange(2)).entities == -1).all()


class TestTorchSampler(SamplerSuite):
    @pytest.fixture
    def kind(self):
        return TorchSampler


class TestDglSampler(SamplerSuite):
    @pytest.fixture
    def kind(self):
        return pytest.importorskip("kg_dist.sampling.dgl_sampler", reason="DGL is not installed").DglSampler

    def test_it_is_the_default(self, kind, graph):
        assert isinstance(open_sampler(resolved(graph, {}), graph, Group()), kind)


def test_a_block_holds_each_row_once():
    block = build_block(torch.tensor([10, 30]), Neighbours(torch.tensor([[30, 5, -1], [5, 99, 10]])))
    assert [tensor.tolist() for tensor in block[:3]] == [[5, 10, 30, 99], [1, 2], [[2, 0, -1], [0, 3, 1]]]


def test_an_epoch_gives_every_triple_once_in_its_own_order(graph):
    first, again, second = ([batch.triples for batch in shuffled_batches(graph, 50, 0, epoch)] for epoch in (1, 1, 2))
    assert {len(batch) for batch in first[:-1]} == {50}
    first, again, second = (np.concatenate(batches).tolist() for batches in (first, again, second))
    assert first == again != second
    assert sorted(first) == sorted(second) == sorted(np.concatenate(list(graph.triple_parts("train"))).tolist())


# One head with three tails; four heads with one tail.
COUNTS = np.array([[3, 1, 3], [4, 4, 1]])


def negative_sampler(corruption, negatives):
    return NegativeSampler(build_config({"train.corruption": corruption, "train.negatives": negatives}), 40, COUNTS)


def test_bern_chances_are_tails_per_head_over_both_averages():
    assert bern_head_probabilities(COUNTS) == pytest.approx([3 / (3 + 1), 1 / (1 + 4)])


@pytest.mark.parametrize(("corruption", "probabilities"), [("unif", [0.5, 0.5]), ("bern", [0.75, 0.2])])
def test_per_triple_corruption_replaces_heads_at_its_rate(corruption, probabilities):
    queries, negatives, _ = negative_sampler(corruption, 2).corrupt(np.tile([[7, 0, 8], [7, 1, 8]], (4000, 1)), step=0)
    ask_head = queries.relation_ids >= 2
    assert ask_head.reshape(-1, 2).mean(axis=0) == pytest.approx(probabilities, abs=0.03)
    assert np.array_equal(queries.answers, np.where(ask_head, 7, 8))
    assert np.array_equal(queries.anchors, np.where(ask_head, 8, 7))
    assert negatives.shape == (8000, 2)
    assert np.bincount(negatives.ravel()) == pytest.approx([400] * 40, abs=90)


def test_shared_negatives_serve_both_directions_and_follow_the_step():
    sampler, triples = negative_sampler("shared", 10), np.array([[7, 1, 8]])
    queries, negatives, _ = sampler.corrupt(triples, step=0)
    assert [column.tolist() for column in queries] == [[7, 8], [1, 3], [8, 7]]
    assert sampler.logq_corrections(None).tolist() == pytest.approx([math.log(4)] * 10)
    assert (
        sampler.corrupt(triples, 0).negatives.tolist()
        == negatives.tolist()
        != sampler.corrupt(triples, 1).negatives.tolist()
    )


def test_a_small_graph_uses_every_entity_once():
    sampler = negative_sampler("shared", 512)
    assert sorted(sampler.corrupt(np.array([[7, 1, 8]]), step=0).negatives) == list(range(40))
    assert not sampler.logq_corrections(None).any()


def test_strata_hold_equal_weights_and_a_hub_has_one_to_itself():
    # Entity 5 weighs 1 + 20, entities 2 and 7 weigh 1 + 2, and the six others 1: the rest is two strata of 6.
    strata = StratifiedUnigramSampler(
        map(WeightedTriples, [np.array([[5, 0, 5]] * 10), np.array([[2, 0, 7]] * 2)]),
        entity_count=9,
        count=3,
        exponent=1,
    )
    drawn = strata.draw(np.random.default_rng(0), 3000)
    assert [sorted(set(column)) for column in drawn.T] == [[5], [2, 7], [0, 1, 3, 4, 6, 8]]
    assert strata.sizes.tolist() == [1, 2, 6]
    assert np.bincount(drawn.ravel()) == pytest.approx([500, 500, 1500, 500, 500, 3000, 500, 1500, 500], abs=70)


@given(ends=st.lists(st.integers(0, 29), min_size=1), count=st.integers(1, 30), exponent=st.floats(0, 2))
def test_every_entity_is_in_one_stratum_whose_size_says_how_many_it_stands_for(ends, count, exponent):
    strata = StratifiedUnigramSampler(
        [WeightedTriples(np.array([[end, 0, ends[0]] for end in ends]))], 30, count, exponent
    )
    members = [set(column) for column in strata.draw(np.random.default_rng(0), 1000).T]
    assert sorted(entity for stratum in members for entity in stratum) == list(range(30))
    assert list(map(len, members)) == strata.sizes.tolist()
