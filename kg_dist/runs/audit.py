"""An audit: the triples are dealt into folds, and each fold is judged by a run that was trained on the others."""

import io
import logging
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kg_dist.cluster.engines import open_engine
from kg_dist.config import defaults
from kg_dist.config.fields import Stage
from kg_dist.config.parsing import build_config, describe_changes, with_defaults
from kg_dist.config.registry import register_all, registered
from kg_dist.config.schema import FIELDS, Config, declared
from kg_dist.core.errors import Damaged, UserError
from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.core.paths import AnyPath, Location, remove_folder
from kg_dist.core.process import own_settings
from kg_dist.graph.options import adopt_graph_options, resolve_for_graph
from kg_dist.inference.labels import Labels, labels_of_triples
from kg_dist.ingest.sources.files import Source
from kg_dist.ingest.sources.inputs import RawInput, described_sources, resolve_input
from kg_dist.preparation.stages import prepare_graph
from kg_dist.reporting.audit import write_audit_report
from kg_dist.runs import stages
from kg_dist.store.audit import AuditFolder
from kg_dist.store.checksums import CheckedFiles, checksum
from kg_dist.store.files import durable, part_name, replacing
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples, is_prepared_graph

log = logging.getLogger(__name__)

_MOST_FOLDS = 100
# A small graph gives up a larger share, or its folds would have too few to fit a re-ranker.
_VALID_TRIPLES, _VALID_FRACTIONS = 300, (0.05, 0.2)
# A fold's own figures matter little, so few triples are ranked for them. Small samples keep its scoring quick.
_FOLD_DEFAULTS = {"eval.max_triples": 3000, "rules.peers": 32}


class _Plan(NamedTuple):
    """What each fold's task is given."""

    folder: AnyPath
    graph: AnyPath
    folds: int
    options: dict[str, Any]
    """For a fold's run."""
    models: list[Any]
    """The registered classes that they name."""


def run_audit(inputs: Any, out: Location | None, settings: Config, entity_frame: Any, folds: int) -> pl.DataFrame:
    _refuse_unfit(settings, folds)
    is_prepared = isinstance(resolve_input(inputs, settings.input, entity_frame), PreparedGraph)
    whole = (
        settings if is_prepared else with_defaults(settings, {"split.valid": 0, "split.test": 0, "split.fitting": 0})
    )
    with stages.opened(AuditFolder, inputs, out, whole, entity_frame) as (engine, audit, graph):
        graph.verify()
        threads, options = engine.place_workers(), _fold_options(adopt_graph_options(settings, graph), graph)
        options = _begin(audit, graph, options, int(folds))
        execution = {key: value for key, value in settings.given().items() if declared(key).stage == Stage.EXECUTION}
        alone = {"cluster.engine": "local", "cluster.workers": 1, "cluster.address": None, "cluster.threads": threads}
        models = registered({settings.model.scorer, settings.model.encoder})
        plan = _Plan(audit.folder, graph.folder, int(folds), options | execution | alone, models)
        tables = {fold: _stored_table(audit, fold) for fold in range(folds)}
        if waiting := [fold for fold, table in tables.items() if table is None]:
            with engine.started():
                results = engine.side_by_side(partial(_judge_fold, plan), waiting, threads, audit.folder)
                for fold, found in zip(waiting, results, strict=True):
                    audit.note(checksums=(audit.noted("checksums") or {}) | {audit.fold_table(fold).name: found})
                    tables[fold] = _stored_table(audit, fold)
                    log.info("Fold %d of %d is judged.", fold + 1, folds)
        judged = pl.concat([table for table in tables.values() if table is not None and len(table)])
        from kg_dist.inference.curation.suspicion import with_suspicion

        judged, wrong = with_suspicion(judged)
        log.info("About %.1f%% of the judged triples look wrong, and the suspicion assumes that share.", 100 * wrong)
        if unjudged := judged["unjudged"].count():
            log.info("%s triples cannot be judged. They come last, with the cause in `unjudged`.", f"{unjudged:,}")
        with replacing(audit.table) as stream:
            judged.drop("case").write_parquet(stream)
        write_audit_report(
            audit.report,
            graph.manifest["name"],
            judged,
            folds,
            wrong,
            Labels.of_entities(graph),
            Labels.of_relations(graph),
        )
    log.info("The audit is in %s, and its report is %s", audit.table, audit.report)
    return judged.drop("case")


def _refuse_unfit(settings: Config, folds: int) -> None:
    if not isinstance(folds, Integral) or not 2 <= folds <= _MOST_FOLDS:
        raise UserError(f"folds={folds!r} will not do. Give a whole number from 2 to {_MOST_FOLDS}.")
    if settings.train.init_from:
        raise UserError(
            "The run in train.init_from may have seen the triples that an audit must judge afresh. Drop it."
        )
    for key in settings.split.model_dump(exclude_defaults=True, exclude={"symmetric"}):
        raise UserError(f"An audit holds out every triple in turn. Drop split.{key}.")
    for key in settings.eval.model_dump(exclude_defaults=True, include={"relations", "side", "candidate_type"}):
        raise UserError(f"An audit judges every triple. Drop eval.{key}, and filter its table instead.")


def _fold_options(settings: Config, graph: PreparedGraph) -> dict[str, Any]:
    """A fold's input is a table of our own, so the options that read the user's do not apply."""
    given = {
        key: value
        for key, value in settings.given().items()
        if declared(key).stage not in (Stage.PREPARATION, Stage.EXECUTION)
    }
    given |= {key: graph.options[key] for key in ("prepare.seed", "prepare.fanout")}
    layout = {"input.truth": "true", "input.trim": False, "input.type_separator": "", "split.fitting": 0}
    layout |= {
        "split.symmetric": graph.options["split.symmetric"],
        "input.weight": "weight" if graph.mean_weight else None,
    }
    return given | layout


def _begin(audit: AuditFolder, graph: PreparedGraph, given: dict[str, Any], folds: int) -> dict[str, Any]:
    """Returns the folds' options. Once a fold has a checkpoint, those are the stored ones, and others are refused."""
    before = audit.noted("settings") or {"folds": 0}
    if audit.noted("checksums") or any(audit.fold_run(fold).checkpoints.committed() for fold in range(before["folds"])):
        audit.refuse_other_graph(graph.fingerprint)
        stored = {key: value for key, value in before.items() if key != "folds"}
        began = {key: each.field.default for key, each in FIELDS.items() if not each.is_automatic} | before
        asked = given | {"folds": folds}
        if changes := describe_changes(began, asked, asked.keys() - {"prepare.seed", "prepare.fanout"}):
            raise UserError(f"The audit in {audit.folder} has {changes}. Repeat its options, or choose another --out.")
        return stored
    remove_folder(audit.folder / "folds")
    audit.note(graph=graph.fingerprint, settings=_FOLD_DEFAULTS | given | {"folds": folds})
    return _FOLD_DEFAULTS | given


def _stored_table(audit: AuditFolder, fold: int) -> pl.DataFrame | None:
    """None if it is still to be made, or made again."""
    file = audit.fold_table(fold)
    try:
        return pl.read_parquet(io.BytesIO(CheckedFiles(file.parent, audit.noted("checksums") or {}).read(file.name)))
    except Damaged:
        return None


def _judge_fold(plan: _Plan, fold: int) -> str:
    """Returns the checksum of its table. It may be repeated at any point, and resumes."""
    from kg_dist.inference.curation.suspicion import judge_test_triples
    from kg_dist.inference.loaded import LoadedModel

    register_all(plan.models)
    audit, settings = AuditFolder(plan.folder), build_config(plan.options)
    run = audit.fold_run(fold)
    with own_settings(), open_engine(settings.cluster) as engine, run.claimed():
        if not is_prepared_graph(run.prepared):
            raw = _write_input(PreparedGraph(plan.graph), settings, plan.folds, fold, audit.fold_input(fold))
            if raw is not None:
                raw, tasks = engine.for_preparation(raw, lambda event: None)
                prepare_graph(raw, defaults.for_preparation(settings), run.prepared, tasks)
        remove_folder(audit.fold_input(fold))
        table = pl.DataFrame()
        if is_prepared_graph(run.prepared):
            graph = PreparedGraph(run.prepared)
            # Telling wrong from right needs less training than ranking does.
            epochs = max(resolve_for_graph(settings, graph).train.epochs // 2, 3 * settings.transparse.warm_epochs, 1)
            stages.train_to_the_end(engine, with_defaults(settings, {"train.epochs": epochs}), graph, run, audit.folder)
            table = judge_test_triples(LoadedModel(run.folder))
    table.write_parquet(content := io.BytesIO())
    with durable(audit.fold_table(fold)) as stream:
        stream.write(content.getvalue())
    return checksum(content.getvalue())


def _write_input(graph: PreparedGraph, settings: Config, folds: int, fold: int, folder: AnyPath) -> RawInput | None:
    """The graph by label, a partition at a time, with the fold as its test split. None if the fold is empty."""
    entities, relations = Labels.of_entities(graph), Labels.of_relations(graph)
    files: dict[str, list[AnyPath]] = {}
    remove_folder(folder)

    def save(name: str, rows: pl.DataFrame) -> None:
        if len(rows):
            file = folder / name / part_name(len(files.setdefault(name, [])), "parquet")
            files[name].append(file)
            with durable(file) as stream:
                rows.write_parquet(stream)

    for split in filter(graph.triple_count, SPLITS):
        for triples, weights in (graph.weighted_part(split, part) for part in range(graph.partitions)):
            rows = labels_of_triples(entities, relations, triples).with_columns(true=True)
            rows = rows if weights is None else rows.with_columns(weight=weights)
            for name, is_member in _deal(graph, triples, settings.seed, folds, fold).items():
                save(name, rows.filter(is_member))
    if "test" not in files:
        return None
    if "train" not in files:
        raise UserError("There are too few triples for an audit: one fold would leave none to train on.")
    for triples in graph.triple_parts(*SPLITS, true=False):
        rows = labels_of_triples(entities, relations, triples).with_columns(true=False)
        save("train", rows.with_columns(weight=pl.lit(1, pl.Float32)) if graph.mean_weight else rows)
    for part in graph.described_parts():
        for table in described_sources(pl.DataFrame(part)):
            save("entities", table.frame)
    raw = resolve_input({split: files[split] for split in SPLITS if split in files}, settings.input)
    assert isinstance(raw, RawInput)
    described, names = list(map(Source, files["entities"])), pl.DataFrame(graph.relation_names)
    return replace(raw, name=graph.manifest["name"], entity_sources=described, is_own=True, relation_names=names)


def _deal(graph: PreparedGraph, triples: Triples, seed: int, folds: int, fold: int) -> dict[str, np.ndarray]:
    """Each split's members. Copies and twins go together, or a wrong fact would vouch for itself."""
    classes = graph.twin_classes()[triples[:, 1]]
    units = np.column_stack([triples[:, ::2].min(axis=1), classes, triples[:, ::2].max(axis=1)])
    columns = np.where(classes[:, None] >= 0, units, triples).T
    is_test = hash_ids(seed, Purpose.AUDIT, *columns) % np.uint64(folds) == fold
    fraction = np.clip(_VALID_TRIPLES / sum(map(graph.triple_count, SPLITS)), *_VALID_FRACTIONS)
    is_valid = ~is_test & (hash_ids(seed, Purpose.AUDIT, *columns, fold) / 2.0**64 < fraction)
    return {"train": ~is_test & ~is_valid, "valid": is_valid, "test": is_test}
