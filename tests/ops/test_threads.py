"""The parallel kernels, called from several threads at once."""

import os
import subprocess
import sys

FOUR_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from kg_dist.ops.cpu.rank_counts import higher_minus_lower

torch.set_num_threads(2)
scores, targets = torch.arange(10_000.0).repeat(200, 1), torch.full((200,), 2_000.0)
with ThreadPoolExecutor(4) as pool:
    counts = torch.cat(list(pool.map(lambda _: higher_minus_lower(scores, 0, targets), range(100))))
print(numba.threading_layer(), counts.unique().tolist())
"""


def test_kernels_take_turns_where_numba_has_neither_openmp_nor_tbb():
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}
    result = subprocess.run([sys.executable, "-c", FOUR_THREADS], env=environment, capture_output=True, text=True)
    # 7,999 scores are higher than the target, and 2,000 lower.
    assert result.stdout == "workqueue [5999.0]\n", result.stderr
