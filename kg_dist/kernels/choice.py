"""The kernels and the precision that a run uses."""

import torch

from kg_dist.config import Config
from kg_dist.kernels import catalogue
from kg_dist.kernels.catalogue import EAGER, Kernels
from kg_dist.kernels.checks import fault
from kg_dist.models.catalogue import SCORERS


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
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_native else torch.float32


def takes_shared_softmax(config: Config) -> bool:
    train, is_product = config.train, not SCORERS[config.model.scorer].is_distance
    is_even = not train.typed_negatives and train.question_weight == 1 and not train.filtered_negatives
    return is_product and is_even and (train.loss, train.corruption) == ("softmax", "shared")


def _needed(config: Config) -> list[str]:
    """Each takes seconds to compile, so the others are left out."""
    scorer = config.model.scorer
    is_distance = SCORERS[scorer].is_distance
    uses = {
        "route": config.model.encoder == "router",
        "shared_softmax": takes_shared_softmax(config),
        "update_rows": True,
        "project": scorer == "transparse",
        "l1_distances": is_distance and config.transparse.norm == 1,
    }
    return [name for name, is_used in uses.items() if is_used]
