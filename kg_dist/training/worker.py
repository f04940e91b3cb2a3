"""What every worker of a run does: its stages, from the prepared graph to the saved model and its metrics."""

import gc
from collections.abc import Callable

import torch
from torch.nn.parallel import DistributedDataParallel

from kg_dist.core.events import Report
from kg_dist.distributed.group import Group
from kg_dist.distributed.shared_weights import DataParallel
from kg_dist.store.graph import PreparedGraph
from kg_dist.training import job as jobs
from kg_dist.training.job import TrainingJob
from kg_dist.training.stages.embedding import train_embedding
from kg_dist.training.stages.evaluation import evaluate_model
from kg_dist.training.stages.indexing import index_vectors
from kg_dist.training.stages.rules import RuleStages


def _never() -> bool:
    return False


def work(
    job: TrainingJob,
    group: Group,
    report: Report,
    is_stopping: Callable[[], bool] = _never,
    data_parallel: DataParallel = DistributedDataParallel,
) -> None:
    """Collective. Only rank zero's `report` is called. Raises `Stopped` after a checkpoint if `is_stopping`."""
    graph, report = PreparedGraph(job.graph), report if group.is_rank_zero else lambda event: None
    if "train" in job.stages:
        train_embedding(job, graph, group, report, is_stopping, data_parallel)
        gc.collect()  # The table is in a cycle with the loop.
        torch.cuda.empty_cache()
    if job.last_epoch is not None:
        return
    if "index" in job.stages and graph.entity_count >= jobs.FEWEST_INDEXED:
        index_vectors(job, graph, group, report)
    if "text" in job.stages and job.config.text.enabled:
        from kg_dist.training.stages.text import learn_texts  # It needs Polars, which training does not.

        learn_texts(job, graph, group, report)
    rules = RuleStages(job, graph, group, report) if job.config.rules.enabled else None
    if rules and "mine" in job.stages:
        rules.mine()
    if rules and "fit" in job.stages:
        rules.fit()
    if "evaluate" in job.stages:
        evaluate_model(job, graph, group, report, rules)


def work_alone(
    job: TrainingJob, report: Report, is_stopping: Callable[[], bool] = _never, threads: int | None = None
) -> None:
    """Work in this process, and leave its threads as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or job.config.cluster.threads or before)
    try:
        with torch.enable_grad():
            work(job, Group(device=torch.device("cuda:0" if job.has_gpus else "cpu")), report, is_stopping)
    finally:
        torch.set_num_threads(before)
