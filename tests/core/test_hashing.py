import numpy as np
import pytest

from kg_dist.core.hashing import Purpose, hash_ids, normal_rows, sorted_with_order, splitmix64


def test_splitmix64_gives_the_published_outputs():
    assert splitmix64(np.array([0, 1234567], dtype=np.uint64)).tolist() == [0xE220A8397B1DCDAF, 6457827717110365317]


def test_seed_purpose_and_column_order_all_change_a_hash():
    draws = [(0, Purpose.SPLIT, 1, 2), (1, Purpose.SPLIT, 1, 2), (0, Purpose.PATTERN, 1, 2), (0, Purpose.SPLIT, 2, 1)]
    assert len({hash_ids(*draw).item() for draw in draws}) == len(draws)


def test_a_row_is_the_same_in_any_range():
    whole = normal_rows(3, Purpose.ENTITY_ROWS, 0, 3000, 500)
    assert np.array_equal(whole[2000:2500], normal_rows(3, Purpose.ENTITY_ROWS, 2000, 2500, 500))


def test_rows_are_standard_normal():
    rows = normal_rows(0, Purpose.ENTITY_ROWS, 0, 2000, 100)
    assert (rows.mean(), rows.std(), (abs(rows) < 1).mean()) == pytest.approx((0, 1, 0.6827), abs=0.01)


@pytest.mark.parametrize("spread", [1, 50, 2**20, 2**63])
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_sorting_with_the_order_equals_a_stable_argsort(spread, count):
    random = np.random.default_rng(0)
    keys = random.integers(0, spread, count, np.uint64) | random.integers(0, 2, count, np.uint64) << np.uint64(63)
    np.testing.assert_equal(sorted_with_order(keys), (np.sort(keys), np.argsort(keys, kind="stable")))
