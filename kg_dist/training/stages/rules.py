"""The stages that mine the rules and fit the re-rankers.

They work as a loaded model does, on the CPU and from the stored vectors, so what is evaluated is what is served.
"""

import time
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch

from kg_dist.core.events import Note, Report, Stage
from kg_dist.core.wording import reranker_outcome
from kg_dist.distributed.group import Group
from kg_dist.distributed.vectors import PatchedVectors
from kg_dist.graph.facts import TRAIN, Splits, trained_entities
from kg_dist.graph.index import GraphIndex, write_index
from kg_dist.graph.queries import Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.graph.twins import Twins
from kg_dist.ranking.assembly import second_stage
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.predictor import Unlinked
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.retrievers.type_prior import TypePrior
from kg_dist.ranking.tiers import SecondStage
from kg_dist.reranking.hidden_links import stand_ins, with_links_hidden
from kg_dist.reranking.limits import most_fitted_triples
from kg_dist.reranking.validation import fit_for_unlinked, fit_reranker
from kg_dist.rules.mining import mine_rules
from kg_dist.rules.table import Rules
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.migrations import upgraded_rules
from kg_dist.store.model import MINED_RULES, PRIOR_RERANKER, RERANKER, TEXT, UNLINKED_RERANKER
from kg_dist.store.tensors import serialised
from kg_dist.training.job import TrainingJob
from kg_dist.training.stages.draft import Draft

if TYPE_CHECKING:
    from kg_dist.text.evidence import TextEvidence

_TRIPLES_FOR_THE_PRIOR, _CANDIDATES_FOR_THE_PRIOR = 1000, 20_000
_OF_TEXT = {
    True: "Texts and numbers help on held-out validation queries, so the re-ranker uses them.",
    False: "Texts and numbers show no gain on held-out validation queries, so they serve only entities without links.",
}


class RuleStages:
    """All methods are collective."""

    def __init__(self, job: TrainingJob, graph: PreparedGraph, group: Group, report: Report) -> None:
        self._job, self._config, self._graph, self._group, self._report = job, job.config, graph, group, report
        self._evidence: TextEvidence | None = None

    def mine(self) -> None:
        """Writes the rules into the model."""
        started, graph, draft = time.perf_counter(), self._graph, self._draft("train")
        self._report(Note(f"Mining rules of up to {self._config.rules.length} steps."))
        rules = self._mined(draft)
        if self._group.is_rank_zero:
            draft.writer.part(MINED_RULES, rules.tensors())
        count = int((rules.relation_ids < graph.relation_count).sum())
        described = {"count": count, "anchors": int(rules.anchor_counts[0]), "exact": rules.are_exact}
        draft.hand_on("mine", rules=described | {"seconds": time.perf_counter() - started})

    def fit(self) -> None:
        started, config, graph, draft = time.perf_counter(), self._config, self._graph, self._draft("mine")
        stage = self.second_stage(draft)
        of_text, new_answers = self._fit_for_unlinked(draft, stage)
        fit = partial(fit_reranker, graph=graph, seed=config.seed, group=self._group, report=self._report)
        reranker = Reranker.unfitted(stage.input_names, 2 * graph.relation_count)
        if graph.events:
            from kg_dist.training.stages.forecasts import fit_forecast_model

            choice = fit_forecast_model(config, graph, draft, stage, self._group, self._report)
        else:
            most = most_fitted_triples(config, graph)
            reranker, choice = fit(stage, scope=draft.scope, most=most, new_answers=new_answers)
        if RERANKER in draft.inherited and not choice["shortlist_mrr"]:
            reranker, for_prior = (Reranker.from_tensors(draft.inherited[part]) for part in (RERANKER, PRIOR_RERANKER))
            choice = {"method": "inherited", "queries": 0, "shortlist_mrr": {}}
        else:
            prior = TypePrior(stage.rule_features, _CANDIDATES_FOR_THE_PRIOR)
            without_vectors = second_stage(prior, stage.rule_features, None, Twins(graph))
            for_prior, _ = fit(without_vectors, scope=EvaluationScope(graph), most=_TRIPLES_FOR_THE_PRIOR)
        if self._group.is_rank_zero:
            draft.writer.part(RERANKER, reranker.tensors())
            draft.writer.part(PRIOR_RERANKER, for_prior.tensors())
        described = draft.notes["rules"]
        self._report(Note(f"Found {described['count']:,} rules. {reranker_outcome(choice)}"))
        if of_text:
            compared = choice.pop("text", {"is_used": len(reranker.names) == len(stage.input_names)})
            of_text = compared | of_text
            self._report(Note(_OF_TEXT[compared["is_used"]]))
        seconds = described.pop("seconds") + time.perf_counter() - started
        draft.hand_on("fit", rules=described | {"reranker": choice, "seconds": seconds}, text=of_text)

    def second_stage(self, draft: Draft) -> SecondStage:
        """With paths through train alone, and the re-ranker if the draft has it yet."""
        features = RuleFeatures(self._paths, Rules.from_tensors(draft.part(MINED_RULES)), self._config.rules)
        reranker = Reranker.from_tensors(stored) if (stored := draft.part(RERANKER)) else None
        return second_stage(draft.embedding(), features, reranker, Twins(self._graph), draft.scope, self._text(draft))

    def unlinked(self, draft: Draft, stage: SecondStage) -> Unlinked | None:
        """stage: the one for all other anchors."""
        if not (stored := draft.part(UNLINKED_RERANKER)) or (trained := trained_entities(self._graph)) is None:
            return None
        text, reranker = self._text(draft), Reranker.from_tensors(stored)
        assert text is not None
        by_text = second_stage(None, stage.rule_features, reranker, Twins(self._graph), draft.scope, text)
        return Unlinked(by_text, text.has_text & ~trained)

    def _fit_for_unlinked(
        self, draft: Draft, stage: SecondStage
    ) -> tuple[dict[str, Any] | None, tuple[SecondStage, Queries] | None]:
        """For such anchors. Also returns queries that have them as answers, and the stage in which they lack links."""
        if (text := self._text(draft)) is None:
            return None, None
        graph, seed = self._graph, self._config.seed
        paths, queries = with_links_hidden(self._paths, hidden := stand_ins(graph, text.has_text), seed)
        by_text = second_stage(None, stage.rule_features.on(paths), None, Twins(graph), None, text)
        reranker, mrr = fit_for_unlinked(by_text, graph, queries, seed, self._group, self._report)
        if reranker and self._group.is_rank_zero:
            draft.writer.part(UNLINKED_RERANKER, reranker.tensors())
        if not reranker:
            return {"unlinked_mrr": None}, None
        lonely, embedding = hidden[paths.degrees(hidden) == 0], draft.embedding_on(Group())
        among = paths.degrees(np.arange(graph.entity_count)) > 0
        vectors = PatchedVectors.of(embedding.vectors, lonely, *text.imputed(lonely, among, embedding.vectors))
        first = EmbeddingRanker(embedding.scorer, vectors)
        own = queries.take(np.flatnonzero(np.isin(queries.anchors, lonely)))
        turned = Queries(
            own.answers, (own.relation_ids + graph.relation_count) % (2 * graph.relation_count), own.anchors
        )
        without_links = second_stage(first, by_text.rule_features, None, Twins(graph), draft.scope, text)
        return {"unlinked_mrr": mrr}, (without_links, turned)

    def _text(self, draft: Draft) -> "TextEvidence | None":
        if self._config.text.enabled and self._evidence is None:
            from kg_dist.text.evidence import TextEvidence
            from kg_dist.text.texts import stored_texts

            self._evidence = TextEvidence.from_tensors(draft.part(TEXT), stored_texts(self._graph))
        return self._evidence

    def paths_through(self, splits: Splits) -> GraphIndex:
        """The workers of a machine map one copy."""
        write = partial(write_index, self._graph, splits=splits)
        with self._group.folder_of_machine("kg-dist-paths-", write) as folder:
            return GraphIndex.mapped(CheckedFiles(folder, None), self._graph)

    @cached_property
    def _paths(self) -> GraphIndex:
        return self.paths_through(TRAIN)

    def _draft(self, after: str) -> Draft:
        return Draft(self._job, self._graph, self._group, after)

    def _mined(self, draft: Draft) -> Rules:
        length, budget, checkpoints = self._config.rules.length, self._config.rules.budget, draft.run.checkpoints
        step, settings = checkpoints.latest() or 0, f"{length}-{budget}"
        kept = checkpoints.mined_rules(step, settings)
        paths = self._paths
        if all(self._group.gather(kept is not None)) and kept:
            return Rules.from_tensors(upgraded_rules(safetensors.torch.load(kept), self._graph.relation_counts()))
        rules = mine_rules(
            paths, length, budget, self._group, lambda done, total: self._report(Stage("Mining rules", done, total))
        )
        if self._group.is_rank_zero:
            checkpoints.keep_mined_rules(step, settings, serialised(rules.tensors()))
        return rules
