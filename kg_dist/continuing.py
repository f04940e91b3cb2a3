"""What must be settled and checked before a run starts from an earlier one."""

import logging

import polars as pl

from kg_dist.config import QUESTION_KEYS, Config
from kg_dist.errors import UserError
from kg_dist.options import build_config, with_defaults
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.places import locate
from kg_dist.training.memory import TABLES

log = logging.getLogger(__name__)

_INHERITED = ("model.", "router.", "transparse.", "train.", *QUESTION_KEYS)
_NOT_INHERITED = ("router.sampler", "train.epochs", "train.batch_size", "train.checkpoint_minutes", "train.init_from")


def with_earlier_options(config: Config, resumed: Config | None = None) -> Config:
    """The earlier run's options are the defaults. resumed: this run's own, once it no longer needs the other."""
    if config.train.init_from is None:
        return config
    config = build_config(config.given() | {"train.init_from": str(locate(config.train.init_from).resolve())})
    if resumed:
        return with_defaults(config, _inherited(resumed) | {"transparse.warm_epochs": resumed.transparse.warm_epochs})
    from kg_dist.store.origins import open_origin

    origin = open_origin(config.train.init_from or "")
    if isinstance(origin, list):
        return config
    before = origin.config
    config = with_defaults(config, _inherited(before) | {"transparse.warm_epochs": 0})
    scorers = {before.model.scorer, config.model.scorer}
    if before.model.dim != config.model.dim or (len(scorers) > 1 and scorers != {"transe", "transparse"}):
        raise UserError(
            f"train.init_from has model.scorer={before.model.scorer} and model.dim={before.model.dim}, which this run "
            f"must keep. To take only its {TABLES.get(before.model.scorer, 1) * before.model.dim} floats per entity, "
            "export it and start from that."
        )
    return config


def warn_of_leaks(config: Config, graph: PreparedGraph) -> None:
    """A graph that is split anew may hold out what the earlier model was trained on."""
    from kg_dist.evaluation.samples import sample_split
    from kg_dist.inference.facts import Facts
    from kg_dist.inference.labels import Labels, ids_of_triples, labels_of_triples
    from kg_dist.store.origins import open_origin

    if isinstance(origin := open_origin(config.train.init_from or ""), list):
        return
    for split in ("valid", "test"):
        triples = sample_split(graph, split, config.eval.max_triples, config.seed)
        labelled = labels_of_triples(Labels.of_entities(graph), Labels.of_relations(graph), triples)
        ids = ids_of_triples(Labels.of_entities(origin.graph), Labels.of_relations(origin.graph), labelled)
        earlier = ids.with_row_index().drop_nulls().cast(pl.Int64).to_numpy()
        seen = earlier[Facts(origin.graph, ["train"]).contain(earlier[:, 1:]), 0]
        # Those that are in this graph's train too are reported as `also_in_train`.
        if leaked := int((~Facts(graph, ["train"]).contain(triples[seen])).sum()):
            log.warning(
                "The earlier run was trained on %s of the %s %s triples, so their figures will be too good. "
                "Keep its split: give train, valid and test files, or evaluate on later facts.",
                *(f"{leaked:,}", f"{len(triples):,}", split),
            )


def _inherited(config: Config) -> dict[str, object]:
    return {
        key: value for key, value in config.flat().items() if key.startswith(_INHERITED) and key not in _NOT_INHERITED
    }
