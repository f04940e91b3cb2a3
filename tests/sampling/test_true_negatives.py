"""Filtered negatives, against a set of the training triples."""

import numpy as np
import pytest
from helpers import clustered_triples, resolved

from kg_dist.distributed.group import Group
from kg_dist.graph.known import KnownTriples
from kg_dist.sampling.negatives import negative_sampler
from kg_dist.sampling.true_negatives import known_among
from kg_dist.store.graph import join_triples
from kg_dist.training.diagnostics.memory import estimate
from kg_dist.training.step import Trainer


@pytest.mark.parametrize("corruption", ["shared", "unif"])
@pytest.mark.parametrize("symmetric", [[], ["in"]])
def test_exactly_the_answers_of_train_are_found(prepare, corruption, symmetric):
    loops = [(f"thing 0.{n}", "in", f"thing 0.{n}") for n in range(5)]
    options = {"split.valid": 0.2, "split.test": 0.2, "prepare.partitions": 3, "split.symmetric": symmetric}
    graph = prepare([*clustered_triples(), *loops], options)
    train, relations = join_triples(list(graph.triple_parts("train"))), graph.relations["label"].to_pylist()
    facts = {(h, r, t) for h, r, t in train.tolist()}
    facts |= {(t, r, h) for h, r, t in facts if relations[r] in symmetric}
    facts |= {(t, r + len(relations), h) for h, r, t in facts}
    config = resolved(graph, {"train.corruption": corruption, "train.negatives": 30})
    batch = negative_sampler(config, graph).corrupt(train, step=0)
    drawn = np.broadcast_to(batch.negatives, (len(batch.queries.anchors), 30))
    expected = np.array(
        [
            [(anchor, relation_ids, entity) in facts for entity in (anchor, *negatives)]
            for anchor, relation_ids, negatives in zip(
                batch.queries.anchors, batch.queries.relation_ids, drawn, strict=True
            )
        ]
    )
    assert expected[:, 0].any() and expected[:, 1:].any()
    known = KnownTriples(graph, ["train"])
    for _ in ("by a pass over the partitions", "from the index"):
        np.testing.assert_array_equal(known_among(batch, known), expected)


def test_the_option_reaches_the_loss_and_the_memory_estimate(graph):
    def loss_and_bytes(is_filtered):
        options = {"model.encoder": "plain", "train.filtered_negatives": is_filtered}
        trainer = Trainer(config := resolved(graph, options), graph, Group())
        trainer.initialise()
        loss = trainer.step(trainer.loader.batch(graph.triple_part("train", 0), step=0), rate=0.01)
        return loss.item(), estimate(graph, config).each

    (loss, size), (filtered_loss, filtered_size) = loss_and_bytes(False), loss_and_bytes(True)
    assert filtered_loss < 0.999 * loss
    assert filtered_size > size
