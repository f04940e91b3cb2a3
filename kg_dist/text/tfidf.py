"""Text vectors without a pretrained model: TF-IDF of words and of the name's letters, projected at random."""

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import normalize

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.store.lineage import hash_labels
from kg_dist.text.texts import letter_runs, listed, words

WIDTH = 384
_STEM, _RUN, _PLACES = 6, 4, 8
_WEIGHT_OF_RUNS = 0.6


def tfidf_vectors(texts: pl.DataFrame, corpus: pl.DataFrame) -> Tensor:
    """[texts, WIDTH]. corpus: the texts that say how rare each term is."""
    from scipy.sparse import csr_array

    terms = _terms(texts)
    counts = (terms if corpus is texts else _terms(corpus)).group_by("term").len()
    rarity = (len(corpus) / (1 + pl.col("len").fill_null(0))).log1p()
    terms = terms.join(counts, "term", "left", maintain_order="left").with_columns(pl.col("weight") * rarity)
    vocabulary = terms["term"].unique().sort()
    cells = terms["entity"].to_numpy(), vocabulary.search_sorted(terms["term"]).to_numpy()
    matrix = csr_array((terms["weight"].to_numpy(), cells), (len(texts), len(vocabulary)), np.float32)
    # Each term has a few coordinates with random signs, which follow from its spelling alone.
    draws = hash_ids(0, Purpose.TEXT, hash_labels(vocabulary.to_arrow(), 0)[:, None], np.arange(_PLACES)).ravel()
    cells = np.arange(len(vocabulary)).repeat(_PLACES), (draws % np.uint64(WIDTH)).astype(np.int64)
    projection = csr_array((np.where(draws >> np.uint64(63), 1, -1), cells), (len(vocabulary), WIDTH), np.float32)
    return normalize(torch.from_numpy((matrix @ projection).toarray()))


def _terms(texts: pl.DataFrame) -> pl.DataFrame:
    names = words(texts["name"])
    stems = listed(names.list.concat(words(texts["description"]))).with_columns(pl.col("term").str.head(_STEM))
    runs = letter_runs(names, _RUN).with_columns(term="#" + pl.col("term"), weight=_WEIGHT_OF_RUNS)
    return pl.concat(
        [stems.unique(maintain_order=True).with_columns(weight=1.0), runs.select("entity", "term", "weight")]
    )
