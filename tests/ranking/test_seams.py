"""A further retriever or feature group needs nothing but its own class."""

from dataclasses import replace

import numpy as np
import torch

from kg_dist.distributed.group import Group
from kg_dist.graph.queries import Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ranking.contributions import feature_contributions
from kg_dist.ranking.reranker import Reranker
from kg_dist.reranking.validation import fit_reranker
from kg_dist.store.migrations import unnamed_reranker_inputs


class Oracle:
    """It knows the validation triples."""

    names = ("oracle: flag",)

    def __init__(self, model):
        self.index = model.paths_through(("valid",))

    def candidates(self, queries, k, known):
        rows, answers = self.index.answers(queries).pairs()
        found = np.full((len(queries.anchors), k), -1)
        found[rows, np.arange(len(rows)) - rows.searchsorted(rows)] = answers
        found[:, -1] = found[:, 0]
        return found

    def inputs(self, listed):
        return torch.from_numpy(self.index.answers(listed.queries).contains(listed.candidates.T).T[..., None]).float()


def test_they_are_fitted_stored_by_name_and_explained(towns):
    model = LoadedModel(towns.folder).as_trained()
    before, oracle = model.predictor().second, Oracle(model)
    queries = Queries.both_sides(np.concatenate(list(model.graph.triple_parts("valid"))), model.relations.count)
    with_group = replace(before, groups=[oracle, *before.groups])
    # A re-ranker from before the group gets just the inputs that it was fitted on.
    assert torch.equal(*(next(stage.shortlists(queries)).inputs for stage in (before, with_group)))

    stage = replace(with_group, retrievers=[oracle], reranker=None)
    (shortlists,) = stage.shortlists(queries)
    assert ((shortlists.candidates == queries.answers[:, None]).sum(axis=1) == 1).all()
    reranker, choice = fit_reranker(
        stage, model.graph, EvaluationScope(model.graph), 999, 0, Group(), lambda event: None
    )
    assert max(choice["shortlist_mrr"].values()) > 0.95
    stage = replace(stage, reranker=Reranker.from_tensors(reranker.tensors()))
    contributions = feature_contributions(stage, queries.take(slice(1)))
    assert max(contributions, key=contributions.get) == "oracle"


def test_a_re_ranker_without_names_gets_those_of_its_release(towns):
    stage = LoadedModel(towns.folder).predictor().second
    unnamed = {name: values for name, values in stage.reranker.tensors().items() if name != "names"}
    assert Reranker.from_tensors(unnamed).names == unnamed_reranker_inputs(48)
    assert set(unnamed_reranker_inputs(48)) <= {name for group in stage.groups for name in group.names}
