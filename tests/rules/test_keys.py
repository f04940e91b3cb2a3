"""The layouts of keys, and the kernels that inline them."""

import subprocess
import sys

import numpy as np

from kg_dist.graph import keys


def test_keys_have_the_stored_layout_and_give_their_ids_back():
    pairs = keys.pair_key(np.array([-1, 0, 3]), np.array([7, 2**32 - 1, 0]))
    assert pairs.tolist() == [7 - 2**32, 2**32 - 1, 3 * 2**32]
    assert (keys.high_of(pairs).tolist(), keys.low_of(pairs).tolist()) == ([-1, 0, 3], [7, 2**32 - 1, 0])
    edge = keys.edge_key(5, 2**31 - 1, True)
    assert edge == 6 * 2**32 - 1 == keys.first_key(6) - 1
    assert (keys.relation_of(edge), keys.end_of(edge), keys.is_mirrored(edge)) == (5, 2**31 - 1, True)
    assert keys.unmirrored(edge) == keys.edge_key(5, 2**31 - 1, False) == edge - 1


def test_a_kernel_follows_a_function_that_its_helper_in_another_folder_inlines(tmp_path):
    start = "from kg_dist.ops.caching import compiled, inline_in_kernels\n"
    for folder in "abc":
        (tmp_path / folder).mkdir()
    (tmp_path / "a/main.py").write_text(f"{start}from b.helper import twice\n@compiled()\ndef kernel(): return twice()")
    (tmp_path / "b/helper.py").write_text(
        f"{start}from c import plain\nfrom c.plain import value\ninline_in_kernels(plain)\n"
        "@compiled()\ndef twice(): return 2 * value()"
    )
    code = "from a.main import kernel; print(kernel(), sum(kernel.stats.cache_hits.values()))"
    found = []
    for value in (1, 1, 22):
        (tmp_path / "c/plain.py").write_text(f"def value(): return {value}")
        found.append(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True))
    assert found == ["2 0\n", "2 1\n", "44 0\n"]
