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


def rows(files):
    return torch.cat([torch.from_numpy(part) for _, part in files.mapped("x")])


def test_a_folder_whose_name_is_not_utf8_gives_rows_too(tmp_path):
    assert torch.equal(rows(written(tmp_path / os.fsdecode(b"caf\xe9"))), TABLE)


def test_a_cut_file_gets_a_message(tmp_path):
    files, file = written(tmp_path), tmp_path / "table/from-0000000006.safetensors"
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(UserError, match=r"06\.safetensors is missing or damaged"):
        rows(files)


def test_a_file_is_hashed_once_and_again_when_it_was_touched(tmp_path, monkeypatch):
    files, file = written(tmp_path), tmp_path / "table/from-0000000006.safetensors"
    rows(files)
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "xxhash", None)
        assert torch.equal(rows(files), TABLE) and len(list(files.blocks(6, 10))) == 1
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    os.utime(file, (0, 0))
    with pytest.raises(UserError, match="missing or damaged"):
        rows(files)
