"""A Faiss index of the entities' vectors: lists around centres, of 4-bit codes. It only finds candidates."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.queries import Ids
from kg_dist.ranking.top import OnProgress

_SAMPLED_PER_LIST, _KMEANS_ROUNDS = 40, 8


@dataclass(frozen=True)
class VectorIndex:
    codes: Any
    probes: int
    """The lists that a search looks through."""
    depth: int
    """The candidates that it returns."""
    finds_similar: bool = False
    """Whether it also finds the vectors with the highest cosine."""

    @classmethod
    def built(cls, vectors: Vectors, is_distance: bool, seed: int, on_progress: OnProgress) -> Self:
        """With the narrowest search. is_distance: it finds the nearest vectors, and otherwise the highest products."""
        lists, pairs = 2 ** round(math.log2(vectors.count) / 2), -(-vectors.width // 2)
        metric = faiss.METRIC_L2 if is_distance else faiss.METRIC_INNER_PRODUCT
        codes = faiss.index_factory(2 * pairs, f"IVF{lists},PQ{pairs}x4fs", metric)
        codes.cp.niter, codes.cp.seed, codes.cp.min_points_per_centroid = _KMEANS_ROUNDS, seed % 2**31, 1
        codes.pq.cp.min_points_per_centroid = 1
        # Ids are in random order, so the first are a sample.
        codes.train(_in_pairs(vectors.take(torch.arange(min(vectors.count, _SAMPLED_PER_LIST * lists)))))
        for first, block in vectors.blocks():
            codes.add(_in_pairs(block))
            on_progress((first + len(block)) / vectors.count)
        return cls(codes, 1, 1)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        probes, depth, finds_similar = arrays["settings"].tolist()
        stored, at = arrays["codes"], 0

        def read(size: int) -> bytes:  # `deserialize_index` would hold a second copy.
            nonlocal at
            return stored[at : (at := at + size)].tobytes()

        return cls(faiss.read_index(faiss.PyCallbackIOReader(read)), probes, depth, bool(finds_similar))

    def tensors(self) -> dict[str, Tensor]:
        settings = torch.tensor([self.probes, self.depth, self.finds_similar])
        return {"codes": torch.from_numpy(faiss.serialize_index(self.codes)), "settings": settings}

    @property
    def lists(self) -> int:
        return int(self.codes.nlist)

    @property
    def count(self) -> int:
        return int(self.codes.ntotal)

    def search(self, query: Tensor, depth: int, eligible: NDArray[np.uint8] | None, is_everywhere: bool) -> Ids:
        """query: [width]; returns [depth] ids, with -1 for none. eligible: a bit for each entity, the lowest first.

        It takes one query, since Faiss rounds otherwise for several, and an answer must not depend on its batch.
        """
        selector = None if eligible is None else faiss.IDSelectorBitmap(eligible)
        for probes in (self.lists,) if is_everywhere else (self.probes, self.lists):
            options = faiss.SearchParametersIVF(nprobe=probes, sel=selector)
            with _one_thread():
                _, (ids,) = self.codes.search(_in_pairs(query[None]), depth, params=options)
            if ids[-1] >= 0:
                break
        return ids


@contextmanager
def _one_thread() -> Iterator[None]:
    """Faiss may share OpenMP with torch, whose setting must not change."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def _in_pairs(vectors: Tensor) -> NDArray[np.float32]:
    """A code stands for two coordinates."""
    return (pad(vectors, (0, 1)) if vectors.shape[1] % 2 else vectors).contiguous().numpy()
