"""`make test` has every Python process start with this.

The tests start many that import torch or Ray, and by default a fifth of such an import is garbage collection.
As much again goes into it as they end.
"""

import atexit
import gc

gc.set_threshold(300_000)
atexit.register(gc.freeze)
