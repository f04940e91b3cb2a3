"""All that a model knows of its entities' texts and numbers."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.config.schema import TextOptions
from kg_dist.core.errors import UserError
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.queries import Ids
from kg_dist.store.tensors import Tensors
from kg_dist.text.numbers import NumberModel, values_of
from kg_dist.text.query_network import QueryNetwork
from kg_dist.text.spelling import Mentions
from kg_dist.text.texts import sentences
from kg_dist.text.tfidf import tfidf_vectors

_NEAREST, _SHARPNESS, _SCORES_AT_ONCE = 10, 10, 2**24


@dataclass(frozen=True)
class TextEvidence:
    texts: pl.DataFrame
    """As `texts_of` gives them."""
    vectors: Tensor
    """[entities, width], from `directions`."""
    centre: Tensor
    network: QueryNetwork
    attributes: list[str]
    number_model: NumberModel
    encoder: str | None
    """The identity of the pretrained one."""

    @classmethod
    def from_tensors(cls, tensors: Tensors, texts: pl.DataFrame) -> Self:
        attributes, encoder = json.loads(tensors["names"].numpy().tobytes())
        network = QueryNetwork(*(tensors[name] for name in QueryNetwork._fields))
        numbers = NumberModel(*(tensors[name].numpy() for name in NumberModel._fields))
        return cls(texts, tensors["vectors"].float(), tensors["centre"], network, attributes, numbers, encoder)

    def tensors(self) -> Tensors:
        names = torch.tensor(list(json.dumps([self.attributes, self.encoder]).encode()), dtype=torch.uint8)
        numbers = {name: torch.from_numpy(values) for name, values in self.number_model._asdict().items()}
        return (
            {"vectors": self.vectors.half(), "centre": self.centre, "names": names} | self.network._asdict() | numbers
        )

    @cached_property
    def has_text(self) -> NDArray[np.bool_]:
        return self.vectors.any(dim=1).numpy()

    @cached_property
    def mentions(self) -> Mentions:
        return Mentions(self.texts)

    @cached_property
    def values(self) -> NDArray[np.float64]:
        return values_of(self.texts, self.attributes)

    def followed_by(self, texts: pl.DataFrame, labels: pl.Series, options: TextOptions) -> Self:
        """With those entities after its own."""
        if texts.is_empty():
            return self
        if options.vectors:
            from kg_dist.text.given_vectors import vectors_for

            vectors = vectors_for(options.vectors, labels, self.vectors.shape[1])
        elif not (sentences(texts) != "").any():
            vectors = torch.zeros(len(texts), self.vectors.shape[1])
        elif options.model:
            from kg_dist.text.encoder import SentenceEncoder

            if (encoder := SentenceEncoder(options.model)).identity != self.encoder:
                raise UserError(f"text.model={options.model} has changed since training. Restore it, or train again.")
            vectors = encoder.encode(sentences(texts))
        else:
            vectors = tfidf_vectors(texts, self.texts)
        vectors = torch.cat([self.vectors, directions(vectors, self.centre)])
        return replace(self, texts=pl.concat([self.texts, texts], rechunk=True), vectors=vectors)

    def imputed(self, entities: Ids, among: NDArray[np.bool_], *tables: Vectors) -> list[Tensor]:
        """For each table, [entities, width]: a mean of the rows of those whose texts are most alike."""
        found, is_barred = [], torch.from_numpy(~among)
        for some in torch.from_numpy(entities).split(max(1, _SCORES_AT_ONCE // len(among))):
            cosines = (self.vectors[some] @ self.vectors[: len(among)].T).masked_fill_(is_barred, -2)
            found.append(cosines.topk(min(_NEAREST, int(among.sum())), dim=1))
        cosines, ids = map(torch.cat, zip(*found, strict=True))
        weights, (distinct, places) = (_SHARPNESS * cosines).softmax(dim=1), ids.unique(return_inverse=True)
        return [(weights[:, None] @ table.take(distinct)[places])[:, 0] for table in tables]


def directions(vectors: Tensor, centre: Tensor) -> Tensor:
    """Of length 1 and without what all have in common, as they are stored. Zeros stand for no text, and stay."""
    return (normalize(normalize(vectors.float()) - centre) * vectors.any(dim=1, keepdim=True)).half().float()
