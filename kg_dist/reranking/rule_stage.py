"""What follows the embedding's training: mining the rules, and fitting the re-rankers.

It works as a loaded model does, on the CPU and from the stored vectors, so what is evaluated is what is served.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch

from kg_dist.config.schema import Config
from kg_dist.core.events import Note, Report, Stage
from kg_dist.distributed.group import Group
from kg_dist.graph.facts import TRAIN, Splits, answering_splits
from kg_dist.graph.scope import EvaluationScope
from kg_dist.graph.twins import Twins
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.retrievers.type_prior import type_prior
from kg_dist.ranking.tiers import SecondStage
from kg_dist.reranking.limits import most_fitted_triples
from kg_dist.reranking.validation import fit_reranker
from kg_dist.rules.graph import PathGraph, path_files, write_path_graph
from kg_dist.rules.mining import mine_rules
from kg_dist.rules.table import Rules
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.migrations import upgraded_rules
from kg_dist.store.model import MINED_RULES, PRIOR_RERANKER, RERANKER, ModelWriter
from kg_dist.store.run import RunFolder
from kg_dist.store.tensors import Tensors, serialised

_TRIPLES_FOR_THE_PRIOR, _CANDIDATES_FOR_THE_PRIOR = 1000, 20_000


def add_rules(
    config: Config,
    graph: PreparedGraph,
    run: RunFolder,
    embedding: EmbeddingRanker,
    inherited: dict[str, Tensors],
    scope: EvaluationScope,
    writer: ModelWriter,
    group: Group,
    report: Report,
) -> tuple[Predictor, dict[str, Any]]:
    """Collective. Writes the rules' part of the model.

    Returns the whole model with paths through train alone, and its entry in `metrics.json`.
    """
    started = time.perf_counter()
    report(Note(f"Mining rules of up to {config.rules.length} steps."))
    paths = paths_through(graph, TRAIN, group)
    if group.is_rank_zero:
        with tempfile.TemporaryDirectory(prefix="kg-dist-paths-") as folder:
            write_path_graph(graph, Path(folder), answering_splits(graph))
            writer.path_graph(Path(folder), path_files(graph))
    rules = _mined(config, graph, paths, run, group, report)

    rule_features, twins = RuleFeatures(paths, rules, config.rules), Twins(graph)
    stage = SecondStage(embedding, rule_features, None, scope, twins)
    fit = partial(fit_reranker, graph=graph, seed=config.seed, group=group, report=report)
    reranker, choice = fit(stage, scope=scope, most=most_fitted_triples(config))
    if RERANKER in inherited and not choice["shortlist_mrr"]:
        reranker, for_prior = (Reranker.from_tensors(inherited[part]) for part in (RERANKER, PRIOR_RERANKER))
        choice = {"method": "inherited", "queries": 0, "shortlist_mrr": {}}
    else:
        prior = type_prior(rule_features, _CANDIDATES_FOR_THE_PRIOR)
        without_vectors = SecondStage(prior, rule_features, None, twins=twins, has_vectors=False)
        for_prior, _ = fit(without_vectors, scope=EvaluationScope(graph), most=_TRIPLES_FOR_THE_PRIOR)
    if group.is_rank_zero:
        writer.part(MINED_RULES, rules.tensors())
        writer.part(RERANKER, reranker.tensors())
        writer.part(PRIOR_RERANKER, for_prior.tensors())

    count = int((rules.relation_ids < graph.relation_count).sum())
    report(Note(f"Found {count:,} rules. {_outcome(choice)}"))
    described = {"count": count, "anchors": int(rules.anchor_counts[0]), "exact": rules.are_exact, "reranker": choice}
    predictor = Predictor(embedding, replace(stage, reranker=reranker), group)
    return predictor, described | {"seconds": time.perf_counter() - started}


def paths_through(graph: PreparedGraph, splits: Splits, group: Group) -> PathGraph:
    """Collective. The workers of a machine map one copy."""
    with group.folder_of_machine("kg-dist-paths-", partial(write_path_graph, graph, splits=splits)) as folder:
        return PathGraph.mapped(CheckedFiles(folder, None), graph)


def _mined(
    config: Config, graph: PreparedGraph, paths: PathGraph, run: RunFolder, group: Group, report: Report
) -> Rules:
    length, budget = config.rules.length, config.rules.budget
    step, settings = run.checkpoints.latest() or 0, f"{length}-{budget}"
    kept = run.checkpoints.mined_rules(step, settings)
    if all(group.gather(kept is not None)) and kept:
        return Rules.from_tensors(upgraded_rules(safetensors.torch.load(kept), graph.relation_counts()))
    rules = mine_rules(paths, length, budget, group, lambda done, total: report(Stage("Mining rules", done, total)))
    if group.is_rank_zero:
        run.checkpoints.keep_mined_rules(step, settings, serialised(rules.tensors()))
    return rules


def _outcome(choice: dict[str, Any]) -> str:
    if choice["method"] == "inherited":
        return "The re-ranker is that of train.init_from."
    if not choice["shortlist_mrr"]:
        return "There are too few validation triples to fit a re-ranker, so they give reasons but do not change ranks."
    if choice["method"] == "embedding":
        return "They do not help on held-out validation queries, so they give reasons but do not change ranks."
    return f"Held-out validation queries chose the re-ranker: {choice['method']}."
