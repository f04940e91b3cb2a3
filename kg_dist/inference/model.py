"""The model that `kg_dist.load` returns."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.inference.labels import Labels
from kg_dist.inference.stored import load_scorer
from kg_dist.store.graph import COLUMNS, SPLITS, join_triples
from kg_dist.store.model import StoredModel


class Model:
    """A trained link predictor. It needs only its `model/` folder, and never starts Ray."""

    def __init__(self, path: Path) -> None:
        self._stored = StoredModel(path)
        self._scorer = load_scorer(self._stored)
        self._vectors = self._stored.vectors()
        self._entities = Labels.of_entities(self._stored.graph)
        self._labels = (self._entities, Labels.of_relations(self._stored.graph), self._entities)

    def __repr__(self) -> str:
        model = self._stored.config.model
        return f"<kg-dist model: {model.encoder} + {model.scorer}, {len(self._vectors):,} entities>"

    def predict(
        self,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        include_known: bool = False,
    ) -> pl.DataFrame:
        """Given two parts of a triple, the `k` likeliest third ones, best first.

        Columns: head, relation, tail, score, rank, known. Known triples are the true ones of train, valid and test.
        """
        question = (head, relation, tail)
        if question.count(None) != 1:
            raise UserError("Give exactly two of head, relation and tail; the third is predicted.")
        if k < 1:
            raise UserError(f"k={k} asks for no answers. Use 1 or more.")
        missing = question.index(None)
        ids = {place: self._labels[place].id_of(label) for place, label in enumerate(question) if label is not None}
        scores = self._scores(ids)
        known = torch.zeros(len(scores), dtype=torch.bool)
        matching = self._known.filter(pl.col(COLUMNS[place]) == value for place, value in ids.items())
        known[matching[COLUMNS[missing]].to_numpy(writable=True)] = True

        allowed = len(scores) if include_known else len(scores) - int(known.sum())
        best = (scores if include_known else scores.masked_fill(known, -torch.inf)).topk(min(k, allowed))
        answers = self._labels[missing].labels.gather(best.indices.numpy())
        triples = {
            name: answers if label is None else pl.Series([label] * len(answers), dtype=pl.String)
            for name, label in zip(COLUMNS, question, strict=True)
        }
        ranks = np.arange(1, len(answers) + 1)
        return pl.DataFrame(
            {**triples, "score": best.values.numpy(), "rank": ranks, "known": known[best.indices].numpy()}
        )

    def vectors(self, labels: Iterable[str]) -> NDArray[np.float32]:
        """[labels, width]: the entities' vectors as the scorer takes them, after routing."""
        labels = [labels] if isinstance(labels, str) else labels
        return self._vectors[[self._entities.id_of(label) for label in labels]].numpy()

    @cached_property
    def _known(self) -> pl.DataFrame:
        triples = join_triples(list(self._stored.graph.fact_parts(*SPLITS)))
        return pl.DataFrame(triples, schema=COLUMNS, orient="row")

    def _scores(self, ids: dict[int, int]) -> Tensor:
        """ids: by their place in the triple. Returns the score of each candidate for the missing place."""
        count = self._scorer.relation_count
        if 1 not in ids:
            heads, tails = (self._vectors[ids[place]].expand(count, -1) for place in (0, 2))
            return self._scorer.whole_triples(heads, torch.arange(count), tails)
        anchor, directed = (ids[0], ids[1]) if 0 in ids else (ids[2], count + ids[1])
        return self._scorer.against_all(self._vectors[anchor][None], torch.tensor([directed]), self._vectors)[0]
