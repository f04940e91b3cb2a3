"""The model that `kg_dist.load` returns."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.inference.labels import Labels
from kg_dist.inference.stored import kept_if_small, load_scorer, load_vectors
from kg_dist.store.graph import COLUMNS, SPLITS
from kg_dist.store.model import StoredModel
from kg_dist.store.places import Place


class Model:
    """A trained link predictor. It needs only its `model/` folder, and never starts Ray."""

    def __init__(self, path: Place) -> None:
        self._stored = StoredModel(path)
        self._scorer = load_scorer(self._stored)
        self._vectors = load_vectors(self._stored, self._scorer)
        graph = self._stored.graph
        self._facts = kept_if_small(lambda: graph.fact_parts(*SPLITS), 24 * sum(map(graph.triple_count, SPLITS)))
        self._entities = Labels.of_entities(graph)
        self._labels = (self._entities, Labels.of_relations(graph), self._entities)

    def __repr__(self) -> str:
        model = self._stored.config.model
        return f"<kg-dist model: {model.encoder} + {model.scorer}, {self._vectors.count:,} entities>"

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
        known = self._known_answers(ids, missing)
        scores, best = torch.empty(0), torch.empty(0, dtype=torch.int64)
        for first, block in self._scores(ids):
            allowed = torch.ones(len(block), dtype=torch.bool)
            allowed[known[(first <= known) & (known < first + len(block))] - first] = include_known
            scores, best = torch.cat([scores, block[allowed]]), torch.cat([best, allowed.nonzero()[:, 0] + first])
            scores, places = scores.topk(min(k, len(scores)))
            best = best[places]
        answers = self._labels[missing].of(best.numpy())
        triples = {
            name: answers if label is None else pl.Series([label] * len(answers), dtype=pl.String)
            for name, label in zip(COLUMNS, question, strict=True)
        }
        ranks = np.arange(1, len(answers) + 1)
        return pl.DataFrame(
            {**triples, "score": scores.numpy(), "rank": ranks, "known": torch.isin(best, known).numpy()}
        )

    def vectors(self, labels: Iterable[str]) -> NDArray[np.float32]:
        """[labels, width]: the entities' vectors as the scorer takes them, after routing."""
        ids = self._entities.known_ids([labels] if isinstance(labels, str) else list(labels))
        vectors, places = self._vectors.lookup(torch.tensor(ids, dtype=torch.int64))
        return vectors[places].numpy()

    def _known_answers(self, ids: dict[int, int], missing: int) -> Tensor:
        (first, first_id), (second, second_id) = ids.items()
        matches = (part[part[:, first] == first_id] for part in self._facts())
        return torch.from_numpy(np.concatenate([part[part[:, second] == second_id, missing] for part in matches]))

    def _scores(self, ids: dict[int, int]) -> Iterator[tuple[int, Tensor]]:
        """ids: by their place in the triple. Gives the first id and the scores of each block of candidates."""
        count = self._scorer.relation_count
        ends = {place: self._vectors.take(torch.tensor([ids[place]])) for place in ids.keys() - {1}}
        if 1 not in ids:
            yield (
                0,
                self._scorer.whole_triples(ends[0].expand(count, -1), torch.arange(count), ends[2].expand(count, -1)),
            )
            return
        anchor, directed = (ends[0], ids[1]) if 0 in ids else (ends[2], count + ids[1])
        for first, block in self._vectors.blocks():
            yield first, self._scorer.against_all(anchor, torch.tensor([directed]), block)[0]
