"""Text vectors from the user's own table."""

import polars as pl
import torch
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.core.labels import normalised_labels
from kg_dist.core.paths import locate
from kg_dist.preparation.features import vector_batches


def vectors_for(file: str, labels: pl.Series, width: int | None = None) -> Tensor:
    """[labels, width], with zeros for one that the file lacks. width: of a model's own, which it must have."""
    if not locate(file).is_file():
        raise UserError(f"text.vectors={file} is not a file. Give a Parquet file with `label` and `vector`.")
    wanted = pl.DataFrame({"key": normalised_labels(labels.to_arrow())}).with_row_index("id")
    table = None if width is None else torch.zeros(len(labels), width)
    for given, vectors in vector_batches(locate(file), "text.vectors"):
        table = torch.zeros(len(labels), vectors.shape[1]) if table is None else table
        if vectors.shape[1] != table.shape[1]:
            raise UserError(f"{file} has vectors of {vectors.shape[1]} numbers. Give each {table.shape[1]}.")
        rows = pl.DataFrame({"key": normalised_labels(given)}).with_row_index("row").join(wanted, "key")
        table[rows["id"].to_list()] = torch.from_numpy(vectors[rows["row"].to_numpy()])
    if table is None or (width is None and not table.any()):
        raise UserError(f"{file} lists none of the graph's labels. Check its column `label`.")
    return table
