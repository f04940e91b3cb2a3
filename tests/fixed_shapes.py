"""A stand-in for CUDA graphs, with which the CPU takes the steps that a GPU captures."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def uncaptured(work):
    return work


def use_fixed_shapes(set_attribute, record=uncaptured):
    set_attribute("kg_dist.training.epochs.recorder_for", lambda config, device: record)
    set_attribute("kg_dist.training.epochs.FEWEST_CAPTURED_STEPS", 0)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if function is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("the host reads a value")
        result = function(*arguments, **(named or {}))
        if not function.is_view:
            self.calls.append((function, arguments, named or {}, result))
        return result


def record_operations(work):
    """As a CUDA graph does, a replay runs the same operations on the same memory, and none of the Python between."""
    with Recording() as recording:
        work()

    @torch.no_grad()
    def replay():
        for function, arguments, named, recorded in recording.calls:
            result = function(*arguments, **named)
            for kept, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if kept is not new and isinstance(kept, torch.Tensor):
                    kept.copy_(new)

    return replay
