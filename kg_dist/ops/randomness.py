"""Draws that follow from a seed alone, whatever other threads of the process draw or seed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_global_generator_lock = threading.RLock()
_this_thread = threading.local()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Our CPU kernels draw from `own_generator`. Other modules use torch's global one, so runs take turns with that."""
    _this_thread.generator = torch.Generator().manual_seed(seed)
    shared = torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
    with _global_generator_lock:
        before = shared.get_state()
        shared.manual_seed(seed)
        try:
            yield
        finally:
            shared.set_state(before)
            _this_thread.generator = None


def own_generator() -> torch.Generator | None:
    """None, which stands for torch's global one, outside `seeded`."""
    return getattr(_this_thread, "generator", None)
