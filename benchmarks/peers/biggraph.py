"""PyTorch-BigGraph under DistMult, one epoch for each line that it reads. Runs in the peers' environment.

Usage: python biggraph.py FOLDER OPTIONS_AS_JSON
FOLDER holds graph.npz. After an epoch it also holds vectors.npz, and the epoch's seconds are printed.
"""

import json
import logging
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._dynamo  # PyTorch-BigGraph's patches to torch would break a later import of this.
from torchbiggraph.config import parse_config
from torchbiggraph.edgelist import EdgeList
from torchbiggraph.entitylist import EntityList
from torchbiggraph.graph_storages import FileEdgeStorage, FileEntityStorage, FileRelationTypeStorage
from torchbiggraph.model import make_model
from torchbiggraph.train import train_and_report_stats
from torchbiggraph.types import Side


class ComputeTime(logging.Handler):
    """The peer's own figure for an epoch, which leaves out its reading, shuffling and checkpoints."""

    seconds = float("nan")

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"Processed \d+ edges in ([\d.]+) s", record.getMessage()):
            self.seconds = float(found[1])


def store_graph(graph: Any, folder: str) -> None:
    FileEntityStorage(folder).save_count("all", 0, int(graph["entities"]))
    FileRelationTypeStorage(folder).save_count(int(graph["relations"]))
    heads, relations, tails = torch.from_numpy(graph["train"].T.copy())
    edges = EdgeList(EntityList.from_tensor(heads), EntityList.from_tensor(tails), relations)
    FileEdgeStorage(folder).save_edges(0, 0, edges)


def main(folder: Path, scratch: str, options: dict[str, Any]) -> None:
    store_graph(np.load(folder / "graph.npz"), scratch)
    paths = {"entity_path": scratch, "edge_paths": [scratch], "checkpoint_path": f"{scratch}/model"}
    graph = {
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "diagonal"}],
        "dynamic_relations": True,
    }
    training = {"comparator": "dot", "global_emb": False, "loss_fn": "softmax", "num_batch_negs": 0}
    config = parse_config(paths | graph | training | {"eval_fraction": 0, "hogwild_delay": 0} | options)
    logger = logging.getLogger("torchbiggraph")
    logger.setLevel(logging.INFO)
    logger.addHandler(clock := ComputeTime())
    model = make_model(config)
    epochs = train_and_report_stats(config, model)
    for _ in zip(sys.stdin, epochs, strict=False):
        vectors = model.get_embeddings("all", Side.LHS).detach()
        np.savez(
            folder / "vectors.npz",
            entities=vectors if config.max_norm is None else vectors.renorm(2, 0, config.max_norm),
            relations=torch.cat([model.lhs_operators[0].diagonals, model.rhs_operators[0].diagonals]).detach(),
        )
        print(clock.seconds, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), temporary, json.loads(sys.argv[2]))
