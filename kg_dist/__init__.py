"""From a knowledge-graph dump to a trained link predictor.

These names, those of `kg_dist.extend` and the options are the whole interface.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from kg_dist.core.errors import UserError
from kg_dist.core.process import own_settings, random_state_kept

if TYPE_CHECKING:
    from kg_dist.api import audit, compare, evaluate, load, prepare, report, run, train, tune, update

__all__ = ["UserError", "audit", "compare", "evaluate", "load", "prepare", "report", "run", "train", "tune", "update"]


def __getattr__(name: str) -> Any:
    # On first use, so that the models and the training loop import without Polars.
    if name in __all__:
        if "kg_dist.api" not in sys.modules:
            with own_settings(), random_state_kept():
                importlib.import_module("kg_dist.api")
        return getattr(importlib.import_module("kg_dist.api"), name)
    raise AttributeError(f"module 'kg_dist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
