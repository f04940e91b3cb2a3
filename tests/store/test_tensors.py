import os

import pytest
import torch

from kg_dist import UserError
from kg_dist.store import tensors

TABLE = torch.arange(40.0).view(10, 4)


def written(folder):
    return tensors.RowFiles(folder, tensors.write_rows(folder, [(0, {"x": TABLE[:6]}), (6, {"x": TABLE[6:]})]))


def test_single_rows_are_read_without_their_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "read_tensors", None)
    assert torch.equal(written(tmp_path).take("x", torch.tensor([1, 5, 6])), TABLE[[1, 5, 6]])


def test_a_folder_whose_name_is_not_utf8_gives_rows_too(tmp_path):
    assert torch.equal(written(tmp_path / os.fsdecode(b"caf\xe9")).take("x", torch.tensor([9])), TABLE[[9]])


def test_a_cut_file_gets_a_message(tmp_path):
    files, file = written(tmp_path), tmp_path / "from-0000000006.safetensors"
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(UserError, match="missing or damaged"):
        files.take("x", torch.tensor([6]))
