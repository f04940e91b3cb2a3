"""The end of a run: from the trained embedding to the saved model and its metrics."""

import socket
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.events import Note, Report, stage_progress
from kg_dist.core.memory import peak_memory
from kg_dist.distributed.group import Group
from kg_dist.distributed.stored import StoredVectors
from kg_dist.distributed.vectors import Vectors
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.graph.facts import TRAIN, Splits, answering_splits
from kg_dist.graph.scope import EvaluationScope
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.choice import choose_kernels
from kg_dist.probability.fitting import fit_probability
from kg_dist.probability.model import Probability
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.reranking.rule_stage import add_rules, paths_through
from kg_dist.sampling.neighbourhoods import sampler_name
from kg_dist.store.checksums import Checksums
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import (
    CALIBRATION,
    EARLIER_TRAIN,
    EMBEDDING_THRESHOLDS,
    PROBABILITY,
    ROWS,
    RULES_CALIBRATION,
    THRESHOLDS,
    VECTORS,
    ModelWriter,
)
from kg_dist.store.run import INHERITED, RunFolder
from kg_dist.store.tensors import RowFiles, Tensors, read_tensors
from kg_dist.training.diagnostics.arithmetic import describe_arithmetic
from kg_dist.training.encoded import EncodedVectors
from kg_dist.training.job import TrainingJob
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.step import Trainer


def finalise(
    job: TrainingJob, graph: PreparedGraph, trainer: Trainer, loop: TrainingLoop, epoch: int, report: Report
) -> None:
    """Collective. Evaluate the trainer, which stands at that epoch, and save its model and metrics."""
    config, run, group = job.config, RunFolder(job.run), trainer.group
    writer, inherited = _cleared_model(run, group), _inherited_parts(run)
    started = time.perf_counter()
    by_shard, rules = trainer.predictor(), None
    vectors, scope = by_shard.first.vectors, EvaluationScope(graph, config.eval, loop.earlier_train.triples)
    # Encoding takes much longer than reading, so it is done once, straight into the model.
    files = {VECTORS: _write_table(writer, VECTORS, vectors, report)}
    written = writer.written(VECTORS, files[VECTORS], _all_checksums(writer, group))
    whole = Predictor(_as_loaded(config, graph, trainer, written), workers=group)
    if config.rules.enabled:
        whole, rules = add_rules(config, graph, run, whole.first, inherited, scope, writer, group, report)
        started += rules["seconds"]
    elif isinstance(vectors, EncodedVectors):
        vectors.read_blocks_from(written, VECTORS)

    def predictor_on(splits: Splits | None) -> Predictor:
        if not rules:
            return by_shard
        return whole if splits == TRAIN else whole.on(paths_through(graph, splits or answering_splits(graph), group))

    report(Note(f"Evaluating the model of epoch {epoch}."))
    kept = {} if graph.triple_count("valid") else inherited
    thresholds = kept[RULES_CALIBRATION][THRESHOLDS].numpy() if rules and RULES_CALIBRATION in kept else None
    evaluator = Evaluator(config, graph, predictor_on, thresholds, scope.left_out)
    evaluations = {
        split: evaluator.split(split, stage_progress(report, f"Evaluating {split}")) for split in ("valid", "test")
    }
    results = {split: found.figures if found else None for split, found in evaluations.items()}
    eval_seconds = time.perf_counter() - started
    probability = fit_probability(
        config, graph, whole, evaluator.validation(), scope, stage_progress(report, "Fitting the probability")
    ) or Probability.from_tensors(inherited.get(PROBABILITY, {}))
    if probability and config.probability.missing:
        probability = probability.for_missing(config.probability.missing)
    parts = {
        PROBABILITY: probability.tensors() if probability else {},
        CALIBRATION: kept.get(CALIBRATION) or {EMBEDDING_THRESHOLDS: torch.tensor(evaluator.embedding_thresholds())},
    }
    if rules:
        parts[RULES_CALIBRATION] = {THRESHOLDS: torch.tensor(evaluator.thresholds())}
    if len(scope.left_out):
        parts[EARLIER_TRAIN] = {"triples": torch.from_numpy(scope.left_out)}
    group.each_or_refusal(lambda: writer.copy_graph(graph, group.rank, group.size))
    if vectors is not trainer.table:
        files[ROWS] = _write_table(writer, ROWS, trainer.table, report)
    if group.is_rank_zero:
        for name, tensors in (parts | dict(trainer.model.weights())).items():
            writer.part(name, tensors)
        writer.checksums |= loop.earlier_train.lineage.write(writer.folder)
    group.each_or_refusal(writer.check)
    checksums = _all_checksums(writer, group)

    workers = group.gather(_describe_worker(group))
    train_seconds = sum(record["seconds"] for record in loop.progress.history)
    evaluated = sum(result["triples"] for result in results.values() if result)
    speed = {
        "train_seconds": train_seconds,
        "train_triples_per_second": graph.triple_count("train") * len(loop.progress.history) / train_seconds,
        "eval_triples_per_second": evaluated / eval_seconds if evaluated else None,
    }
    if group.is_rank_zero:
        writer.finish(config, epoch, files, checksums, answering_splits(graph))
        how = {"engine": job.engine, "sampler": sampler_name(config), **describe_arithmetic(trainer)}
        resumed = {
            f"resumed_from_{unit}": n if loop.resumed_from["step"] else None for unit, n in loop.resumed_from.items()
        }
        run.finish(
            {
                **results,
                "rules": rules,
                "probability": probability and probability.described(),
                "speed": speed,
                "workers": workers,
                **how,
                "best_epoch": epoch,
                **resumed,
            }
        )


def _inherited_parts(run: RunFolder) -> dict[str, Tensors]:
    """What a final model keeps of the run that it started from."""
    parts: dict[str, Tensors] = {}
    if files := run.inherited():
        for key, values in read_tensors(files, INHERITED).items():
            part, _, name = key.partition(":")
            parts.setdefault(part, {})[name] = values
    return parts


def _as_loaded(config: Config, graph: PreparedGraph, trainer: Trainer, files: RowFiles) -> EmbeddingRanker:
    """All the vectors and a scorer for them, on this worker's CPU. A GPU makes the passes over all candidates."""
    kernels, _ = choose_kernels(config, torch.device("cpu"))
    model = LinkModel(ModelContext(config, graph.relation_counts(), kernels, will_load=True))
    model.load_weights(trainer.model.weights())
    vectors = StoredVectors(files, VECTORS, graph.entity_count, config.model.width).in_memory_if_small()
    on_gpu = None
    if (device := trainer.group.device).type != "cpu":
        moved = StoredVectors(files, VECTORS, graph.entity_count, config.model.width, device).in_memory_if_small()
        on_gpu = EmbeddingRanker(trainer.model.scorer, moved)
    return EmbeddingRanker(model.eval().requires_grad_(False).scorer, vectors, on_gpu)


def _cleared_model(run: RunFolder, group: Group) -> ModelWriter:
    writer = ModelWriter(run.model)
    if group.is_rank_zero:
        writer.clear()
    group.wait_for_all()
    return writer


def _write_table(writer: ModelWriter, name: str, table: Vectors, report: Report) -> list[int]:
    on_progress = stage_progress(report, f"Saving the entities' {name}")

    def blocks() -> Iterator[tuple[int, Tensor]]:
        for first, block in table.blocks():
            yield first, block
            on_progress((first + len(block) - table.start) / max(1, table.stop - table.start))

    return sorted(chain(*table.group.gather(writer.table(name, blocks()))))


def _all_checksums(writer: ModelWriter, group: Group) -> Checksums:
    return {name: value for shard in group.gather(writer.checksums) for name, value in shard.items()}


def _describe_worker(group: Group) -> dict[str, Any]:
    return {"node": socket.gethostname(), "device": str(group.device), "peak_memory_bytes": peak_memory()}
