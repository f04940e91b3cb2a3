"""What the models that a run descends from were trained on. None of it may count as held out."""

from contextlib import suppress
from typing import NamedTuple

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.distributed.group import Group
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import PreparedGraph, Triples, join_triples
from kg_dist.store.lineage import Lineage
from kg_dist.store.run import RunFolder


class EarlierTrain(NamedTuple):
    lineage: Lineage
    """Without the run's own training triples."""
    triples: Triples
    """The validation and test triples among it. A split that kg-dist drew for this run has none."""


def find_earlier_train(config: Config, graph: PreparedGraph, run: RunFolder, group: Group) -> EarlierTrain:
    """Collective. The run keeps a copy, so that it resumes without the model that it started from."""
    group.each_or_refusal(lambda: _copy_lineage(config, graph, run) if group.is_rank_zero else None)
    lineage = Lineage.read(CheckedFiles(run.folder, run.noted("lineage") or {}))
    return EarlierTrain(lineage, join_triples([lineage.trained_among(graph, split) for split in ("valid", "test")]))


def _copy_lineage(config: Config, graph: PreparedGraph, run: RunFolder) -> None:
    has_begun = run.checkpoints.committed()
    if has_begun and run.noted("lineage") is not None:
        return
    checksums = {}
    if config.train.init_from:
        with suppress(*[UserError] * bool(has_begun)):
            checksums = Lineage.of_origin(config.train.init_from).without(Lineage.of_graph(graph)).write(run.folder)
    if checksums or config.train.init_from or run.noted("lineage"):
        run.note(lineage=checksums)
