"""Sorts and windows of more rows than one pile holds."""

import numpy as np
import pyarrow as pa
import pytest

from support.twins import open_twins, with_nulls

COUNT = 300_000


@pytest.fixture(scope="module")
def twins():
    random = np.random.default_rng(1)
    numbers = random.integers(-(2**62), 2**62, COUNT)
    skewed = np.where(random.random(COUNT) < 0.9, 7, random.integers(0, 1000, COUNT))
    pages = [f"https://example.com/catalog/{code}" for code in random.integers(0, 10**6, COUNT)]
    with open_twins(threads=2) as twins:
        columns = {
            "n": np.arange(COUNT),
            "wide": with_nulls(random, numbers),
            "skewed": with_nulls(random, skewed),
            "one": np.zeros(COUNT, np.int32),
            "ratio": with_nulls(random, random.normal(size=COUNT) * 10.0 ** random.integers(-9, 9, COUNT)),
            "page": with_nulls(random, pages),
            "word": with_nulls(random, ["", "a", "ab", "é", "zebra"] * (COUNT // 5)),
            "account": with_nulls(random, random.integers(0, 40_000, COUNT), 0.3),
            "amount": pa.array(random.integers(0, 50, COUNT)),
        }
        twins.store("t", columns)
        yield twins


@pytest.mark.parametrize("direction", ["nulls last", "nulls first", "desc nulls first", "desc nulls last"])
@pytest.mark.parametrize("key", ["wide", "skewed", "one", "ratio", "page", "word"])
def test_order_by(twins, key, direction):
    twins.check(f"select n, page from t order by {key} {direction}, n desc", ordered=True)


@pytest.mark.parametrize("keys", ["account", "skewed", "page", "word, amount", "one"])
def test_windows(twins, keys):
    order = f"partition by {keys} order by amount desc, n"
    twins.check(
        f"""select n, row_number() over ({order}), lag(page) over ({order}),
                   sum(amount) over ({order} rows unbounded preceding)::bigint,
                   rank() over (partition by {keys} order by amount)
            from t"""
    )
