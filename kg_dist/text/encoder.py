"""Text vectors from a pretrained sentence-transformers model. They are cached, so no text is encoded twice."""

import functools
import importlib.util
import io
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pooch
import torch
import xxhash
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.store.checksums import checksum
from kg_dist.store.files import replacing

MOST_TOKENS = 64
_TEXTS_PER_FILE, _BATCH = 2048, 64


class SentenceEncoder:
    def __init__(self, name: str, device: str = "cpu") -> None:
        self._model, digest = _loaded(name, device), xxhash.xxh3_64()
        for weights in self._model.state_dict().values():
            digest.update(weights.cpu().float().contiguous().numpy())
        self.identity = digest.hexdigest()
        """Follows its weights, whatever it is called."""
        self._cache = Path(pooch.os_cache("kg-dist"), "text-vectors", self.identity)

    def encode(self, sentences: pl.Series, on_progress: Callable[[float], None] = lambda fraction: None) -> Tensor:
        """[sentences, width], in half precision. An empty one gets zeros."""
        keys = pl.Series("key", [xxhash.xxh3_128_hexdigest(each.encode()) for each in sentences], pl.String)
        found = self._cached(keys)
        new = pl.DataFrame({"key": keys, "text": sentences}).filter(pl.col("text") != "").unique("key")
        for part in found:
            new = new.join(part, "key", "anti")
        # Texts of about one length need little padding.
        for number, some in enumerate(new.sort(pl.col("text").str.len_chars(), "key").iter_slices(_TEXTS_PER_FILE)):
            vectors = self._model.encode(
                some["text"].to_list(), batch_size=_BATCH, normalize_embeddings=True, show_progress_bar=False
            )
            found.append(some.select("key", vector=pl.Series(vectors.astype(np.float16).view(np.uint16))))
            self._keep(found[-1])
            on_progress(min(1, (number + 1) * _TEXTS_PER_FILE / len(new)))
        table = np.zeros((len(sentences), self._model.get_embedding_dimension()), np.float16)
        for part in found:
            rows = keys.to_frame().with_row_index().join(part, "key")
            table[rows["index"].to_numpy()] = rows["vector"].to_numpy().view(np.float16)
        return torch.from_numpy(table)

    def _cached(self, keys: pl.Series) -> list[pl.DataFrame]:
        found = []
        for file in sorted(self._cache.glob("*.parquet")):
            if checksum(content := file.read_bytes()) == file.stem:
                found.append(pl.read_parquet(io.BytesIO(content)).filter(pl.col("key").is_in(keys.implode())))
        return [part for part in found if len(part)]

    def _keep(self, vectors: pl.DataFrame) -> None:
        vectors.write_parquet(stream := io.BytesIO(), compression="uncompressed")
        # A cache that cannot be written costs only time.
        with suppress(UserError, OSError), replacing(self._cache / f"{checksum(stream.getvalue())}.parquet") as file:
            file.write(stream.getvalue())


@functools.lru_cache(maxsize=1)
def _loaded(name: str, device: str) -> Any:
    if not importlib.util.find_spec("sentence_transformers"):
        raise UserError("text.model needs sentence-transformers. Install it with `pip install 'kg-dist[text]'`.")
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    load = functools.partial(SentenceTransformer, str(Path(name).expanduser()), device=device, trust_remote_code=False)
    try:
        # A model that is here already must not change under a run, or wait for a hub that is out of reach.
        model = None
        with suppress(Exception):
            model = load(local_files_only=True)
        model = load() if model is None else model
    except Exception as error:  # The hub's client and each kind of model have errors of their own.
        cause = (
            "it needs to run code of its own"
            if "trust_remote_code" in str(error)
            else str(error).strip().partition("\n")[0][:200]
        )
        raise UserError(
            f"Cannot load text.model={name}: {cause.rstrip('.')}. Check its name and the network, or give its folder."
        ) from None
    with suppress(AttributeError):  # A bag of words has no limit to set.
        model.max_seq_length = min(MOST_TOKENS, model.max_seq_length or MOST_TOKENS)
    return model
