"""Sorts and windows of more rows than one pile holds, and the first rows of a large file."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


@pytest.fixture(scope="module")
def wide_file(twins, tmp_path_factory):
    file = tmp_path_factory.mktemp("wide") / "t.parquet"
    pq.write_table(twins.con.sql("select * from t").to_arrow(), file, row_group_size=40_000)
    return file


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


@pytest.mark.parametrize("direction", ["nulls last", "nulls first", "desc nulls last"])
@pytest.mark.parametrize("keys", ["wide", "page", "amount", "skewed"])
def test_first_rows_of_a_wide_file(twins, wide_file, keys, direction):
    query = f"select * from '{wide_file}' where n % 3 > 0 order by {keys} {direction}, n limit 7 offset 2"
    twins.check(query, ordered=True)


def test_text_that_seldom_repeats(twins):
    twins.check(
        "select n from t order by page || (n % 2)::varchar desc nulls last, n limit 270000", ordered=True
    )


@pytest.mark.parametrize("keys", ["account", "skewed", "page", "wide, word", "n % 2", "word, word"])
def test_aggregates_of_whole_partitions(twins, keys):
    over = f"over (partition by {keys})"
    twins.check(f"select n, count(ratio) {over}, sum(amount) {over}::bigint, max(page) {over} from t")
    twins.check(f"select n, median(amount::float8) {over}, min(word) over () from t")
