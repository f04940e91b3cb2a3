"""A warm start with too few validation triples keeps what the earlier run fitted: re-rankers and the probability."""

import numpy as np
import torch

from kg_dist.config.parsing import with_values
from kg_dist.config.schema import Config, Source
from kg_dist.inference.loaded import LoadedModel
from kg_dist.probability.gaps import Gaps
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import CALIBRATION, PROBABILITY, RULES_CALIBRATION, StoredModel
from kg_dist.store.origins import open_origin
from kg_dist.store.run import INHERITED, RunFolder
from kg_dist.store.tensors import write_tensors


def inherit_fitted_parts(config: Config, graph: PreparedGraph, run: RunFolder) -> Config:
    """Copies them into the run, by relation label, so that it can resume without the other. Returns its options."""
    assert config.train.init_from is not None
    if graph.events or not isinstance(origin := open_origin(config.train.init_from), StoredModel):
        return config
    if origin.graph.events:  # Its parts are for forecasts.
        return config
    # Rules without a re-ranker would change the scores, and leave the probability behind.
    if not graph.triple_count("valid") and config.sources().get("rules.enabled") != Source.GIVEN:
        config = with_values(config, {"rules.enabled": origin.config.rules.enabled})
    if config.rules.enabled and origin.config.text.enabled:  # Its re-ranker may need the features of text.
        config = with_values(config, {"text.enabled": True})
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
    if config.rules.enabled == origin.config.rules.enabled and (probability := LoadedModel(origin).probability):
        parts[PROBABILITY] = probability.for_relations(ids, Gaps.counted(graph)).tensors()
    flat = {f"{part}:{name}": values for part, named in parts.items() for name, values in named.items()}
    run.note(inherited=write_tensors(run.folder, INHERITED, flat))
    return config
