"""Steps of fixed shapes on the CPU, and a stand-in for CUDA graphs."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kg_dist.training.epochs import FixedShapeEpochs

EVERYTHING_FITS = 2**40


def use_fixed_shapes(set_attribute, free_bytes=EVERYTHING_FITS, record=None):
    """Returns a list, to which each run adds its epochs."""
    made = []

    def choose(config, graph, trainer, warn):
        made.append(FixedShapeEpochs(config, graph, trainer, free_bytes, record, warn))
        return made[-1]

    set_attribute("kg_dist.training.loop.choose_epochs", choose)
    return made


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
