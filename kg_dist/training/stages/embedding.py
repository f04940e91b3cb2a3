"""The stage that trains the embedding, and writes its best epoch into the model."""

import socket
from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.events import Note, Report, stage_progress
from kg_dist.core.memory import machine_memory
from kg_dist.core.paths import remove_folder
from kg_dist.distributed.group import Group
from kg_dist.distributed.shared_weights import DataParallel
from kg_dist.distributed.vectors import Vectors
from kg_dist.sampling.neighbourhoods import sampler_name
from kg_dist.store.graph import STARS, PreparedGraph
from kg_dist.store.model import EARLIER_TRAIN, ROWS, VECTORS, ModelWriter
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.arithmetic import describe_arithmetic
from kg_dist.training.diagnostics.memory import estimate
from kg_dist.training.job import TrainingJob
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.placement import place_table
from kg_dist.training.rounds import Rounds, open_stars
from kg_dist.training.stages.draft import Draft
from kg_dist.training.step import Trainer


def train_embedding(
    job: TrainingJob,
    graph: PreparedGraph,
    group: Group,
    report: Report,
    is_stopping: Callable[[], bool],
    data_parallel: DataParallel,
) -> None:
    """Collective."""
    config, run = job.config, RunFolder(job.run)
    placement = place_table(estimate(graph, config), config, group.size, *_least_memory(config, group))
    trainer, rounds = Trainer(config, graph, group, placement), None
    for warning in dict.fromkeys(chain(*group.gather(trainer.warnings))):
        report(Note(warning, is_warning=True))
    if placement.is_in_rounds:
        rounds = Rounds(config, graph, trainer, open_stars(config, graph, run.scratch, group), data_parallel)
    report(Note(_describe(job, trainer, rounds)))
    loop = TrainingLoop(config, graph, run, trainer, report, is_stopping, job.pretrained)
    if group.is_rank_zero:
        run.begin(config, graph.fingerprint)
    group.wait_for_all()
    loop.run(rounds, job.last_epoch)
    if group.is_rank_zero and rounds:
        remove_folder(run.scratch / STARS)
    if job.last_epoch is None:
        _save(job, graph, trainer, loop, rounds, report)


def _least_memory(config: Config, group: Group) -> tuple[int, int]:
    """The bytes on the device and on the host, of the workers that have the least."""
    sharing = group.gather(socket.gethostname()).count(socket.gethostname())
    on_device = on_host = machine_memory() // sharing
    if group.device.type == "cuda":
        # Not what is free now, or the model would depend on what else runs on the card.
        on_device = torch.cuda.get_device_properties(group.device).total_memory // config.tune.trials_per_gpu
    if config.cluster.memory_gb:
        on_device = int(config.cluster.memory_gb * 1e9)
        on_host = on_host if group.device.type == "cuda" else on_device
    return min(group.gather(on_device)), min(group.gather(on_host))


def _describe(job: TrainingJob, trainer: Trainer, rounds: Rounds | None) -> str:
    model, group, arithmetic = job.config.model, trainer.group, describe_arithmetic(trainer)
    where = f"on {group.size} Ray Train worker{'s' * (group.size > 1)}" if job.engine == "ray" else "in this process"
    sampler = f"{sampler_name(job.config)} sampler, " if trainer.neighbours else ""
    how = f"{group.device.type}, {sampler}{arithmetic['kernels']} kernels, {arithmetic['precision']}"
    text = f"Training {model.encoder} + {model.scorer} {where} ({how})"
    if rounds:
        text += f", in rounds of {rounds.length:,} step{'s' * (rounds.length > 1)}"
    return (
        text + "." + " The entity table lies in a file, since it does not fit in memory." * trainer.placement.is_mapped
    )


def _save(
    job: TrainingJob, graph: PreparedGraph, trainer: Trainer, loop: TrainingLoop, rounds: Rounds | None, report: Report
) -> None:
    group, epoch, draft = trainer.group, loop.go_back_to_best(), Draft(job, graph, trainer.group)
    writer = draft.writer
    if group.is_rank_zero:
        writer.clear()
    group.wait_for_all()
    vectors = trainer.vectors()
    tables = {VECTORS: vectors} | ({} if vectors is trainer.table else {ROWS: trainer.table})
    files = {name: _write_table(writer, name, table, report) for name, table in tables.items()}
    if group.is_rank_zero:
        for name, tensors in trainer.model.weights().items():
            writer.part(name, tensors)
        if len(left_out := loop.earlier_train.triples):
            writer.part(EARLIER_TRAIN, {"triples": torch.from_numpy(left_out)})
        writer.checksums |= loop.earlier_train.lineage.write(writer.folder)
    history, resumed = loop.progress.history, loop.resumed_from
    seconds = sum(record["seconds"] for record in history)
    speed = {"train_seconds": seconds, "train_triples_per_second": graph.triple_count("train") * len(history) / seconds}
    how = {
        "engine": job.engine,
        "sampler": sampler_name(job.config),
        **describe_arithmetic(trainer),
        "steps_per_round": rounds and rounds.length,
        "best_epoch": epoch,
        **{f"resumed_from_{unit}": count if resumed["step"] else None for unit, count in resumed.items()},
    }
    draft.hand_on("train", files=files, speed=speed, how=how)


def _write_table(writer: ModelWriter, name: str, table: Vectors, report: Report) -> list[int]:
    on_progress = stage_progress(report, f"Saving the entities' {name}")

    def blocks() -> Iterator[tuple[int, Tensor]]:
        for first, block in table.blocks():
            yield first, block
            on_progress((first + len(block) - table.start) / max(1, table.stop - table.start))

    return sorted(chain(*table.group.gather(writer.table(name, blocks()))))
