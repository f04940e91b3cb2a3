import os

import pytest
import torch

from kg_dist import UserError
from kg_dist.store import checksums as hashing
from kg_dist.store import tensors
from kg_dist.store.checksums import CheckedFiles

TABLE = torch.arange(40.0).view(10, 4)


def written(folder):
    starts, checksums = tensors.write_rows(folder, "table", [(0, {"x": TABLE[:6]}), (6, {"x": TABLE[6:]})])
    return tensors.RowFiles(CheckedFiles(folder, checksums), "table", starts)


def test_single_rows_are_read_without_their_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "read_tensors", None)
    assert torch.equal(written(tmp_path).take("x", torch.tensor([1, 5, 6])), TABLE[[1, 5, 6]])


def test_a_folder_whose_name_is_not_utf8_gives_rows_too(tmp_path):
    assert torch.equal(written(tmp_path / os.fsdecode(b"caf\xe9")).take("x", torch.tensor([9])), TABLE[[9]])


def test_a_cut_file_gets_a_message(tmp_path):
    files, file = written(tmp_path), tmp_path / "table/from-0000000006.safetensors"
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(UserError, match=r"06\.safetensors is missing or damaged"):
        files.take("x", torch.tensor([6]))


def test_a_file_is_hashed_once_and_again_when_it_was_touched(tmp_path, monkeypatch):
    files, file, ids = written(tmp_path), tmp_path / "table/from-0000000006.safetensors", torch.tensor([6])
    files.take("x", ids)
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "xxhash", None)
        assert torch.equal(files.take("x", ids), TABLE[ids]) and len(list(files.blocks(6, 10))) == 1
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    os.utime(file, (0, 0))
    with pytest.raises(UserError, match="missing or damaged"):
        files.take("x", ids)
