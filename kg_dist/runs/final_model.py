"""A warm start without validation triples keeps what the earlier run fitted on its own: re-rankers and calibration."""

import logging

import numpy as np
import torch

from kg_dist.config.parsing import with_defaults
from kg_dist.config.schema import Config
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import CALIBRATION, RULES_CALIBRATION, StoredModel
from kg_dist.store.origins import open_origin
from kg_dist.store.run import INHERITED, RunFolder
from kg_dist.store.tensors import write_tensors

log = logging.getLogger(__name__)


def inherit_fitted_parts(config: Config, graph: PreparedGraph, run: RunFolder) -> Config:
    """Copies them into the run, by relation label, so that it can resume without the other. Returns its options."""
    assert config.train.init_from is not None
    if not isinstance(origin := open_origin(config.train.init_from), StoredModel):
        return config
    earlier = {label: at for at, label in enumerate(origin.graph.relations["label"].to_pylist())}
    ids = np.array([earlier.get(label, -1) for label in graph.relations["label"].to_pylist()])
    relation_ids = np.concatenate([ids, np.where(ids < 0, -1, ids + origin.graph.relation_count)])
    parts = {}
    for part, tensors in origin.fitted_parts().items():
        if part in (CALIBRATION, RULES_CALIBRATION):
            parts[part] = {
                name: values[ids].where(torch.from_numpy(ids >= 0), np.nan) for name, values in tensors.items()
            }
        else:
            from kg_dist.ranking.reranker import Reranker

            parts[part] = Reranker.from_tensors(tensors).for_relations(relation_ids).tensors()
    flat = {f"{part}:{name}": values for part, named in parts.items() for name, values in named.items()}
    run.note(inherited=write_tensors(run.folder, INHERITED, flat))
    # Rules without a re-ranker would change the scores, and leave the calibration behind.
    return config if origin.config.rules.enabled else with_defaults(config, {"rules.enabled": False})
