"""The kernels and the precision that a run uses."""

import torch

from kg_dist.config.schema import Config
from kg_dist.ops import catalogue
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.ops.checks import fault
from kg_dist.ops.gpu.tiles import routing_tile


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
    router, names = config.router, _needed(config)
    if not routing_tile(router.neighbours, router.components, config.model.dim // router.components):
        names = [name for name in names if name != "route"]
    faults = {name: found for name in names if (found := fault(kernels, name, config, device))}
    warnings = [f"The GPU kernel {name} {found}. Plain torch takes its place." for name, found in faults.items()]
    return Kernels(**{name: getattr(kernels, name) for name in names if name not in faults}), warnings


def which_are_fused(kernels: Kernels, config: Config) -> dict[str, bool]:
    """For each kernel that the run needs and that a GPU may have to leave to plain torch."""
    return {name: getattr(kernels, name) is not getattr(EAGER, name) for name in _needed(config)}


def choose_precision(config: Config, device: torch.device) -> torch.dtype:
    """Of the sampled softmax's matrix products. All else is computed in float32."""
    if not takes_fused_softmax(config):
        return torch.float32
    if config.cluster.precision:
        return getattr(torch, config.cluster.precision)
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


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
