"""The kernels and the precision that a run uses."""

import torch

from kg_dist.config.schema import Config
from kg_dist.ops import catalogue
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.ops.checks import fault

# A step's multiplications. With fewer, the conversions cost more than faster products save.
_FEWEST_FOR_BFLOAT16 = 2**24


def choose_kernels(config: Config, device: torch.device) -> tuple[Kernels, list[str]]:
    """With a warning for each kernel that a GPU cannot be trusted with."""
    if config.cluster.kernels == "eager":
        return EAGER, []
    if device.type == "cpu":
        return catalogue.cpu_kernels(), []
    try:
        kernels = catalogue.gpu_kernels()
    except ImportError as error:
        return EAGER, [f"The GPU kernels need Triton ({error}). Training goes on in plain torch, which is slower."]
    faults = {name: found for name in _needed(config) if (found := fault(kernels, name, config, device))}
    warnings = [f"The GPU kernel {name} {found}. Plain torch takes its place." for name, found in faults.items()]
    return Kernels(**{name: getattr(kernels, name) for name in _needed(config) if name not in faults}), warnings


def choose_precision(config: Config, device: torch.device) -> torch.dtype:
    if config.cluster.precision:
        return getattr(torch, config.cluster.precision)
    if device.type == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        products = config.train.batch_size * config.train.negatives * config.model.width
        pays = takes_fused_softmax(config) and products >= _FEWEST_FOR_BFLOAT16 and has_matrix_unit()
    return torch.bfloat16 if pays else torch.float32


def has_matrix_unit() -> bool:
    """Whether the CPU has AMX, and may use it. AVX-512 BF16 alone at most doubles the products' speed, and the
    conversions would take that back."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()


def takes_fused_softmax(config: Config) -> bool:
    """Whether the loss is the sampled softmax that has a kernel: a product's, over shared negatives."""
    train = config.train
    return config.model.scorer_traits.is_product and (train.loss, train.corruption) == ("softmax", "shared")


def _needed(config: Config) -> list[str]:
    """Each takes seconds to compile, so the others are left out."""
    declared = {*config.model.encoder_traits.operations, *config.model.scorer_traits.operations, "update_rows"}
    declared |= {"sampled_softmax"} if takes_fused_softmax(config) else set()
    declared -= set() if config.transparse.norm == 1 else {"l1_distances"}
    return [name for name in Kernels._fields if name in declared]
