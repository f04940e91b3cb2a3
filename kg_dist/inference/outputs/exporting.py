"""Writes a model's vectors by label, for other programs."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.core.text import for_spreadsheet
from kg_dist.inference.changes.changed import changes_of
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.files import durable, is_vacant, part_name, staged_folder, write_manifest, write_text
from kg_dist.store.graph import COLUMNS
from kg_dist.store.lineage import LINEAGE, Lineage
from kg_dist.store.model import CALIBRATION, EMBEDDING_THRESHOLDS

_DESCRIPTION = "export.json"
_ENTRIES = (
    _DESCRIPTION, "entities", "relations.parquet", "entities.npy", "entities.json", "relations.npz", "vectors.tsv",
    "metadata.tsv", "projector_config.pbtxt", LINEAGE,
)  # fmt: skip


def export_model(model: LoadedModel, target: AnyPath, form: str) -> AnyPath:
    if form not in _WRITERS:
        raise UserError(f"There is no export format {form!r}. Use one of {', '.join(_WRITERS)}.")
    if not is_vacant(target, _ENTRIES):
        raise UserError(f"{target} is not empty, and an export replaces nothing. Choose another --out.")
    description = {"format": form} | model.link_model.scorer.export_settings()
    with staged_folder(target, _ENTRIES) as folder:
        _WRITERS[form](model, folder)
        # A run that starts from these vectors must not hold out what they were trained on.
        lineage = Lineage.of_graph(model.graph).union(Lineage.read(model.stored.checked))
        # The vectors of new entities are made from the added facts.
        added = changes_of(model).filter("true")
        lineage = lineage.union(Lineage.of_labels(*(added[name].to_arrow() for name in COLUMNS)))
        write_manifest(folder / _DESCRIPTION, "kg-dist export", description | {"checksums": lineage.write(folder)})
    return target


def _entity_blocks(model: LoadedModel) -> Iterator[tuple[dict[str, Any], Tensor]]:
    """`label`, `name` and `type`, and the vectors [n, width]. Entities that were never trained are left out."""
    names, codes = model.types
    types = pa.array([None, *names], pa.string())
    for first, block in model.vectors.blocks():
        ids = np.arange(first, first + len(block))
        if model.embedded is not None:
            block, ids = block[torch.from_numpy(model.embedded[ids])], ids[model.embedded[ids]]
        if not len(ids):
            continue
        texts = {column: model.entities.of(ids, column).to_arrow().cast(pa.string()) for column in ("label", "name")}
        yield texts | {"type": types.take(codes[ids])}, block


def _relation_arrays(model: LoadedModel) -> dict[str, Tensor]:
    """Each [relations, ...]. The threshold is for `embedding_score`, which is all that vectors give."""
    thresholds = model.stored.part(CALIBRATION)[EMBEDDING_THRESHOLDS]
    return model.link_model.exports() | {"embedding_score_threshold": thresholds}


def _as_column(values: Tensor) -> pa.Array:
    if values.dim() == 1:
        return pa.array(values.numpy(), from_pandas=True)
    return pa.FixedSizeListArray.from_arrays(pa.array(values.numpy().ravel()), values[0].numel())


def _parquet(model: LoadedModel, folder: AnyPath) -> None:
    for part, (texts, block) in enumerate(_entity_blocks(model)):
        with durable(folder / "entities" / part_name(part, "parquet")) as stream:
            pq.write_table(pa.table({"label": texts.pop("label"), "vector": _as_column(block), **texts}), stream)
    columns = {name: _as_column(values) for name, values in _relation_arrays(model).items()}
    with durable(folder / "relations.parquet") as stream:
        pq.write_table(pa.table({"label": model.graph.relations["label"], **columns}), stream)


def _numpy(model: LoadedModel, folder: AnyPath) -> None:
    count = model.vectors.count if model.embedded is None else int(model.embedded.sum())
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, model.vectors.width)}
    with durable(folder / "entities.npy") as vectors, durable(folder / "entities.json") as labels:
        np.lib.format.write_array_header_1_0(vectors, header)
        for part, (texts, block) in enumerate(_entity_blocks(model)):
            vectors.write(block.numpy().astype("<f4").tobytes())
            labels.write(f"{',' if part else '['}{json.dumps(texts['label'].to_pylist())[1:-1]}".encode())
        labels.write(b"]\n")
    arrays: dict[str, Any] = {name: values.numpy() for name, values in _relation_arrays(model).items()}
    with durable(folder / "relations.npz") as stream:
        np.savez(stream, label=np.array(model.graph.relations["label"].to_pylist()), **arrays)


def _projector(model: LoadedModel, folder: AnyPath) -> None:
    with durable(folder / "vectors.tsv") as vectors, durable(folder / "metadata.tsv") as metadata:
        metadata.write(b"label\tname\ttype\n")
        for texts, block in _entity_blocks(model):
            np.savetxt(vectors, block.numpy(), "%.9g", "\t")
            rows = zip(*(column.fill_null("").to_pylist() for column in texts.values()), strict=True)
            metadata.write("".join("\t".join(map(for_spreadsheet, row)) + "\n" for row in rows).encode())
    paths = 'tensor_name: "entities"\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"'
    write_text(folder / "projector_config.pbtxt", f"embeddings {{\n  {paths}\n}}\n")


_WRITERS: dict[str, Callable[[LoadedModel, AnyPath], None]] = {
    "parquet": _parquet,
    "numpy": _numpy,
    "projector": _projector,
}
