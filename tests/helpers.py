"""Small graphs, and ways to look at what kg-dist made of them."""

import json
import os
import random
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

import kg_dist
from kg_dist.config.parsing import build_config
from kg_dist.config.registry import ENCODERS, SCORERS
from kg_dist.core import memory
from kg_dist.core.paths import locate
from kg_dist.distributed import vectors
from kg_dist.extend import register
from kg_dist.graph.blocks import build_block
from kg_dist.graph.options import resolve_for_graph
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER
from kg_dist.sampling.batches import Batch
from kg_dist.store.graph import SPLITS, PreparedGraph
from kg_dist.store.model import StoredModel
from kg_dist.training import encoded
from kg_dist.training.objective import Objective

CHECKOUT = Path(__file__).parent.parent
# A shortlist that leaves most entities out, as on a real graph.
TOWN_OPTIONS = {"model.dim": 16, "train.epochs": 3, "rules.length": 3, "rules.shortlist": 24}
HOSTILE_LABEL = "<img src=x onerror=\"document.title='broken'\">&a=b#c \u202e%41+" + "x" * 60
HOSTILE_RELATION = "</option><b>citizen</b> of"


def clustered_triples(clusters=10, size=6):
    """Things in a row of clusters. A model that finds the clusters predicts what is held out."""
    draw = random.Random(0).random
    members = [[f"thing {cluster}.{index}" for index in range(size)] for cluster in range(clusters)]
    rows = [(thing, "in", f"cluster {cluster}") for cluster in range(clusters) for thing in members[cluster]]
    for step, relation in ((1, "before"), (2, "well before")):
        for heads, tails in zip(members, members[step:], strict=False):
            rows += [(head, relation, tail) for head in heads for tail in tails if draw() < 0.9]
    return rows


def town_triples(people=160, prefix="", seed=0):
    """Most people are citizens of their town's country, and know others in their town. Paths predict both."""
    random_, rows = random.Random(seed), []
    town_of = {f"Person::{prefix}{index}": index % (people // 4) for index in range(people)}
    for person, town in town_of.items():
        country = town % 8 if random_.random() < 0.9 else random_.randrange(8)
        rows += [(person, "lives in", f"Town::{prefix}{town}"), (person, "citizen of", f"Country::{prefix}{country}")]
        near = [other for other in town_of if other != person and town_of[other] == town]
        rows += [(person, "knows", other) for other in near if random_.random() < 0.6]
    towns = [(f"Town::{prefix}{town}", "lies in", f"Country::{prefix}{town % 8}") for town in range(people // 4)]
    return rows + towns


def town_splits():
    rows = town_triples()
    random.Random(0).shuffle(rows)
    held = [row for row in rows if row[1] in ("citizen of", "knows")][:150]
    return {"train": [row for row in rows if row not in held], "valid": held[:100], "test": held[100:]}


def write_tsv(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return file


def prepare_splits(folder, options=None, **splits):
    for split, rows in splits.items():
        write_tsv(folder / "splits" / f"{split}.tsv", rows)
    return PreparedGraph(kg_dist.prepare(folder / "splits", out=folder / "graph", options=options))


def entity_labels(graph):
    return [label for part in graph.entity_parts() for label in part["label"].to_pylist()]


def triples(dump):
    return dump.rows.filter("true").select("head", "relation", "tail").rows()


def tables(graph):
    return {name: content for name, content in contents(graph.folder).items() if name.suffix == ".parquet"}


def labelled(graph, *splits, true=True):
    entities, relations = entity_labels(graph), graph.relations["label"].to_pylist()
    parts = graph.triple_parts(*(splits or SPLITS), true=true)
    return sorted((entities[h], relations[r], entities[t]) for part in parts for h, r, t in part)


def as_evaluated(run):
    """Its model with paths through train alone, as when its held-out triples were ranked."""
    model = kg_dist.load(run)
    model._loaded = model._loaded.as_trained()
    return model


def resolved(graph, options):
    config = build_config(options)
    return resolve_for_graph(config, graph)


def build_scorer(config, relation_counts, kernels=EAGER):
    return LinkModel(ModelContext(config, relation_counts, kernels)).scorer


def loss_of_one_query(config, rows, negatives, kernels=EAGER, **columns):
    """Entity 0 asks for entity 1, under a plain encoder and one relation whose vector is 1. A query bias is 0.5."""
    model = LinkModel(ModelContext(config, np.array([[1, 1, 1]]), kernels))
    for name, parameter in model.scorer.named_parameters():
        parameter.data.fill_(0.5 if name == "biases" else 1)
    query = {"anchors": torch.tensor([0]), "relation_ids": torch.tensor([0]), "answers": torch.tensor([1])}
    batch = Batch(build_block(torch.arange(len(rows)), None), **query, negatives=torch.tensor(negatives), **columns)
    return Objective(config, model)(torch.tensor(rows)[:, None], batch).item()


@contextmanager
def registered(*models):
    """For the length of the block, so that other tests see the built-in models only."""
    with pytest.MonkeyPatch.context() as patch:
        for registry in (SCORERS, ENCODERS):
            patch.setattr(registry, "registered", {})
        for model in models:
            register(model)
        yield


def parameters(run):
    """The stored vectors [entities, width], and the model's weights."""
    stored = StoredModel(locate(run))
    return torch.cat([torch.tensor(rows) for _, rows in stored.vector_files.mapped("vectors")]), stored.weights()


def assert_same_model(first, second):
    torch.testing.assert_close(parameters(first), parameters(second), rtol=0, atol=0)


def stream_in_small_blocks(set_attribute):
    """Nothing is small enough to keep, and a block has nine rows of 16 floats."""
    set_attribute(memory, "KEPT_BYTES", 0)
    set_attribute(vectors, "BLOCK_BYTES", 9 * 16 * 4)
    set_attribute("kg_dist.store.arrays.LARGEST_READ", 0)
    set_attribute(encoded, "ENCODED_AT_ONCE", 4)


def run_script(name, *arguments, **variables):
    command = [sys.executable, CHECKOUT / "tests" / name, *map(str, arguments)]
    environment = os.environ | {key: str(value) for key, value in variables.items()}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def history(run):
    return [json.loads(line) for line in (locate(run) / "history.jsonl").read_bytes().splitlines()]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def against_all(scorer, anchors, relation_ids, candidates):
    """[queries, candidates], as training scores shared negatives."""
    return scorer(anchors, relation_ids, candidates, relation_ids.new_empty(len(anchors), 0), candidates).shared


def advice_in(refusal):
    """The words to add to the command, which a refusal has tried."""
    return shlex.split(
        re.search(r"Give (?:just )?(.*?), which reads the first triple as", " ".join(str(refusal).split()))[1]
    )
