"""Which precision the softmax's products take."""

import pytest
import torch

from kg_dist.config import defaults
from kg_dist.config.parsing import build_config
from kg_dist.ops.choice import choose_precision


def chosen(device, options=None):
    config = defaults.for_training(build_config(options or {}), 14_541, 272_115)
    return choose_precision(config, torch.device(device))


def test_a_cpu_takes_float32_even_if_it_has_a_matrix_unit(monkeypatch):
    for probe in ("_is_amx_tile_supported", "_init_amx"):
        monkeypatch.setattr(torch.cpu, probe, lambda: True, raising=False)
    assert chosen("cpu") == torch.float32
    assert chosen("cpu", {"cluster.precision": "bfloat16"}) == torch.bfloat16


@pytest.mark.parametrize("options", [{"model.scorer": "transe"}, {"train.loss": "bce"}, {"train.corruption": "unif"}])
def test_without_the_sampled_softmax_of_a_product_nothing_takes_bfloat16(options):
    assert chosen("cuda", options | {"cluster.precision": "bfloat16"}) == torch.float32


@pytest.mark.parametrize(("is_supported", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_gpu_takes_bfloat16_if_it_has_it(monkeypatch, is_supported, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: is_supported)
    assert chosen("cuda") == expected
    assert chosen("cuda", {"cluster.precision": "float32"}) == torch.float32
